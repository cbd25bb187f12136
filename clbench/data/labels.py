"""From a label as it is stored to the name of its class."""

import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from clbench.data.rows import clean_text

if TYPE_CHECKING:
    from clbench.data.spec import TaskSpec

NO_LABEL = ("", "-1")
EITHER = "\n"
"""Joins the classes of a label that several meet. No clean label contains it."""


def clean_label(cell: Any) -> str:
    """A label in its canonical spelling: `Positive.` is `positive`, and `1.0` and `1e+00` are `1`."""
    label = " ".join(unicodedata.normalize("NFKC", clean_text(cell)).casefold().split())
    if re.fullmatch(r"-?\d+([.,]0+|(\.\d+)?e\+\d\d)", label):
        return f"{float(label.replace(',', '.')):.15g}"
    return label.removesuffix(".") or label


def is_number(label: str) -> bool:
    return re.fullmatch(r"-?\d+([.,]\d+)?", label) is not None


class Labeller:
    """Applies a task's `labels`, `only` and `skip`."""

    def __init__(self, task: "TaskSpec") -> None:
        self._renamed = {
            clean_label(label): EITHER.join(sorted(map(clean_label, classes)))
            for label, classes in task.labels.items()
        }
        self._only = set(map(clean_label, task.only))
        self._skip = set(map(clean_label, task.skip))
        self._seen: set[str] = set()

    def name(self, cell: Any, stored_names: Sequence[str]) -> str | None:
        """The class's name, or None for a row that the task leaves out."""
        stored = clean_label(cell)
        named = (
            clean_label(stored_names[cell])
            if isinstance(cell, int) and 0 <= cell < len(stored_names)
            else stored
        )
        # A number always means the stored number, although Yelp's labels 0 and 1 are named 1 and 2.
        key = stored if stored in self._renamed or is_number(named) else named
        name = self._renamed.get(key, named)
        spellings = {stored, key, name}
        self._seen |= spellings
        return None if spellings & self._skip or (self._only and not spellings & self._only) else name

    def unused(self) -> list[str]:
        """Labels that the task names but no row has had, which are probably misspelt."""
        return sorted({*self._renamed, *self._only, *self._skip} - self._seen)
