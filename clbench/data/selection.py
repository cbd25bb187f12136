"""Which rows a run uses. The choice depends on the texts alone: not on seed, file format or row order."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from clbench.config.errors import UserError
from clbench.config.kinds import LANGUAGE_MODELLING, KindDescription
from clbench.config.settings import RunSettings
from clbench.data.labels import spellings_by_class
from clbench.data.questions import Question, choose_questions
from clbench.data.row_index import HELD_OUT_EVERY, RowIndex, label_key, scan
from clbench.data.rows import Row
from clbench.data.sources import Source
from clbench.data.spool import Spool
from clbench.data.turns import without_answers

HUB_SAMPLE = 50_000
"""A capped run chooses among this many rows of a larger hub split, or twice its cap if that is more."""


class Rows:
    """The chosen rows of a split in their fixed order, kept on disk."""

    def __init__(self, in_file_order: Iterable[Row], positions: NDArray[np.int64]) -> None:
        self._spool = Spool(in_file_order)
        self._order = np.searchsorted(np.sort(positions), positions)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Row]:
        return (Row(*self._spool[index]) for index in self._order)

    def fingerprint(self) -> str:
        content = hashlib.sha256()
        for row in self:
            content.update(row.digest())
        return content.hexdigest()


@dataclass(frozen=True)
class Supply:
    """All that a task could train on without a cap."""

    rows: int
    text_bytes: int


@dataclass(frozen=True)
class Selection:
    name: str
    origin: str
    train: Rows
    eval: Rows
    left_out: Mapping[str, int]
    """By the name of another task or general text: how many rows left `train` because it scores them."""
    validation: Callable[[int], Rows]
    """Reads up to that many of the withheld validation rows, less those that another task trains on."""
    supply: Supply | None = None
    """None if only a part of the source was read."""
    questions: Sequence[Question] = ()


def select(source: Source, settings: RunSettings, kind: KindDescription, notes: list[str]) -> Selection:
    """The rows of a task on its own."""
    return select_together([source], [], settings, kind, notes)[0][0]


def with_questions(
    chosen: Sequence[Selection], sources: Sequence[Source], trained: int, settings: RunSettings
) -> list[Selection]:
    """Gives each of `chosen` the questions that it is scored on. The first `trained` of them are tasks."""
    by_name = {source.name: source.questions for source in sources}
    asked = choose_questions(by_name, list(by_name)[:trained], settings.eval_split, settings.probe_size)
    return [replace(selection, questions=asked[selection.name]) for selection in chosen]


def select_to_score(source: Source, most: int | None) -> Selection:
    """Up to `most` rows of a source that nothing trains or tunes on, so that none has to be withheld."""
    split = partial(source.test or source.train, most and max(HUB_SAMPLE, most))
    index, _ = scan(split(), False, f"Task '{source.name}'", [], for_training=False)
    positions = index.first(most).position
    wanted, empty = set(positions.tolist()), Rows([], positions[:0])
    rows = Rows((row for position, row in enumerate(split()) if position in wanted), positions)
    return Selection(source.name, source.origin, empty, rows, {}, lambda _: empty)


def select_together(
    tasks: Sequence[Source],
    general: Sequence[Source],
    settings: RunSettings,
    kind: KindDescription,
    notes: list[str],
) -> tuple[list[Selection], list[Selection]]:
    """The rows of a run's tasks and general texts. No text that one is scored on is trained in another."""
    splits = [_Splits(source, settings, kind, notes) for source in tasks]
    of_general = settings.model_copy(update={"withhold": True})
    for source in general:
        remarks = [] if source.origin == "embedded" else notes  # A user cannot change an embedded text.
        splits.append(_Splits(source, of_general, LANGUAGE_MODELLING, remarks))
    scored = _ScoredTexts(splits)
    training = [split.training_rows(scored) for split in splits]
    trained = np.concatenate([rows.key for rows in training])
    chosen = [split.choose(rows, scored, trained) for split, rows in zip(splits, training, strict=True)]
    for number, selection in enumerate(chosen):
        is_task = number < len(tasks)
        if not selection.left_out:
            continue
        where = f"Task '{selection.name}'" if is_task else f"The general text '{selection.name}'"
        others = ", ".join(f"{count} in '{name}'" for name, count in selection.left_out.items())
        if is_task and not len(selection.train):
            raise UserError(f"{where}: every training text is scored elsewhere in the run ({others}).")
        notes.append(f"{where}: texts that are scored elsewhere were left out of training, {others}.")
    chosen = with_questions(chosen, [*tasks, *general], len(tasks), settings)
    return chosen[: len(tasks)], chosen[len(tasks) :]


