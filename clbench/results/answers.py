"""The file in which a run keeps its answers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, NonNegativeInt, ValidationError

from clbench.config.errors import UserError, explain
from clbench.results.record import Record

ANSWERS_FILE = "answers.jsonl"
REPEATED_ANSWERS_FILE = "repeated-answers.jsonl"
"""Beside a shipped result: the answers of a repeat of its run, whose scores were not quite the same."""
_MOST_LINE_BYTES = 2**28

Line = TypeVar("Line", bound=Record)


class AnswerLine(Record):
    """One scored conversation."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    task: str
    row: NonNegativeInt
    messages: list[dict[str, Any]]
    tools: list[Any] = Field(default_factory=list)
    references: list[str] = Field(min_length=1)
    tool_calls: list[Any] = Field(default_factory=list)
    """Those of the right answer. `references` then has them as the model's chat template writes them."""
    answers: dict[str, str]
    """By the name of the stage."""


def read_answers(folder: Path) -> Iterator[AnswerLine]:
    """The answers that a run's folder keeps, if it keeps any."""
    return read_lines(folder / ANSWERS_FILE, AnswerLine)


def read_lines(path: Path, line_type: type[Line]) -> Iterator[Line]:
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, _MOST_LINE_BYTES), b""), 1):
            try:
                if line.strip():
                    yield line_type.model_validate_json(line)
            except ValidationError as error:
                raise UserError(f"{path}, line {number}: {explain(error)}.") from error
