"""Finds the probes that the user named, and reads their data."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ..data.hub import read_split
from ..data.questions import Question
from ..errors import UserError, first_line, nearest
from .probe import Probe, contained

# The CA-CPT paper's ten, each with its folder in lm-eval. Indexing all of lm-eval takes twenty seconds.
PAPER = {
    "arc_challenge": "arc",
    "arc_easy": "arc",
    "hellaswag": "hellaswag",
    "openbookqa": "openbookqa",
    "piqa": "piqa",
    "sciq": "sciq",
    "truthfulqa_mc2": "truthfulqa",
    "winogrande": "winogrande",
    "gsm8k": "gsm8k",
    "mmlu": "mmlu/default",
}


def load_probes(names: Sequence[str], rows: int | None, data_dirs: Sequence[Path]) -> list[Probe]:
    if not names:
        return []
    import datasets

    typed = [name.strip() for name in names]
    wanted = [name for word in typed for name in (PAPER if word.lower() == "paper" else [word])]
    folders = frozenset(PAPER.get(name.lower(), "") for name in wanted)
    manager = _manager(frozenset([""]) if "" in folders else folders)
    known = {name.lower(): name for name in manager.all_tasks} | {name: name for name in manager.all_tasks}
    for name in wanted:
        if name.lower() not in known:
            hint = nearest(name, [*manager.all_tasks, "paper"])
            raise UserError(f"Unknown probe '{name}'.{hint} `lm-eval ls tasks` lists them.")
    # lm-eval's tasks call `load_dataset` themselves, some from code of their own.
    load = partial(_from_folders, data_dirs) if data_dirs else partial(_from_hub, datasets.load_dataset)
    probes = []
    for name in dict.fromkeys(known.get(name) or known[name.lower()] for name in wanted):
        with contained(f"Cannot load the probe '{name}'"), patch.object(datasets, "load_dataset", load):
            probes.append(Probe(name, manager.load(name), rows, "data-dir" if data_dirs else "hub"))
    return probes


def question_probe(task: str, questions: Sequence[Question], rows: int | None) -> Probe:
    """Asked as ARC is: the likeliest answer wins, so a model need not know what a letter stands for."""
    import datasets
    from lm_eval.api.task import ConfigurableTask

    name = f"{task} questions"
    data = datasets.Dataset.from_list([question._asdict() for question in questions])
    # Functions, where templates would read a question's text as code.
    config = {
        "task": name,
        "custom_dataset": lambda **_: datasets.DatasetDict(test=data),
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": lambda row: f"Question: {row['text']}\nAnswer:",
        "doc_to_choice": lambda row: row["choices"],
        "doc_to_target": lambda row: row["answer"],
    }
    with contained(f"Cannot load the questions of '{task}'"):
        return Probe(name, {"tasks": {name: ConfigurableTask(config=config)}}, rows, "files")


@cache
def _manager(folders: frozenset[str]) -> Any:
    from lm_eval import tasks

    root = Path(tasks.__file__).parent
    with contained("Cannot list lm-eval's tasks"):
        return tasks.TaskManager(
            include_defaults=False, include_path=[root / name for name in sorted(folders)]
        )


def _from_folders(data_dirs: Sequence[Path], path: str, name: str | None = None, **options: Any) -> Any:
    import datasets

    relative = Path(path, name or "")
    for folder in data_dirs:
        if files := sorted((folder / relative).glob("*.parquet")):
            splits = datasets.DatasetDict({file.stem: read_split(file) for file in files})
            return splits[options["split"]] if options.get("split") else splits
    raise UserError(f"A probe needs {relative}, which is not in {', '.join(map(str, data_dirs))}.")


def _from_hub(load_dataset: Any, path: str, *arguments: Any, **options: Any) -> Any:
    try:
        return load_dataset(path, *arguments, **options)
    except (FileNotFoundError, ConnectionError) as error:
        raise UserError(
            f"A probe needs {path} from Hugging Face, which cannot be reached or does not serve it "
            f"({first_line(error).rstrip('.')}). Give a local copy with --data-dir."
        ) from error