class _Splits:
    """A source's scored rows, and those that it could train on.

    A document gives at least one window, so a cap on windows is a cap on rows too.
    """

    def __init__(
        self, source: Source, settings: RunSettings, kind: KindDescription, notes: list[str]
    ) -> None:
        self.source, self._settings, self._parts, self._notes = source, settings, kind.columns, notes
        self._where = where = f"Task '{source.name}'"
        self._labelled = "label" in kind.columns
        train_limit, test_limit = (
            limit and min(limit, sys.maxsize) for limit in _rows_to_read(source, settings)
        )
        self._train_rows = test_rows = partial(source.train, train_limit)
        train, labels = scan(self._train_rows(), self._labelled, f"{where}, train split", notes)
        self._is_sample = train_limit is not None and source.origin in ("hub", "data-dir")
        whole = train
        if source.test is None:
            train, test = train.withhold()
        else:
            test_rows = partial(source.test, test_limit)
            test, test_labels = scan(
                test_rows(), self._labelled, f"{where}, test split", notes, for_training=False
            )
            whole = train = self._without(test, train)
            labels |= test_labels
        self._class_names = self._name_classes(labels)
        self._validation_rows = partial(source.validation or source.train, train_limit)
        if source.validation:
            self._train, self._validation = train, scan(self._validation_rows(), False, where, notes)[0]
        else:
            self._train, self._validation = train.withhold()
        held_out, self._scored_rows = test, test_rows
        if settings.eval_split == "validation":
            held_out, self._scored_rows = self._validation, self._validation_rows
        if not len(held_out):
            raise UserError(f"{where} has too few distinct rows to hold some out for scoring.")
        self.scored = held_out.first(settings.eval_size)
        self.trains_on_scored_rows = not settings.withhold and source.test is None
        if not settings.withhold:
            self._train = whole
        if self.trains_on_scored_rows:
            notes.append(
                f"{where} trains on the rows that score it, so its scores are too good to be trusted."
            )
        self._note_missed_classes(self._train, "train_size", "trained")
        self._note_missed_classes(held_out, "eval_size", "scored")

    def training_rows(self, scored: "_ScoredTexts") -> RowIndex:
        return self._train.first(self._settings.train_size, usable=~scored.contain(self._train.key))

    def choose(self, train: RowIndex, scored: "_ScoredTexts", trained: NDArray[np.uint64]) -> Selection:
        return Selection(
            self.source.name,
            self.source.origin,
            Rows(self._masked(self._read_again(self._train_rows, train), scored), train.position),
            Rows(self._read_again(self._scored_rows, self.scored), self.scored.position),
            scored.count_by_task(self._train.first(self._settings.train_size).key),
            partial(self._read_validation, trained),
            None if self._is_sample else self._supply(scored),
        )

    def _supply(self, scored: "_ScoredTexts") -> Supply:
        usable = self._train[~scored.contain(self._train.key)]
        return Supply(len(usable), int(usable.text_bytes.sum()))

    def _masked(self, rows: Iterable[Row], scored: "_ScoredTexts") -> Iterator[Row]:
        """A conversation may go on from a prompt that is scored. Its answer to that is not trained."""
        changed = 0
        for row in rows:
            masked = without_answers(row, scored.has) if row.answer else row
            changed += masked != row
            yield masked
        if changed:
            self._notes.append(
                f"{self._where}: {changed} conversations go on from a prompt that is scored, "
                "so their answers to it were left out of the loss."
            )

    def _read_validation(self, trained: NDArray[np.uint64], most: int) -> Rows:
        if not len(chosen := self._validation.first(most, usable=~np.isin(self._validation.key, trained))):
            raise UserError(f"{self._where} has too few distinct rows to hold some out for validation.")
        return Rows(self._read_again(self._validation_rows, chosen), chosen.position)

    def _without(self, test: RowIndex, train: RowIndex) -> RowIndex:
        leaked = np.isin(train.key, test.key)
        if leaked.all():
            raise UserError(f"{self._where}: every training text is also in the test split.")
        if leaked.any():
            self._notes.append(
                f"{self._where}: the train and test splits overlap in {leaked.sum()} texts. "
                "clbench never trains on those."
            )
        return train[~leaked]

    def _name_classes(self, labels: set[str]) -> dict[str, str]:
        classes = spellings_by_class(labels)
        if merged := [" = ".join(spellings) for spellings in classes.values() if len(spellings) > 1]:
            self._notes.append(
                f"{self._where}: labels that are the same number are one class ({'; '.join(merged[:5])}). "
                "If they differ, name each with `labels` in a stream file."
            )
        return {label: name for name, spellings in classes.items() for label in spellings}

    def _note_missed_classes(self, rows: RowIndex, setting: str, fate: str) -> None:
        cap, classes = getattr(self._settings, setting), rows.classes()
        if cap is not None and cap < classes:
            missed = f"{classes - cap} of its {classes} classes"
            self._notes.append(f"{self._where}: with {setting}={cap}, {missed} are not {fate}.")

    def _read_again(self, split: Callable[[], Iterable[Row]], chosen: RowIndex) -> Iterator[Row]:
        """The chosen rows in file order, each checked against what the first reading found in its place."""
        chosen = chosen[np.argsort(chosen.position)]
        remaining = enumerate(split())
        for wanted, key, label in zip(map(int, chosen.position), chosen.key, chosen.label, strict=True):
            row = next((row for position, row in remaining if position == wanted), None)
            if row is None or (row.key(), label_key(row, self._labelled)) != (int(key), int(label)):
                raise UserError(
                    f"{self._where}: its data changed while it was being read. "
                    "Run again once nothing writes to it."
                )
            row = row._replace(label=self._class_names.get(row.label, row.label))
            # What this kind of task ignores is dropped, so that it cannot change the fingerprint.
            yield Row(**{part: getattr(row, part) for part in self._parts})


