"""How an answer is scored, and the file in which a run keeps its answers."""

import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

from pydantic import Field, NonNegativeInt, ValidationError

from clbench.protocol.errors import UserError, explain
from clbench.results.record import Record

ANSWERS_FILE = "answers.jsonl"
_MOST_LINE_BYTES = 2**28
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_ANY_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")

Line = TypeVar("Line", bound=Record)


class AnswerLine(Record):
    """One scored conversation."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    task: str
    row: NonNegativeInt
    messages: list[dict[str, str]]
    references: list[str] = Field(min_length=1)
    answers: dict[str, str]
    """By the name of the stage."""


def read_answers(folder: Path) -> Iterator[AnswerLine]:
    """None if the run's folder keeps none."""
    return read_lines(folder / ANSWERS_FILE, AnswerLine)


def read_lines(path: Path, line_type: type[Line]) -> Iterator[Line]:
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, _MOST_LINE_BYTES), b""), 1):
            try:
                yield from [line_type.model_validate_json(line)] if line.strip() else []
            except ValidationError as error:
                raise UserError(f"{path}, line {number}: {explain(error)}.") from error


def exact_match(answer: str, references: Sequence[str]) -> int:
    """1 or 0. A reference that is nothing but punctuation must be matched as it stands."""
    said = _words(answer)
    return int(
        any(
            said == words if (words := _words(text)) else answer.split() == text.split()
            for text in references
        )
    )


def _words(text: str) -> list[str]:
    kept = (c for c in text.casefold() if c not in string.punctuation and unicodedata.category(c)[0] != "P")
    return unicodedata.normalize("NFC", "".join(kept)).split()


def rouge_l(answer: str, references: Sequence[str]) -> float:
    """The F-measure against the best reference, from 0 to 100."""
    scores = (_scorer(_is_latin(text)).score(text, answer)["rougeL"].fmeasure for text in references)
    return round(100 * max(scores), 4)


def _is_latin(text: str) -> bool:
    letters = [character.isascii() for character in text if character.isalpha()]
    return 2 * sum(letters) >= len(letters)


@cache
def _scorer(latin: bool) -> Any:
    """rouge-score's own tokenizer keeps only a to z and digits, so answers in another script would get 0."""
    from rouge_score import rouge_scorer, tokenizers  # Slow to import.

    any_script = SimpleNamespace(tokenize=lambda text: _ANY_WORD.findall(" ".join(_words(text))))
    return rouge_scorer.RougeScorer(
        ["rougeL"], tokenizer=tokenizers.DefaultTokenizer(True) if latin else any_script
    )
