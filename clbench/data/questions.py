"""Question sets: four choices and one right answer to a row, in any format that holds columns."""

import json
from pathlib import Path
from typing import NamedTuple

from clbench.config.errors import UserError
from clbench.data.formats import Reading, Record, read_records
from clbench.data.rows import clean_text

QUESTIONS_SCHEMA = 1
MAX_QUESTIONS = 100_000
LETTERS = "abcd"
_COLUMNS = ("question", *LETTERS, "answer")


class Question(NamedTuple):
    text: str
    choices: tuple[str, ...]
    answer: int


def question_line(question: Question, model: str, passage: str) -> str:
    """A line of JSONL. The passage is there for whoever checks the answer."""
    row = {
        "question": question.text,
        **dict(zip(LETTERS.upper(), question.choices, strict=True)),
        "answer": LETTERS[question.answer].upper(),
        "model_written": model,
        "passage": passage,
        "schema": QUESTIONS_SCHEMA,
    }
    return json.dumps(row, ensure_ascii=False) + "\n"


def read_questions(path: Path, notes: list[str]) -> list[Question]:
    if not path.is_file():
        raise UserError(f"The question file {path} does not exist.")
    reading = Reading("question", frozenset([*_COLUMNS, "model_written", "schema"]), None, "lines", notes)
    questions: list[Question] = []
    writers = set()
    for number, record in enumerate(read_records(path, reading), 1):
        if number > MAX_QUESTIONS:
            raise UserError(f"{path} is over the limit of {MAX_QUESTIONS:,} questions.")
        try:
            if any(clean_text(record.get(column)) for column in _COLUMNS):
                questions.append(_question(record))
                writers.add(clean_text(record.get("model_written")))
        except ValueError as error:
            raise UserError(f"{path}, record {number}: {error}.") from error
    if not questions:
        raise UserError(f"{path} holds no question. It needs the columns question, A, B, C, D and answer.")
    distinct = list(dict.fromkeys(questions))
    if len(distinct) < len(questions):
        notes.append(f"{path}: dropped {len(questions) - len(distinct)} repeated questions.")
    if models := sorted(writers - {""}):
        notes.append(f"{path} holds model-written questions (by {', '.join(models)}), which may be wrong.")
    return distinct


def _question(record: Record) -> Question:
    if (schema := clean_text(record.get("schema")).removesuffix(".0")) not in ("", str(QUESTIONS_SCHEMA)):
        raise ValueError(f"it has schema {schema}; this clbench reads {QUESTIONS_SCHEMA}")
    text, *choices, answer = cells = [clean_text(record.get(column)) for column in _COLUMNS]
    if "" in cells:
        column = _COLUMNS[cells.index("")]
        raise ValueError(f"'{column.upper() if column in LETTERS else column}' is missing or empty")
    if len(set(choices)) < len(choices):
        raise ValueError("two of its choices are the same")
    letter = answer.casefold().strip("(). ")
    if letter in tuple(LETTERS):
        return Question(text, tuple(choices), LETTERS.index(letter))
    # A number may be a position, counted from 0 or from 1.
    if answer in choices and answer not in tuple("01234"):
        return Question(text, tuple(choices), choices.index(answer))
    raise ValueError(f"the answer must be A, B, C or D, not '{answer[:40]}'")
