"""Which rows a run uses. The choice depends on the texts alone: not on seed, file format or row order."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from clbench.data.labels import NO_LABEL
from clbench.data.rows import Row
from clbench.data.sources import Source
from clbench.data.spool import Spool
from clbench.protocol.errors import UserError
from clbench.protocol.kinds import KindDescription
from clbench.protocol.settings import RunSettings

HELD_OUT_EVERY = 10
_OFTEN_MEAN_MISSING = {"na", "n/a", "#n/a", "nan", "null"}
HUB_SAMPLE = 50_000
"""A capped run chooses among this many rows of a larger hub split, or twice its cap if that is more."""


class Rows:
    """The chosen rows of a split in their fixed order, kept on disk."""

    def __init__(self, source: Iterable[Row], positions: NDArray[np.int64], parts: Sequence[str]) -> None:
        in_file_order = np.sort(positions)
        self._spool = Spool(_used_parts(row, parts) for row in _rows_at(source, in_file_order))
        self._order = np.searchsorted(in_file_order, positions)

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
class Selection:
    name: str
    origin: str
    train: Rows
    eval: Rows


@dataclass(frozen=True)
class _Index:
    """What is remembered of each usable row while choosing: 24 bytes."""

    position: NDArray[np.int64]
    key: NDArray[np.uint64]
    label: NDArray[np.uint64]

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, which: NDArray) -> "_Index":
        return _Index(self.position[which], self.key[which], self.label[which])

    def rank_and_class_size(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each row, its place among the rows of its class, and their number."""
        _, classes, sizes = np.unique(self.label, return_inverse=True, return_counts=True)
        rank = np.empty(len(self), np.int64)
        rank[np.argsort(classes, kind="stable")] = np.arange(len(self))
        return rank - (np.cumsum(sizes) - sizes)[classes], sizes[classes]

    def withhold(self) -> tuple["_Index", "_Index"]:
        """The rows kept and the tenth withheld, which takes from every class that has two rows."""
        withheld = self.rank_and_class_size()[0] % HELD_OUT_EVERY == 1
        return self[~withheld], self[withheld]

    def first(self, cap: int | None) -> NDArray[np.int64]:
        """The positions of `cap` rows: one of each class, then the classes in proportion."""
        rank, class_size = self.rank_and_class_size()
        return self.position[np.argsort(rank / class_size, kind="stable")[:cap]]


def select(source: Source, settings: RunSettings, kind: KindDescription, notes: list[str]) -> Selection:
    """A document gives at least one window, so a cap on windows is a cap on rows too."""
    on_validation, labelled = settings.eval_split == "validation", "label" in kind.columns
    train_limit, test_limit = _rows_to_read(source, settings)
    train_rows = partial(source.train, train_limit)
    test_rows = None if source.test is None else partial(source.test, test_limit)
    train = _scan(train_rows(), labelled, f"Task '{source.name}', train split", notes)
    if test_rows is None:
        train, test = train.withhold()
    else:
        test = _scan(test_rows(), labelled, f"Task '{source.name}', test split", notes)
        leaked = np.isin(train.key, test.key)
        if leaked.all():
            raise UserError(f"Task '{source.name}': every training text is also in the test split.")
        if leaked.any():
            notes.append(
                f"Task '{source.name}': the train and test splits overlap in {leaked.sum()} texts, "
                "which were left out of training."
            )
        train = train[~leaked]
    train, validation = train.withhold()
    scored = validation if on_validation else test
    if not len(scored):
        raise UserError(f"Task '{source.name}' has too few distinct rows to hold some out for scoring.")
    scored_rows = train_rows if on_validation or test_rows is None else test_rows
    return Selection(
        source.name,
        source.origin,
        Rows(train_rows(), train.first(settings.train_size), kind.columns),
        Rows(scored_rows(), scored.first(settings.eval_size), kind.columns),
    )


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


def _scan(rows: Iterable[Row], labelled: bool, where: str, notes: list[str]) -> _Index:
    """Indexes the distinct usable rows, in the order of their keys."""
    positions, keys, labels = array("q"), array("Q"), array("Q")
    dropped: Counter[str] = Counter()
    class_sizes: Counter[str] = Counter()
    for position, row in enumerate(rows):
        if not row.text:
            dropped["without text"] += 1
        elif labelled and row.label in NO_LABEL:
            dropped["without a label (empty or -1)"] += 1
        else:
            class_sizes[row.label] += 1
            positions.append(position)
            keys.append(row.key())
            labels.append(Row(row.label).key() if labelled else 0)
    index = _Index(np.asarray(positions), np.asarray(keys), np.asarray(labels))
    _, first, text_of_row = np.unique(index.key, return_index=True, return_inverse=True)
    disputed = np.isin(index.key, index.key[index.label != index.label[first][text_of_row]])
    distinct = index[first[~disputed[first]]]
    conflicting = int(disputed.sum())
    dropped["whose text has conflicting labels"] = conflicting
    dropped["that repeat another's text"] = len(index) - len(distinct) - conflicting
    reasons = ", ".join(f"{count} {reason}" for reason, count in dropped.items() if count)
    if not len(distinct):
        raise UserError(
            f"{where} is empty: no usable row is left" + (f" (dropped {reasons})." if reasons else ".")
        )
    if reasons:
        notes.append(f"{where}: dropped rows, {reasons}.")
    if labelled and (lone := [label for label, size in class_sizes.items() if size == 1]):
        notes.append(f"{where}: these labels have one row each, as a typo or a total would: {lone[:5]}.")
    for label in sorted(class_sizes.keys() & _OFTEN_MEAN_MISSING):
        notes.append(
            f"{where}: '{label}' counts as a class. If it means no label, `skip` it in a stream file."
        )
    return distinct


def _rows_at(rows: Iterable[Row], positions: NDArray[np.int64]) -> Iterator[Row]:
    remaining = enumerate(rows)
    for wanted in map(int, positions):
        yield next(row for position, row in remaining if position == wanted)


def _used_parts(row: Row, parts: Sequence[str]) -> Row:
    """Drops what this kind of task ignores, so that an unused column cannot change the fingerprint."""
    return Row(**{part: getattr(row, part) for part in parts})
