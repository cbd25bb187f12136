"""A split's records under their columns' names, whether from a file, the hub or clbench itself."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal, Protocol

from clbench.config.errors import UserError
from clbench.data import forms
from clbench.data.compression import format_of
from clbench.data.documents import join_blocks
from clbench.data.embedded import load_embedded
from clbench.data.formats import MARKDOWN, Reading, Record, class_names, columns_of, read_records
from clbench.data.rows import clean_text
from clbench.data.skills import SKILLS, skill_records
from clbench.data.spec import FileSpec, TaskSpec
from clbench.data.spool import Spool

NEAR_MISSES = {"labels": "label", "class": "label", "target": "label", "text_pair": "pair", "text2": "pair"}
SPLIT_COLUMN = "split"

_WITH_HEADER = (".csv", ".tsv", ".xlsx")

Conversations = Literal["never", "without text", "always"]
"""When a table is read as conversations."""


class Table(Protocol):
    name: str
    columns: set[str]
    class_names: dict[str, list[str]]

    def records(self, at_most: int | None) -> Iterator[Record]: ...


def form_in(columns: set[str], task: TaskSpec, when: Conversations) -> forms.Form | None:
    wanted = when == "always" or (when == "without text" and "text" not in columns)
    return forms.form_of(columns, task.columns) if wanted else None


def conversation_columns(task: TaskSpec) -> set[str]:
    return task.columns.of_conversations() | forms.COLUMNS


class FileTable:
    def __init__(
        self, path: Path, spec: FileSpec, task: TaskSpec, notes: list[str], when: Conversations
    ) -> None:
        self.name = str(path)
        self._path = path
        wanted = task.wanted_columns().union(NEAR_MISSES, [SPLIT_COLUMN])
        self._reading = reading = Reading(
            task.columns.text[0], wanted, task.encoding, task.documents, notes, spec.format, spec.rows
        )
        form = spec.format or format_of(path)
        answers = [] if when == "never" or form in (".txt", *MARKDOWN) else forms.answer_columns(task.columns)
        try:
            self.columns = columns_of(path, reading)
        except UserError:  # A header is found by a column that it must have.
            if not (form in _WITH_HEADER and self._find_conversations(answers, task)):
                raise
        else:
            if when == "always" or "text" not in self.columns:
                self._find_conversations([name for name in answers if name in self.columns], task)
        self.class_names = class_names(path)

    def _find_conversations(self, answers: list[str], task: TaskSpec) -> bool:
        wanted = frozenset({*conversation_columns(task), SPLIT_COLUMN})
        for answer in answers:
            reading = replace(self._reading, required=answer, wanted=wanted)
            with suppress(UserError):
                if forms.form_of(columns := columns_of(self._path, reading), task.columns):
                    self._reading, self.columns = reading, columns
                    return True
        return False

    def records(self, at_most: int | None) -> Iterator[Record]:
        return read_records(self._path, self._reading)


class MatchedTable:
    """A table whose text is split into columns by the named groups of a regular expression."""

    def __init__(self, table: Table, column: str, pattern: str) -> None:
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


class IgnoringTable:
    """A table whose unread columns may hold anything: their lists and mappings are left out."""

    def __init__(self, table: Table, unread: frozenset[str]) -> None:
        self.name, self.columns, self.class_names = table.name, table.columns, table.class_names
        self._table = table
        self._unread = unread

    def records(self, at_most: int | None) -> Iterator[Record]:
        for record in self._table.records(at_most):
            nested = [column for column in self._unread if isinstance(record.get(column), list | dict)]
            yield {**record, **dict.fromkeys(nested)} if nested else record


class SpooledTable:
    """Tables that are costly to read. Their documents are fetched once, into a temporary file."""

    def __init__(self, tables: Sequence[Table], task: TaskSpec) -> None:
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


class EmbeddedTable:
    def __init__(self, name: str, split: str) -> None:
        self.name = name
        self._records: Sequence[Record] = (
            skill_records(name)[split]
            if name in SKILLS
            else [row._asdict() for row in load_embedded(name)[split]]
        )
        self.columns = {column for record in self._records for column, cell in record.items() if cell}
        self.class_names: dict[str, list[str]] = {}

    def records(self, at_most: int | None) -> Iterator[Record]:
        return iter(self._records)