class _ScoredTexts:
    """The keys of all that a run scores, each with the first task or general text that scores it."""

    def __init__(self, splits: Sequence[_Splits]) -> None:
        self._names = [split.source.name for split in splits]
        keys = [split.scored.key[: 0 if split.trains_on_scored_rows else None] for split in splits]
        self._keys, first = np.unique(np.concatenate(keys), return_index=True)
        self._task = np.repeat(np.arange(len(splits)), list(map(len, keys)))[first]

    def contain(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        if not len(self._keys):
            return np.zeros(len(keys), bool)
        return self._keys.take(np.searchsorted(self._keys, keys), mode="clip") == keys

    def has(self, key: int) -> bool:
        return bool(self.contain(np.array([key], np.uint64))[0])

    def count_by_task(self, keys: NDArray[np.uint64]) -> dict[str, int]:
        places = np.searchsorted(self._keys, keys[self.contain(keys)])
        tasks, counts = np.unique(self._task[places], return_counts=True)
        return {self._names[task]: int(count) for task, count in zip(tasks, counts, strict=True)}


def _rows_to_read(source: Source, settings: RunSettings) -> tuple[int | None, int | None]:
    """How many rows of a hub's train and test splits the choice is made from."""
    train, scored = settings.train_size, settings.eval_size
    least = 0 if source.streamed else HUB_SAMPLE
    # Twice a cap leaves room for rows that are dropped; of the rows that are read, a tenth is withheld.
    test_limit = scored and max(least, 2 * scored)
    if source.streamed and (source.test is None or settings.eval_split == "validation"):
        return train and scored and max(2 * train, (HELD_OUT_EVERY + 2) * scored), test_limit
    return train and max(least, 2 * train), test_limit


def fingerprint(selections: Iterable[Selection]) -> str:
    content = hashlib.sha256()
    for selection in selections:
        for rows in (selection.train, selection.eval):
            content.update(len(rows).to_bytes(8))
            for row in rows:
                content.update(row.digest())
    return content.hexdigest()
