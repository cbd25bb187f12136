"""Questions about a task's documents, with choices or a short written answer, in any format with columns."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Literal, NamedTuple

from clbench.config.errors import UserError
from clbench.data import options
from clbench.data.formats import Reading, Record, read_records
from clbench.data.messages import Unusable
from clbench.data.rows import Row, clean_text

QUESTIONS_SCHEMA = 1
MAX_QUESTIONS = 100_000
LETTERS = "abcd"
"""Those of the choices that `clbench mcqa` writes."""
_MOST_WRITTEN_CHARACTERS = 80
_VALIDATION_EVERY = 4
_FEWEST_TO_SPLIT = 8
_COLUMNS = frozenset({"question", "answer", "passage", "split", "model_written", "schema"}) | options.COLUMNS

Role = Literal["plain", "new", "stale"]
"""Where tasks answer one question differently, the last one's answer is `new` and any other is `stale`."""


class Question(NamedTuple):
    text: str
    choices: tuple[str, ...]
    """Empty if the answer is to be written."""
    answer: str
    passage: str = ""
    """The document that answers it. Only the open-book reference reads this."""
    split: str = ""
    """`test` or `validation`, if its file says which."""
    role: Role = "plain"

    def key(self) -> int:
        """The same wherever it is asked, and whichever answer is right there."""
        return Row(self.text, pair="\0".join(sorted(self.choices))).key()


def choose_questions(
    by_task: Mapping[str, Sequence[Question]], trained: Sequence[str], split: str, most: int | None
) -> dict[str, list[Question]]:
    """Up to `most` questions of each task from that `split`, with their roles, in a fixed order.

    `trained` names the tasks in the order of their training. The other names are of general texts.
    """
    latest: dict[int, tuple[str, str]] = {}
    corrected = set()
    for task in trained:
        for question in by_task[task]:
            key, answer = question.key(), question.answer.casefold()
            earlier_task, earlier_answer = latest.get(key, (task, answer))
            if earlier_task != task and earlier_answer != answer:
                corrected.add(key)
            latest[key] = task, answer

    def with_role(question: Question) -> Question:
        if (key := question.key()) not in corrected:
            return question
        return question._replace(role="new" if question.answer.casefold() == latest[key][1] else "stale")

    chosen = {}
    for task, questions in by_task.items():
        of_split = (question for question in questions if _split_of(question, len(questions)) == split)
        first = sorted(of_split, key=lambda question: (question.key(), question))[:most]
        chosen[task] = list(map(with_role, first)) if task in trained else first
    return chosen


def _split_of(question: Question, count: int) -> str:
    """It goes by the question's text, so that no task tunes on a question that another is tested on."""
    if question.split:
        return question.split
    is_withheld = count >= _FEWEST_TO_SPLIT and question.key() % _VALIDATION_EVERY == 0
    return "validation" if is_withheld else "test"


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
    questions: list[Question] = []
    writers = set()
    for number, record in enumerate(
        read_records(path, Reading("question", _COLUMNS, None, "lines", notes)), 1
    ):
        if number > MAX_QUESTIONS:
            raise UserError(f"{path} is over the limit of {MAX_QUESTIONS:,} questions.")
        try:
            if any(clean_text(record.get(column)) for column in ("question", "answer")):
                questions.append(_question(record))
                writers.add(clean_text(record.get("model_written")))
        except (ValueError, Unusable) as error:
            raise UserError(f"{path}, record {number}: {error}.") from error
    if not questions:
        raise UserError(f"{path} holds no question. It needs the columns question and answer.")
    written = {_label(question.answer) for question in questions if not question.choices}
    if written and written <= set("ABCDE"):
        raise UserError(f"{path}: its answers are letters, but it has no columns A, B and so on for choices.")
    distinct = list({(question.key(), question.answer): question for question in questions}.values())
    if len(distinct) < len(questions):
        notes.append(f"{path}: dropped {len(questions) - len(distinct)} repeated questions.")
    if models := sorted(writers - {""}):
        notes.append(f"{path} holds model-written questions (by {', '.join(models)}), which may be wrong.")
    return distinct


def _question(record: Record) -> Question:
    if (schema := clean_text(record.get("schema")).removesuffix(".0")) not in ("", str(QUESTIONS_SCHEMA)):
        raise ValueError(f"it has schema {schema}; this clbench reads {QUESTIONS_SCHEMA}")
    text, answer, passage, split = (
        clean_text(record.get(column)) for column in ("question", "answer", "passage", "split")
    )
    if not (text and answer):
        raise ValueError(f"'{'answer' if text else 'question'}' is missing or empty")
    if (split := split.lower()) not in ("", "test", "validation"):
        raise ValueError(f"its split must be test or validation, not '{split[:40]}'")
    choices = {label.upper(): clean_text(choice) for label, choice in options.options_of(record).items()}
    if choices:
        answer = _right_choice(choices, answer)
    elif len(answer) > _MOST_WRITTEN_CHARACTERS:
        raise ValueError(
            f"a written answer may have {_MOST_WRITTEN_CHARACTERS} characters, because a reply must hold it "
            "word for word. Shorten it to its key words, or give choices"
        )
    return Question(text, tuple(choices.values()), answer, passage, split)


def _label(answer: str) -> str:
    return answer.upper().strip("(). ")


def _right_choice(choices: dict[str, str], answer: str) -> str:
    if len(choices) < 2 or "" in choices.values():
        raise ValueError("it needs two or more choices, each in a column of its own or in a JSON list")
    if len(set(choices.values())) < len(choices):
        raise ValueError("two of its choices are the same")
    if _label(answer) in choices:
        return choices[_label(answer)]
    # A small number may be a position, counted from 0 or from 1.
    may_be_position = answer in map(str, range(len(choices) + 1))
    alike = [choice for choice in choices.values() if choice.casefold() == answer.casefold()]
    if alike and not may_be_position:
        return answer if answer in alike else alike[0]
    *others, last = choices
    raise ValueError(f"the answer must be {', '.join(others)} or {last}, not '{answer[:40]}'")
