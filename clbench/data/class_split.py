"""Splits one labelled source into tasks by class."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from clbench.config.errors import UserError
from clbench.data.labels import NO_LABEL, spellings_by_class
from clbench.data.rows import Row
from clbench.data.sources import Source, Split
from clbench.data.spool import Spool


def split_by_class(source: Source, names: list[str]) -> list[Source]:
    """A task for each name, with equally many classes in a fixed, shuffled order. Reads the source once."""
    if "label" not in source.parts:
        raise UserError(f"Task '{source.name}' has no label column, so it cannot be split by class.")
    train = _ByLabel(source.train)
    test = None if source.test is None else _ByLabel(source.test)
    classes = spellings_by_class({*train.positions, *(test.positions if test else ())} - {*NO_LABEL})
    labels = [label for label, spellings in classes.items() if train.positions.keys() & spellings]
    labels.sort(key=lambda label: Row(label).key())
    if len(labels) < len(names):
        raise UserError(f"Task '{source.name}' has {len(labels)} classes, too few for {len(names)} tasks.")
    if untrained := classes.keys() - labels:
        raise UserError(f"Task '{source.name}': the test label '{min(untrained)}' is in no training row.")
    groups = [
        [spelling for label in group for spelling in classes[label]]
        for group in np.array_split(np.array(labels, object), len(names))
    ]
    groups[0] += NO_LABEL  # So that they are dropped with a count, as in any other task.
    return [
        replace(
            source,
            name=name,
            train=partial(train.rows, group),
            test=partial(test.rows, group) if test else None,
        )
        for name, group in zip(names, groups, strict=True)
    ]


class _ByLabel:
    def __init__(self, split: Split) -> None:
        self.positions: dict[str, list[int]] = defaultdict(list)
        self._spool = Spool(self._noted(split))

    def _noted(self, split: Split) -> Iterator[Row]:
        for position, row in enumerate(split(None)):
            self.positions[row.label].append(position)
            yield row

    def rows(self, labels: list[str], at_most: int | None) -> Iterator[Row]:
        return (Row(*self._spool[position]) for label in labels for position in self.positions.get(label, ()))
