"""The file beside a measurement that holds the texts which got worst. A result itself holds no text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from more_itertools import map_reduce
from pydantic import Field, NonNegativeInt

from clbench.results.answers import read_lines
from clbench.results.change import BITS_PER_BYTE
from clbench.results.measured import MeasuredResult
from clbench.results.record import Record
from clbench.results.table import Table, number

WORST_FILE = "worst.jsonl"
_SHOWN_TEXTS = 3
_SHOWN_CHARACTERS = 70


class WorstText(Record):
    """A document or conversation that one checkpoint does worse on than the base model."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    stage: str
    name: str
    """Of its task or general text."""
    row: NonNegativeInt
    """Its place among the scored rows."""
    quantity: str
    before: float
    after: float
    text: str
    """A document's passage whose loss rose most, or a conversation's last message."""
    title: str = ""
    answers: tuple[str, str] | None = None
    """A conversation's: the base model's, and the checkpoint's."""


def read_worst(folder: Path) -> Iterator[WorstText]:
    """The worst texts kept in `folder`, if any: by stage, then by text, and the worst first."""
    return read_lines(folder / WORST_FILE, WorstText)


def own_worst_table(result: MeasuredResult) -> Table | None:
    """Quotes the user's texts that got worst under the last checkpoint, if any did. `result` is stored."""
    assert result.path is not None
    last = result.stages[-1].name
    own = (
        text
        for text in read_worst(result.path.parent)
        if text.stage == last and result.data_origins[text.name] != "embedded"
    )
    by_name = map_reduce(own, lambda text: text.name)
    shown = [text for texts in by_name.values() for text in texts[:_SHOWN_TEXTS]]
    if not shown:
        return None
    title = f"Your texts that got worst under {last} (more in {WORST_FILE})"
    return Table(title, ["", "", "before", "after", "text"], list(map(_cells, shown)))


def _cells(worst: WorstText) -> list[str]:
    shown = _opening(": ".join(filter(None, (worst.title, worst.text))), _SHOWN_CHARACTERS)
    if worst.answers:
        shown = "{} [{} → {}]".format(*(_opening(text, 30) for text in (worst.text, *worst.answers)))
    decimals = 3 if worst.quantity == BITS_PER_BYTE else 1
    return [worst.name, worst.quantity, number(worst.before, decimals), number(worst.after, decimals), shown]


def _opening(text: str, most: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
