"""Reads and writes files of questions, with choices or a short written answer, in any format with columns."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import ascii_uppercase

from clbench.config.errors import UserError
from clbench.data import options
from clbench.data.compression import format_of
from clbench.data.formats import Reading, Record, read_records
from clbench.data.messages import Unusable
from clbench.data.questions import Question
from clbench.data.rows import clean_text

QUESTIONS_SCHEMA = 1
MAX_QUESTIONS = 100_000
LETTERS = "abcd"
"""Those of the choices that `clbench mcqa` writes."""
_MOST_WRITTEN_CHARACTERS = 80
_COLUMNS = frozenset({"question", "answer", "passage", "split", "model_written", "schema"}) | options.COLUMNS
_AROUND_A_LABEL = "().: "
_STORED_DATE = re.compile(r"\d{4}-\d\d-\d\d( [\d:]+)?")

Readings = dict[str, str | None]
"""The choice that an answer names as a `label` or as its `text`. As a `position`, it names no certain one."""


def question_line(question: Question, model: str) -> str:
    """A line of JSONL, for a question that `model` wrote."""
    row = {
        "question": question.text,
        **dict(zip(ascii_uppercase, question.choices, strict=False)),
        "answer": ascii_uppercase[question.choices.index(question.answer)],
        "model_written": model,
        "passage": question.passage,
        "schema": QUESTIONS_SCHEMA,
    }
    return json.dumps(row, ensure_ascii=False) + "\n"


def read_questions(path: Path, notes: list[str]) -> list[Question]:
    if not path.is_file():
        raise UserError(f"The question file {path} does not exist.")
    rows: dict[int, tuple[Question, Readings]] = {}
    writers = set()
    records = read_records(path, Reading("question", _COLUMNS, None, "lines", notes))
    for number, record in enumerate(records, 1):
        if number > MAX_QUESTIONS:
            raise UserError(f"{path} is over the limit of {MAX_QUESTIONS:,} questions.")
        if any(clean_text(record.get(column)) for column in ("question", "answer")):
            with _naming(path, number):
                rows[number] = _row(record, is_workbook=format_of(path) == ".xlsx")
            writers.add(clean_text(record.get("model_written")))
    if not rows:
        raise UserError(f"{path} holds no question. It needs the columns question and answer.")
    if all(not question.choices and _label(question.answer) in set("ABCDE") for question, _ in rows.values()):
        raise UserError(f"{path}: its answers are letters, but it has no columns A, B and so on for choices.")
    habits = {way for _, readings in rows.values() if len(readings) == 1 for way in readings}
    distinct = {}
    for number, (question, readings) in rows.items():
        with _naming(path, number):
            answer = _right_choice(question.answer, readings, habits) if readings else question.answer
        distinct[question.key(), answer] = question._replace(answer=answer)
    if len(distinct) < len(rows):
        notes.append(f"{path}: dropped {len(rows) - len(distinct)} repeated questions.")
    if models := sorted(writers - {""}):
        notes.append(f"{path} holds model-written questions (by {', '.join(models)}), which may be wrong.")
    return list(distinct.values())


@contextmanager
def _naming(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, Unusable) as error:
        raise UserError(f"{path}, record {number}: {error}.") from error


def _row(record: Record, is_workbook: bool) -> tuple[Question, Readings]:
    """The question with its answer as it was typed, and the choices that this answer could name."""
    if (schema := clean_text(record.get("schema")).removesuffix(".0")) not in ("", str(QUESTIONS_SCHEMA)):
        raise ValueError(f"it has schema {schema}; this clbench reads {QUESTIONS_SCHEMA}")
    text, answer, passage, split = (
        clean_text(record.get(column)) for column in ("question", "answer", "passage", "split")
    )
    if not (text and answer):
        raise ValueError(f"'{'answer' if text else 'question'}' is missing or empty")
    if (split := split.lower()) not in ("", "test", "validation"):
        raise ValueError(f"its split must be test or validation, not '{split[:40]}'")
    record = {column.strip(_AROUND_A_LABEL): cell for column, cell in record.items()}
    choices = {label.upper(): clean_text(choice) for label, choice in options.options_of(record).items()}
    question = Question(text, tuple(choices.values()), answer, passage, split)
    if choices:
        return question, _readings(choices, answer)
    _check_written(answer, record, is_workbook)
    return question, {}


def _check_written(answer: str, record: Record, is_workbook: bool) -> None:
    if len(answer) > _MOST_WRITTEN_CHARACTERS:
        raise ValueError(
            f"a written answer may have {_MOST_WRITTEN_CHARACTERS} characters, because a reply must hold it "
            "word for word. Shorten it to its key words, or give choices"
        )
    if is_workbook and _STORED_DATE.fullmatch(answer):
        raise ValueError(
            f"a reply must hold the answer word for word, and Excel stores a date as {answer} however it "
            "shows it. Save the sheet as CSV"
        )
    filled = [column for column, cell in record.items() if cell not in (None, "")]
    for first in filled:
        if (second := first.replace("1", "2")) != first and second in filled:
            raise ValueError(
                f"the columns '{first}' and '{second}' may be choices. If so, put all choices in columns "
                "A, B and so on. If not, remove them"
            )


def _label(answer: str) -> str:
    return answer.upper().strip(_AROUND_A_LABEL)


def _readings(choices: dict[str, str], answer: str) -> Readings:
    if len(choices) < 2 or "" in choices.values():
        raise ValueError("it needs two or more choices, each in a column of its own or in a JSON list")
    if len(set(choices.values())) < len(choices):
        raise ValueError("two of its choices are the same")
    readings: Readings = {}
    if alike := [choice for choice in choices.values() if choice.casefold() == answer.casefold()]:
        readings["text"] = answer if answer in alike else alike[0]
    if _label(answer) in choices:
        readings["label"] = choices[_label(answer)]
    elif not readings:
        *others, last = choices
        raise ValueError(f"the answer must be {', '.join(others)} or {last}, not '{answer[:40]}'")
    elif answer in map(str, range(len(choices) + 1)):
        readings["position"] = None
    return readings


def _right_choice(answer: str, readings: Readings, habits: set[str]) -> str:
    """An answer that can be read in two ways is read in the way of the file's other answers."""
    named = set(readings.values())
    if len(named) > 1 and len(habits) == 1:
        named = {readings.get(way) for way in habits}
    if len(named) > 1 or (choice := named.pop()) is None:
        raise ValueError(
            f"the answer '{answer}' is the text of one choice, but could also be the letter or number of "
            "another. Give all answers of the file as letters, or all as texts"
        )
    return choice
