"""A task's splits as rows that can be read again and again, without being held in memory."""

import glob
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

from clbench.data.compression import format_of
from clbench.data.documents import join_blocks, without_title
from clbench.data.embedded import load_embedded
from clbench.data.file_names import check_shards, parse_name
from clbench.data.folders import could_be_documents, data_among, files_under, listed
from clbench.data.formats import Reading, Record, class_names, columns_of, read_records
from clbench.data.hub import HubSplit
from clbench.data.labels import Labeller
from clbench.data.pinned import pinned_file
from clbench.data.rows import Row, clean_text
from clbench.data.spec import FileSpec, TaskSpec
from clbench.data.spool import Spool
from clbench.protocol.errors import UserError
from clbench.protocol.kinds import KINDS, LANGUAGE_MODELLING

_NEAR_MISSES = {"labels": "label", "class": "label", "target": "label", "text_pair": "pair", "text2": "pair"}

Split = Callable[[int | None], Iterable[Row]]
"""Iterates over the rows. The argument allows a hub data set to give only a fixed sample of that size."""


@dataclass(frozen=True)
class Source:
    name: str
    origin: str
    """`embedded`, `files`, `pinned`, `hub` or `data-dir`."""
    train: Split
    test: Split | None
    parts: frozenset[str]
    """The parts of a row for which its training data has a column."""
    streamed: bool = False
    """Whether a split gives its first rows, and reads no further, rather than a sample."""


class _Table(Protocol):
    name: str
    columns: set[str]
    class_names: dict[str, list[str]]

    def records(self, at_most: int | None) -> Iterator[Record]: ...


def open_source(
    task: TaskSpec, folder: Path, data_dirs: Sequence[Path], notes: list[str], kind: str | None = None
) -> Source:
    """Columns are checked at once, so that a wrong one fails before anything is read in full.

    `kind` is the one that the stream names, if it does.
    """
    splits: list[Sequence[_Table]]
    if task.embedded:
        origin, splits = "embedded", [[_Embedded(task.embedded, split)] for split in ("train", "test")]
    elif task.hub:
        origin = "data-dir" if data_dirs else "hub"
        names = (task.train or ["train"], task.test)
        splits = [[HubSplit(task, str(split), data_dirs) for split in named] for named in names]
    else:
        files = task_files(task, folder, data_dirs, notes)
        origin = "pinned" if all(spec.url for split in files for _, spec in split) else "files"
        splits = [[_File(path, spec, task, notes) for path, spec in split] for split in files]
    if task.pattern:
        splits = [
            [_Matched(table, task.columns.text[0], task.pattern) for table in tables] for tables in splits
        ]
    train, test = splits
    for table in (*train, *test):
        _check_columns(table, task)
        notes += [
            f"{table.name}: the column '{column}' was not used. If it is the `{part}`, map it with `columns`."
            for column, part in _NEAR_MISSES.items()
            if column in table.columns and getattr(task.columns, part) not in table.columns
        ]
    parts = frozenset(part for table in train for part in task.columns.parts_among(table.columns))
    read = _parts_read(task, parts, kind)
    if "pair" in read and not task.embedded:
        _check_pairs([*train, *test], task.columns.pair)
    unread = task.columns.wanted() - task.columns.of_parts(read) - task.block_columns()
    train, test = ([_Ignoring(table, unread) for table in tables] for tables in splits)
    if task.streaming or task.blocks:
        train, test = ([_Documents(tables, task)] if tables else [] for tables in (train, test))
    return Source(
        task.name,
        origin,
        lambda at_most: _rows(train, task, at_most, notes),
        (lambda at_most: _rows(test, task, at_most, [])) if test else None,
        parts,
        task.streaming,
    )


def task_files(
    task: TaskSpec, folder: Path, data_dirs: Sequence[Path], notes: list[str]
) -> list[list[tuple[Path, FileSpec]]]:
    """Its training files and its test files, each with what the stream says of it."""

    def paths(spec: FileSpec) -> list[Path]:
        if spec.url and spec.sha256:
            return [pinned_file(spec.url, spec.sha256, data_dirs)]
        return _paths(spec.path or "", folder, notes)

    specs = [
        [FileSpec(path=f) if isinstance(f, str) else f for f in files] for files in (task.train, task.test)
    ]
    found = [[(path, spec) for spec in split for path in paths(spec)] for split in specs]
    train = [path for path, _ in found[0]]
    if (
        "documents" not in task.model_fields_set
        and could_be_documents(train)
        and format_of(train[0]) == ".txt"
    ):
        notes.append(
            f"Task '{task.name}' has a document per line. "
            "For one per file, say `documents: files` in a stream file."
        )
    return found


def _paths(pattern: str, folder: Path, notes: list[str]) -> list[Path]:
    portable = Path(pattern.replace("\\", "/")).expanduser()
    if (folder / portable).is_dir():
        paths = data_among(list(files_under(folder / portable, notes)), notes)
        if not paths:
            raise UserError(f"{folder / portable} holds no file in a known format.")
    elif (folder / portable).exists():
        return [folder / portable]
    elif matches := glob.glob(str(portable), root_dir=folder, recursive=True):  # noqa: PTH207
        paths = [folder / match for match in sorted(matches)]
    else:
        raise UserError(f"The file {folder / portable} does not exist.")
    check_shards(paths)
    held_out = [
        path for path in paths if parse_name(path).is_held_out or parse_name(path.parent).split == "test"
    ]
    if 0 < len(held_out) < len(paths):
        notes.append(f"'{pattern}' also takes in what looks like a test split: {listed(held_out)}.")
    return paths


