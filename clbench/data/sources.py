"""A task's splits as rows that can be read again and again, without being held in memory."""

import glob
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import UserError
from .embedded import load_embedded
from .formats import Reading, Record, read_records
from .rows import Row, clean_label, clean_text
from .spec import TaskSpec

_ROWS_TO_FIND_COLUMNS = 1000


@dataclass(frozen=True)
class Source:
    name: str
    train: Iterable[Row]
    test: Iterable[Row] | None
    labelled: bool


def open_source(task: TaskSpec, folder: Path, notes: list[str]) -> Source:
    if task.embedded:
        splits = load_embedded(task.embedded)
        return Source(task.name, splits["train"], splits["test"], bool(splits["train"][0].label))
    train = _Files(task, _paths(task.train, folder), notes)
    test = _Files(task, _paths(task.test, folder), notes) if task.test else None
    return Source(task.name, train, test, task.columns.label in train.columns)


def _paths(patterns: list[str], folder: Path) -> list[Path]:
    paths = []
    for pattern in patterns:
        path = folder / Path(pattern.replace("\\", "/")).expanduser()
        matches = [path] if path.exists() else sorted(glob.glob(pattern, root_dir=folder))  # noqa: PTH207
        if not matches:
            raise UserError(f"The file {path} does not exist.")
        paths += [path] if path.exists() else [folder / match for match in matches]
    return paths


class _Files:
    """The rows of one split. Its columns are checked at once, so that a wrong one fails early."""

    def __init__(self, task: TaskSpec, paths: list[Path], notes: list[str]) -> None:
        self._paths = paths
        self._names = task.columns.model_dump()
        wanted = frozenset(self._names.values())
        self._reading = Reading(
            task.columns.text, wanted, task.encoding, task.documents == "paragraphs", notes
        )
        required = [self._names[part] for part in sorted({"text", *task.columns.model_fields_set})]
        self.columns = {column for path in paths for column in self._checked_columns(path, required)}

    def _checked_columns(self, path: Path, required: list[str]) -> set[str]:
        records = islice(read_records(path, self._reading), _ROWS_TO_FIND_COLUMNS)
        columns = {column for record in records for column in record}
        if not columns:
            raise UserError(f"{path} is empty: it has no rows.")
        for column in required:
            if column not in columns:
                raise UserError(
                    f"{path} has no '{column}' column; it has {', '.join(sorted(columns))}. "
                    "Rename one, or map it with `columns` in a stream file."
                )
        return columns

    def __iter__(self) -> Iterator[Row]:
        for path in self._paths:
            for number, record in enumerate(read_records(path, self._reading), 1):
                yield Row(**{part: self._cell(record, part, path, number) for part in self._names})

    def _cell(self, record: Record, part: str, path: Path, number: int) -> str:
        column = self._names[part]
        try:
            return (clean_label if part == "label" else clean_text)(record.get(column))
        except ValueError as error:
            raise UserError(f"{path}, record {number}: column '{column}' {error}.") from error
