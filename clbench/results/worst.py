"""The file beside a measurement that holds the texts which got worst. A result itself holds no text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt

from clbench.results.answers import read_lines
from clbench.results.record import Record

WORST_FILE = "worst.jsonl"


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