def _parts_read(task: TaskSpec, parts: frozenset[str], kind: str | None) -> set[str]:
    """Those of the task's kind, and those by which the stream file picks rows or mends their text."""
    fitting = [name for name, described in KINDS.items() if described.key_column in parts]
    kind = kind or (LANGUAGE_MODELLING.name if task.is_probe or task.role == "replay" else fitting[-1])
    asked_for = {"label": task.only or task.skip or task.split_by_class, "title": task.strip_title}
    return {*KINDS[kind].columns, *(part for part, asked in asked_for.items() if asked)}


def _check_pairs(tables: Sequence[_Table], column: str) -> None:
    having = [table.name for table in tables if column in table.columns]
    lacking = [table.name for table in tables if column not in table.columns]
    if having and lacking:
        raise UserError(
            f"{lacking[0]} has no '{column}' column, but {having[0]} has. Give it to both or neither."
        )


def _check_columns(table: _Table, task: TaskSpec) -> None:
    if not table.columns:
        raise UserError(f"{table.name} is empty: it has no rows.")
    for column in sorted((task.columns.required() | task.block_columns()) - table.columns):
        raise UserError(
            f"{table.name} has no '{column}' column; it has {', '.join(sorted(table.columns))}. "
            "Rename one, or map it with `columns` in a stream file."
        )


def _rows(tables: Sequence[_Table], task: TaskSpec, at_most: int | None, notes: list[str]) -> Iterator[Row]:
    columns, labeller = task.columns, Labeller(task)
    for table in tables:
        for number, record in enumerate(table.records(at_most), 1):
            try:
                label = labeller.name(record.get(columns.label), table.class_names.get(columns.label, []))
                text, title, abstract, pair = (
                    " ".join(filter(None, (clean_text(record.get(name)) for name in names)))
                    for names in (columns.text, columns.title, [columns.abstract], [columns.pair])
                )
                if label is not None:
                    yield Row(
                        without_title(text, title) if task.strip_title else text, title, abstract, pair, label
                    )
            except ValueError as error:
                raise UserError(f"{table.name}, record {number}: a cell {error}.") from error
    if unused := labeller.unused():
        notes.append(f"Task '{task.name}': no training row has the label {', '.join(unused)}.")


class _File:
    def __init__(self, path: Path, spec: FileSpec, task: TaskSpec, notes: list[str]) -> None:
        self.name = str(path)
        self._path = path
        wanted = task.wanted_columns().union(_NEAR_MISSES)
        self._reading = Reading(
            task.columns.text[0], wanted, task.encoding, task.documents, notes, spec.format, spec.rows
        )
        self.columns = columns_of(path, self._reading)
        self.class_names = class_names(path)

    def records(self, at_most: int | None) -> Iterator[Record]:
        return read_records(self._path, self._reading)


class _Matched:
    """A table whose text is split into columns by the named groups of a regular expression."""

    def __init__(self, table: _Table, column: str, pattern: str) -> None:
        self._table, self._column, self._pattern = table, column, re.compile(pattern, re.DOTALL)
        self.name, self.class_names = table.name, table.class_names
        groups = {name.casefold() for name in self._pattern.groupindex}
        self.columns = table.columns | groups if column in table.columns else table.columns

    def records(self, at_most: int | None) -> Iterator[Record]:
        for number, record in enumerate(self._table.records(at_most), 1):
            if not (text := str(record.get(self._column) or "").strip()):
                continue
            if (found := self._pattern.fullmatch(text)) is None:
                raise UserError(f"{self.name}, record {number}: `pattern` does not match {text!r:.80}.")
            yield {**record, **{name.casefold(): cell for name, cell in found.groupdict().items()}}


class _Ignoring:
    """A table whose unread columns may hold anything: their lists and mappings are left out."""

    def __init__(self, table: _Table, unread: frozenset[str]) -> None:
        self.name, self.columns, self.class_names = table.name, table.columns, table.class_names
        self._table = table
        self._unread = unread

    def records(self, at_most: int | None) -> Iterator[Record]:
        for record in self._table.records(at_most):
            nested = [column for column in self._unread if isinstance(record.get(column), list | dict)]
            yield {**record, **dict.fromkeys(nested)} if nested else record


class _Documents:
    """Tables that are costly to read. Their documents are fetched once, into a temporary file."""

    def __init__(self, tables: Sequence[_Table], task: TaskSpec) -> None:
        self.name, self.columns, self.class_names = tables[0].name, tables[0].columns, tables[0].class_names
        self._tables = tables
        self._task = task
        self._spools: dict[int | None, Spool] = {}

    def records(self, at_most: int | None) -> Iterator[Record]:
        at_most = at_most if self._task.streaming else None
        if at_most not in self._spools:
            records: Iterable[Record] = (record for table in self._tables for record in table.records(None))
            if self._task.blocks:
                records = join_blocks(records, self._task, at_most)
            cells = ({name: clean_text(cell) for name, cell in r.items()} for r in islice(records, at_most))
            self._spools[at_most] = Spool(cells)
        spool = self._spools[at_most]
        return (spool[index] for index in range(len(spool)))


class _Embedded:
    def __init__(self, name: str, split: str) -> None:
        self.name = name
        self._rows = load_embedded(name)[split]
        self.columns = {part for part in Row._fields if any(getattr(row, part) for row in self._rows)}
        self.class_names: dict[str, list[str]] = {}

    def records(self, at_most: int | None) -> Iterator[Mapping[str, str]]:
        return (row._asdict() for row in self._rows)
