"""`clbench mcqa`: from a corpus to a question file."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from clbench.config.errors import UserError
from clbench.config.kinds import LANGUAGE_MODELLING
from clbench.config.settings import RunSettings, validated
from clbench.data.hub import data_folders
from clbench.data.question_files import question_line
from clbench.data.selection import Rows, select
from clbench.data.streams import find_stream
from clbench.models.instruct import InstructModel
from clbench.reporting.progress import Reporter
from clbench.runs.mcqa.question_writing import QuestionWriter
from clbench.training.processes import Processes

DOCUMENTS_PER_QUESTION = 5
"""The most that are tried, so that a model that cannot write questions does not go through a whole corpus."""


def build_question_set(
    corpus: str, task: str | None, model: str, out: Path, count: int, seed: int, data_dirs: Sequence[Path]
) -> tuple[int, Counter[str]]:
    """Returns how many questions it wrote, and why it dropped the others."""
    if out.suffix.lower() != ".jsonl":
        raise UserError(f"--out must name a .jsonl file, not {out}.")
    if out.exists():
        raise UserError(f"{out} already exists, and may hold your edits. Delete it, or choose another --out.")
    documents = _training_documents(corpus, task, count * DOCUMENTS_PER_QUESTION, data_dirs)
    writer = QuestionWriter(InstructModel(model, Processes().device), seed)
    written = 0
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.touch(0o600, exist_ok=False)  # The questions quote the user's documents.
        # Line by line, so that an interruption keeps what there is.
        with out.open("w", 1, encoding="utf-8") as file, Reporter().bar("write questions", count) as advance:
            for question in islice(writer.write(row.text for row in documents), count):
                file.write(question_line(question, model))
                written += 1
                advance(1)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from error
    finally:
        if not written and out.is_file():
            out.unlink()
    if not written:
        raise UserError(f"{model} wrote no usable question. Dropped: {reasons(writer.dropped)}.")
    return written, writer.dropped


def reasons(dropped: Counter[str]) -> str:
    return ", ".join(f"{reason} ({count})" for reason, count in dropped.most_common()) or "none"


def _training_documents(corpus: str, task: str | None, most: int, data_dirs: Sequence[Path]) -> Rows:
    """In the order in which runs take them, so that a capped run has trained on the first."""
    stream = find_stream(corpus, [])
    tasks = [task for task in stream.spec.tasks if not task.is_general_text] or stream.spec.tasks
    names = [name for task in tasks for name in task.task_names()]
    if task is None and len(names) > 1:
        raise UserError(f"{corpus} has several tasks. Choose one with --task: {', '.join(names)}.")
    (source,) = stream.open([task or names[0]], data_folders(data_dirs), [])
    sizes = {**LANGUAGE_MODELLING.presets["quick"], "train_size": most}
    del sizes["model"]
    return select(source, validated(RunSettings, sizes), LANGUAGE_MODELLING, []).train
