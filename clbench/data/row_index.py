"""What is remembered of a split's rows while choosing among them: 32 bytes for each."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clbench.config.errors import UserError
from clbench.data.labels import NO_LABEL, label_value
from clbench.data.rows import Row
from clbench.data.turns import answer_keys

HELD_OUT_EVERY = 10
_OFTEN_MEAN_MISSING = {"na", "n/a", "#n/a", "nan", "null"}


@dataclass(frozen=True)
class RowIndex:
    position: NDArray[np.int64]
    key: NDArray[np.uint64]
    label: NDArray[np.uint64]
    text_bytes: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.key)

    def __getitem__(self, which: NDArray) -> "RowIndex":
        return RowIndex(self.position[which], self.key[which], self.label[which], self.text_bytes[which])

    def classes(self) -> int:
        return len(np.unique(self.label))

    def withhold(self) -> tuple["RowIndex", "RowIndex"]:
        """The rows kept and the tenth withheld, which takes from every class that has two rows."""
        withheld = self._rank_and_class_size()[0] % HELD_OUT_EVERY == 1
        return self[~withheld], self[withheld]

    def first(self, cap: int | None, usable: NDArray[np.bool_] | None = None) -> "RowIndex":
        """`cap` rows: one of each class, then the classes in proportion.

        A row that is not `usable` gives its place to the next of its class, so the other choices stand.
        """
        usable = np.ones(len(self), bool) if usable is None else usable
        rows = self[usable]
        share = rows._rank_and_class_size()[0] / self._rank_and_class_size()[1][usable]
        return rows[np.argsort(share, kind="stable")[:cap]]

    def _rank_and_class_size(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each row, its place among the rows of its class, and their number."""
        _, classes, sizes = np.unique(self.label, return_inverse=True, return_counts=True)
        rank = np.empty(len(self), np.int64)
        rank[np.argsort(classes, kind="stable")] = np.arange(len(self))
        return rank - (np.cumsum(sizes) - sizes)[classes], sizes[classes]


def label_key(row: Row, labelled: bool) -> int:
    return Row(label_value(row.label)).key() if labelled else 0


def scan(
    rows: Iterable[Row], labelled: bool, where: str, notes: list[str], for_training: bool = True
) -> tuple[RowIndex, set[str]]:
    """Indexes the distinct usable rows, in the order of their keys. Also gives their labels as spelt.

    For training, a conversation that a longer one contains is a repeat, since the longer trains its answers.
    """
    positions, keys, labels, sizes = array("q"), array("Q"), array("Q"), array("q")
    last_answers, earlier_answers = array("Q"), array("Q")
    dropped: Counter[str] = Counter()
    spelt: Counter[str] = Counter()
    for position, row in enumerate(rows):
        if not row.text:
            dropped["without text"] += 1
        elif labelled and row.label in NO_LABEL:
            dropped["without a label (empty or -1)"] += 1
        else:
            spelt[row.label if labelled else ""] += 1
            positions.append(position)
            keys.append(row.key())
            labels.append(label_key(row, labelled))
            sizes.append(len(row.text.encode()))
            if for_training and row.answer:
                *earlier, last = answer_keys(row)
                last_answers.append(last)
                earlier_answers.extend(earlier)
    index = RowIndex(np.asarray(positions), np.asarray(keys), np.asarray(labels), np.asarray(sizes))
    if earlier_answers:
        index = index[~np.isin(last_answers, earlier_answers)]
        dropped["that are the beginning of a longer conversation"] = len(keys) - len(index)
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
    if labelled:
        _note_doubtful_labels(spelt, where, notes)
    return distinct, set(spelt)


def _note_doubtful_labels(spelt: Counter[str], where: str, notes: list[str]) -> None:
    class_sizes = Counter(map(label_value, spelt.elements()))
    if lone := [label for label in spelt if class_sizes[label_value(label)] == 1]:
        notes.append(f"{where}: these labels have one row each, as a typo or a total would: {lone[:5]}.")
    for label in sorted(spelt.keys() & _OFTEN_MEAN_MISSING):
        notes.append(
            f"{where}: '{label}' counts as a class. If it means no label, `skip` it in a stream file."
        )
