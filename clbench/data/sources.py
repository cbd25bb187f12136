"""A task's splits as rows that can be read again and again, without being held in memory."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from clbench.config.errors import UserError
from clbench.config.kinds import GENERATION, KINDS, LANGUAGE_MODELLING
from clbench.data.compression import format_of
from clbench.data.conversations import conversation_rows
from clbench.data.documents import without_title
from clbench.data.facts import fact_tasks
from clbench.data.file_names import check_shards, parse_joined_name, parse_name
from clbench.data.folders import could_be_documents, data_among, files_under, is_text, listed
from clbench.data.formats import Record
from clbench.data.forms import unused_columns
from clbench.data.hub import HubSplit
from clbench.data.labels import Labeller
from clbench.data.pinned import pinned_file
from clbench.data.question_files import read_questions
from clbench.data.questions import Question
from clbench.data.rows import Row, clean_text
from clbench.data.spec import FileSpec, TaskSpec
from clbench.data.tables import (
    NEAR_MISSES,
    SPLIT_COLUMN,
    Conversations,
    EmbeddedTable,
    FileTable,
    IgnoringTable,
    MatchedTable,
    SpooledTable,
    Table,
    conversation_columns,
    form_in,
)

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
    validation: Split | None = None
    """Without it, validation rows are withheld from `train`."""
    questions: Sequence[Question] = ()

    @property
    def holds_chats(self) -> bool:
        return GENERATION.key_column in self.parts


def open_facts(task: TaskSpec) -> list[Source]:
    """A source for each of the tasks that `task` generates."""
    assert task.facts is not None
    sources = []
    for name, made in zip(task.task_names(), fact_tasks(**task.facts.model_dump()), strict=True):
        splits = {split: partial(_all_of, rows) for split, rows in made.pages.items()}
        train, test, validation = (splits[split] for split in ("train", "test", "validation"))
        parts = frozenset({"text", "title"})
        sources.append(Source(name, "embedded", train, test, parts, False, validation, made.questions))
    return sources


def _all_of(rows: list[Row], at_most: int | None) -> list[Row]:
    return rows


def open_source(
    task: TaskSpec, folder: Path, data_dirs: Sequence[Path], notes: list[str], kind: str | None = None
) -> Source:
    """Columns are checked at once, so that a wrong one fails before anything is read in full.

    `kind` is the one that the stream names, if it does.
    """
    source = _open_rows(task, folder, data_dirs, notes, kind)
    if not task.questions:
        return source
    return replace(source, questions=read_questions(folder / task.questions.replace("\\", "/"), notes))


def _open_rows(
    task: TaskSpec, folder: Path, data_dirs: Sequence[Path], notes: list[str], kind: str | None
) -> Source:
    splits: list[Sequence[Table]]
    when = _when_conversations(task, kind)
    if task.embedded:
        origin, splits = "embedded", [[EmbeddedTable(task.embedded, split)] for split in ("train", "test")]
    elif task.hub:
        origin = "data-dir" if data_dirs else "hub"
        names = (task.train or ["train"], task.test)

        def also_wanted(columns: set[str]) -> set[str]:
            return conversation_columns(task) if form_in(columns, task, when) else set()

        splits = [[HubSplit(task, str(split), data_dirs, also_wanted) for split in named] for named in names]
    else:
        files = task_files(task, folder, data_dirs, notes)
        origin = "pinned" if all(spec.url for split in files for _, spec in split) else "files"
        splits = [[FileTable(path, spec, task, notes, when) for path, spec in split] for split in files]
    if task.pattern:
        splits = [
            [MatchedTable(table, task.columns.text[0], task.pattern) for table in tables] for tables in splits
        ]
    train, test = splits
    if origin == "files" and not test and any(SPLIT_COLUMN in table.columns for table in train):
        notes.append(
            f"Task '{task.name}': the column '{SPLIT_COLUMN}' was not used, so rows that it marks as test "
            "rows may be trained on. Put those in a test file."
        )
    if when == "always" or any(form_in(table.columns, task, when) for table in train):
        of_train, of_test = (_conversations(tables, task, notes) for tables in splits)
        parts = frozenset(GENERATION.columns)
        return Source(task.name, origin, of_train, of_test if test else None, parts, task.streaming)
    if when == "without text" and not task.is_general_text and form_in(train[0].columns, task, "always"):
        notes.append(
            f"Task '{task.name}' is read by its 'text' column. To train on its prompts and answers instead, "
            "remove that column, or say `kind: generation` in a stream file."
        )
    for table in (*train, *test):
        _check_columns(table, task)
        notes += [
            f"{table.name}: the column '{column}' was not used. If it is the `{part}`, map it with `columns`."
            for column, part in NEAR_MISSES.items()
            if column in table.columns and getattr(task.columns, part) not in table.columns
        ]
    parts = frozenset(part for table in train for part in task.columns.parts_among(table.columns))
    read = _parts_read(task, parts, kind)
    if "pair" in read and not task.embedded:
        _check_pairs([*train, *test], task.columns.pair)
    unread = task.columns.wanted() - task.columns.of_parts(read) - task.block_columns()
    train, test = ([IgnoringTable(table, unread) for table in tables] for tables in splits)
    if task.streaming or task.blocks:
        train, test = ([SpooledTable(tables, task)] if tables else [] for tables in (train, test))
    return Source(
        task.name,
        origin,
        lambda at_most: _rows(train, task, at_most, notes),
        (lambda at_most: _rows(test, task, at_most, [])) if test else None,
        parts,
        task.streaming,
    )


def _when_conversations(task: TaskSpec, kind: str | None) -> Conversations:
    if task.role == "replay" or kind not in (None, GENERATION.name):
        return "never"
    if (kind and not task.is_general_text) or task.headline or task.columns.of_conversations():
        return "always"
    return "never" if "text" in task.columns.model_fields_set else "without text"


def _conversations(tables: Sequence[Table], task: TaskSpec, notes: list[str]) -> Split:
    forms = []
    for table in tables:
        if not (form := form_in(table.columns, task, "always")):
            raise UserError(
                f"{table.name} holds no conversations. Its columns are: {', '.join(sorted(table.columns))}. "
                "It needs `messages`, or a prompt and an answer; `columns` in a stream file maps other names."
            )
        forms.append(form)
        if unused := unused_columns(table.columns, form, task.columns):
            notes.append(
                f"{table.name}: these columns were not used: {', '.join(unused[:20])}. If one belongs in the "
                "prompt, list the prompt's columns under `columns: {prompt: [...]}` in a stream file."
            )

    def records(table: Table, at_most: int | None) -> Iterator[Record]:
        return islice(table.records(at_most), at_most if task.streaming else None)

    def rows(at_most: int | None) -> Iterator[Row]:
        for table, form in zip(tables, forms, strict=True):
            read = partial(records, table, at_most)
            yield from conversation_rows(table.name, read, form, task.columns, task.headline or "", notes)

    return rows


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
    root = Path(os.path.commonpath([path.parent for path in paths]))
    held_out = [path for path in paths if _looks_held_out(path, root)]
    if 0 < len(held_out) < len(paths):
        notes.append(f"'{pattern}' also takes in what looks like a test split: {listed(held_out)}.")
    return paths


def _looks_held_out(path: Path, root: Path) -> bool:
    folders = [root / folder for folder in path.relative_to(root).parents[:-1]]
    names = [parse_name(path) if is_text(path) else parse_joined_name(path), *map(parse_name, folders)]
    return next((name.split for name in names if name.split), "train") != "train"


def _parts_read(task: TaskSpec, parts: frozenset[str], kind: str | None) -> set[str]:
    """Those of the task's kind, and those by which the stream file picks rows or mends their text."""
    fitting = [name for name, described in KINDS.items() if described.key_column in parts]
    kind = kind or (LANGUAGE_MODELLING.name if task.is_general_text or task.role == "replay" else fitting[-1])
    asked_for = {"label": task.only or task.skip or task.split_by_class, "title": task.strip_title}
    return {*KINDS[kind].columns, *(part for part, asked in asked_for.items() if asked)}


def _check_pairs(tables: Sequence[Table], column: str) -> None:
    having = [table.name for table in tables if column in table.columns]
    lacking = [table.name for table in tables if column not in table.columns]
    if having and lacking:
        raise UserError(
            f"{lacking[0]} has no '{column}' column, but {having[0]} has. Give it to both or neither."
        )


def _check_columns(table: Table, task: TaskSpec) -> None:
    if not table.columns:
        raise UserError(f"{table.name} is empty: it has no rows.")
    if missing := (task.columns.required() | task.block_columns()) - table.columns:
        raise UserError(
            f"{table.name} has no '{min(missing)}' column; it has {', '.join(sorted(table.columns))}. "
            "Rename one, or map it with `columns` in a stream file."
        )


def _rows(tables: Sequence[Table], task: TaskSpec, at_most: int | None, notes: list[str]) -> Iterator[Row]:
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
