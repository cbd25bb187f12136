"""From a label as it is stored to the name of its class."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from clbench.data.rows import clean_text

if TYPE_CHECKING:
    from clbench.data.spec import TaskSpec

NO_LABEL = ("", "-1")
EITHER = "\n"
"""Joins the classes of a label that several meet. No clean label contains it."""
# Codes such as 007, and numbers too long to be anything but an id, stay text.
_DECIMAL = re.compile(r"(?=.{1,24}$)[+-]?(?=[.,]?[0-9])(0|[1-9][0-9]*)?([.,][0-9]+)?(e[+-]?[0-9]{1,3})?")


def clean_label(cell: Any) -> str:
    """A label in its canonical spelling: `Positive.` is `positive`, and `1.0` and `1e+00` are `1`."""
    label = " ".join(unicodedata.normalize("NFKC", clean_text(cell)).casefold().split())
    if re.fullmatch(r"-?\d+([.,]0+|(\.\d+)?e\+\d\d)", label):
        return f"{float(label.replace(',', '.')):.15g}"
    return label.removesuffix(".") or label


def is_number(label: str) -> bool:
    return re.fullmatch(r"-?\d+([.,]\d+)?", label) is not None


@lru_cache(maxsize=4096)  # It is asked several times for each row.
def label_value(label: str) -> str:
    """What clean labels of one class have in common: `0.5`, `0.50`, `0,5` and `5e-1` are one number."""
    return f"{Decimal(label.replace(',', '.')).normalize():f}" if _DECIMAL.fullmatch(label) else label


def spellings_by_class(labels: Iterable[str]) -> dict[str, list[str]]:
    """Each class with all its spellings. It is named by the shortest that the data has."""
    by_value: dict[str, list[str]] = {}
    for label in sorted(set(labels), key=lambda label: (len(label), label)):
        by_value.setdefault(label_value(label), []).append(label)
    return {spellings[0]: spellings for spellings in by_value.values()}


class Labeller:
    """Applies a task's `labels`, `only` and `skip`."""

    def __init__(self, task: "TaskSpec") -> None:
        self._renamed = {
            clean_label(label): EITHER.join(sorted(map(clean_label, classes)))
            for label, classes in task.labels.items()
        }
        # A label that is not listed in its own spelling follows another spelling of its number.
        self._renamed_values = {label_value(label): name for label, name in self._renamed.items()}
        self._only = {label_value(clean_label(label)) for label in task.only}
        self._skip = {label_value(clean_label(label)) for label in task.skip}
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
        name = self._renamed.get(key, self._renamed_values.get(label_value(key), named))
        spellings = set(map(label_value, {stored, key, name}))
        self._seen |= spellings
        return None if spellings & self._skip or (self._only and not spellings & self._only) else name

    def unused(self) -> list[str]:
        """Labels that the task names but no row has had, which are probably misspelt."""
        return sorted({*self._renamed_values, *self._only, *self._skip} - self._seen)
