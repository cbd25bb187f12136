"""Writes a submitted row's folder, without removing or changing any file that is already there."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from clbench.config.disk import writing
from clbench.config.errors import UserError
from clbench.results.answers import ANSWERS_FILE
from clbench.results.schema import Result
from clbench.results.store import RESULT_FILE, load_result, locked, replacing, stored_request, to_json
from clbench.results.submission import Submission
from clbench.results.verify import contradictions
from clbench.runs.plan.planner import Plan

WORKING_FOLDER = ".runs"
"""Hidden, so that a board that reads the submissions does not show each run twice."""


def write_row(results: Sequence[Result], submission: Submission, plan: Plan, out: Path) -> list[Result]:
    """Writes `BOARD-ROW`, or `BOARD-ROW-2` and so on if that is taken. Returns the results in there."""
    sources = {
        part.source: Path(part.source.rpartition(":")[0]) for part in plan.found if ".py:" in part.source
    }
    runs = _result_files(results, submission, sources)
    files = runs | {Path(source.name): source.expanduser().read_bytes() for source in sources.values()}
    name = re.sub(r"[^\w+=.]+", "-", f"{submission.board} {submission.row}")
    with locked(out / WORKING_FOLDER, before_waiting=lambda: None), writing(out):
        folder, number = out / name, 1
        while _is_taken(folder, files):
            number += 1
            folder = out / f"{name}-{number}"
        for file, content in files.items():
            if not (folder / file).exists():
                with replacing(folder / file, private=False) as draft:
                    draft.write_bytes(content)
    return [load_result(folder / file) for file in runs if file.name == RESULT_FILE]


def _is_taken(folder: Path, files: Mapping[Path, bytes]) -> bool:
    """Whether writing `files` there would replace something, or add them to the runs of another row."""
    if not folder.is_dir():
        return os.path.lexists(folder)
    present = [file for file in files if os.path.lexists(folder / file)]
    for file in present:
        if not (folder / file).is_file() or (folder / file).read_bytes() != files[file]:
            return True
    has_own_run = any(file.name == RESULT_FILE for file in present)
    return not has_own_run and any(folder.glob(f"*/{RESULT_FILE}"))


def _result_files(
    results: Sequence[Result], submission: Submission, sources: Mapping[str, Path]
) -> dict[Path, bytes]:
    """Each run's files as they are shipped, by their paths inside the row's folder."""
    files = {}
    for number, result in enumerate(results):
        assert result.path is not None
        copy = result.model_copy(
            deep=True, update={"submission": submission, "command": _portable(result, sources)}
        )
        copy.drop_inner_positions()
        if number:
            copy.drop_feature_map()  # One map is enough for a row, and each takes a third of its file.
        if faults := contradictions(copy):
            raise UserError(f"{result.path} contradicts itself: {faults[0]}.")
        files[Path(result.path.parent.name, RESULT_FILE)] = to_json(copy).encode()
        # One run's answers are enough to show. They quote the data, which only clbench's own text allows.
        answers = result.path.parent / ANSWERS_FILE
        if (
            not number
            and answers.is_file()
            and {result.data_origins[t] for t in result.tasks} == {"embedded"}
        ):
            files[Path(result.path.parent.name, ANSWERS_FILE)] = answers.read_bytes()
    return files


def _portable(result: Result, files: Mapping[str, Path]) -> str:
    """Its command without this machine's folders. Pinned data is the same wherever it is read from."""
    request = stored_request(result)
    strategies = [
        source.replace(str(files[source]), files[source].name) if source in files else source
        for source in request.strategies
    ]
    data_dirs = request.data_dirs if "data-dir" in result.data_origins.values() else ()
    return replace(request, strategies=strategies, data_dirs=data_dirs).command()
