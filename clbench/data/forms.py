"""Which columns of a table hold its conversations, and what the table shows about their meaning."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from clbench.data import options
from clbench.data.formats import Record, with_numbers
from clbench.data.messages import (
    CALL_KEYS,
    MEDIA,
    REASONING_KEYS,
    Unusable,
    text_of,
)
from clbench.data.spec import Columns

_WHOLE = ("messages", "conversations", "conversation")
CHOSEN = "chosen"
OUTPUTS = ("output", "completion", "response")
_ANSWERS = (*OUTPUTS, "answer", "answers", "answerkey", CHOSEN, "preferred_output", "solution", "target")
_REQUESTS = ("instruction", "prompt", "question", "query", "problem")
_MATERIAL = ("context", "passage", "article", "input")
TOOL_COLUMNS = ("tools", "functions")
SYSTEM_COLUMNS = ("system", "system_prompt")
_VERDICTS = ("label", "kto_tag")
_READ_IF_PRESENT = (*TOOL_COLUMNS, *MEDIA, *SYSTEM_COLUMNS, *REASONING_KEYS, *CALL_KEYS, "history")
COLUMNS = options.COLUMNS.union(
    ["rejected"], _WHOLE, _ANSWERS, _REQUESTS, _MATERIAL, _VERDICTS, _READ_IF_PRESENT
)


class Form(NamedTuple):
    """Which columns hold a conversation."""

    prompt: tuple[str, ...]
    """Joined by a blank line. With none, `answer` holds all the turns."""
    answer: str


def answer_columns(mapped: Columns) -> list[str]:
    """Those of which a table needs one, in the order in which they are looked for."""
    return mapped.messages or mapped.answer or [*_WHOLE, *_ANSWERS]


def form_of(columns: Collection[str], mapped: Columns) -> Form | None:
    answer = next((name for name in answer_columns(mapped) if name in columns), None)
    if answer is None or not all(name in columns for name in mapped.prompt):
        return None
    if mapped.messages or (answer in _WHOLE and not mapped.answer):
        return Form((), answer)
    if CHOSEN in columns and "rejected" in columns and not mapped.answer:
        answer = CHOSEN
    request, material = ([name for name in names if name in columns] for names in (_REQUESTS, _MATERIAL))
    # A `prompt` beside either of the others is usually made from it, and may hold the answer too.
    asked = [name for name in request if name != "prompt"][:2] if "instruction" in request else request[:1]
    prompt = mapped.prompt or [name for name in (*asked, *material) if name != answer]
    return Form(tuple(prompt), answer) if prompt or answer == CHOSEN else None


def unused_columns(columns: Collection[str], form: Form, mapped: Columns) -> list[str]:
    """The columns that no part of a conversation comes from, unless a stream file has made the choice."""
    if mapped.of_conversations():
        return []
    used = {
        *form.prompt,
        form.answer,
        *TOOL_COLUMNS,
        *MEDIA,
        *SYSTEM_COLUMNS,
        *_VERDICTS,
        CHOSEN,
        "rejected",
        "split",
    }
    if form.prompt:
        used |= {*_READ_IF_PRESENT, *options.LISTS, *options.option_columns(columns).values()}
    else:
        used |= {*OUTPUTS}
    return sorted(set(columns) - used)


class TableFacts:
    """What only a whole table shows about the meaning of its cells. Each fact is found when first needed."""

    def __init__(
        self, name: str, records: Callable[[], Iterable[Record]], form: Form, mapped: Columns
    ) -> None:
        self._name, self._records, self._form, self._mapped = name, records, form, mapped

    def form_for(self, record: Record) -> Form:
        """A record of a JSON file can have other keys than the first ones, and so a form of its own."""
        present = [column for column, cell in record.items() if cell is not None]
        return form_of(present, self._mapped) or self._form

    def _answers(self) -> Iterator[tuple[Record, Any]]:
        return ((record, record.get(self.form_for(record).answer)) for record in self._records())

    @cached_property
    def first_place(self) -> int | None:
        def questions() -> Iterator[tuple[options.Options, str]]:
            for record, answer in self._answers():
                with suppress(Unusable, RecursionError):
                    yield options.options_of(record), text_of(answer)

        return options.first_place(self._name, questions())

    @cached_property
    def lists_are_values(self) -> bool:
        """Whether a list is one answer. A list of alternatives is never empty, and holds only texts."""
        lists = (answer for _, answer in self._answers() if isinstance(answer, list))
        return any(
            not all(isinstance(item, str) for item in with_numbers(items) or [None]) for items in lists
        )

    @cached_property
    def labels_are_verdicts(self) -> bool:
        """Labels of 0 and 1 are verdicts, unless they are classes and each answer only names its class."""
        pairs: set[tuple[str, str]] = set()
        rows = 0
        for record, answer in self._answers():
            if (label := verdict(record, "label")) not in ("0", "1", "none", ""):
                return False
            rows += 1
            if len(pairs) <= 2:
                pairs.add((label, str(answer)))
        return len(pairs) > 2 or rows <= 2


def verdict(record: Record, column: str) -> str:
    return str(record.get(column)).strip().casefold().removesuffix(".0")
