"""Conversations, in whichever of the usual forms they are stored, as rows."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from clbench.config.errors import UserError
from clbench.data import options
from clbench.data.formats import Record
from clbench.data.messages import (
    CALL_KEYS,
    MEDIA,
    REASONING_KEYS,
    Unusable,
    answer_fields,
    first_filled,
    is_chat,
    listed,
    read_tools,
    read_turns,
    refuse_media,
    text_of,
    unpacked,
)
from clbench.data.rows import Row
from clbench.data.spec import Columns
from clbench.data.turns import TOOL_CALLS, TOOLS, Turn, conversation_row, to_json

_WHOLE = ("messages", "conversations", "conversation")
_CHOSEN = "chosen"
_ANSWERS = ("output", "completion", "response", "answer", "answers", "answerkey", _CHOSEN)
_REQUESTS = ("instruction", "prompt", "question")
_MATERIAL = ("context", "passage", "article", "input")
_TOOLS = ("tools", "functions")
_SYSTEM = ("system", "system_prompt")
_VERDICTS = ("label", "kto_tag")
_READ_IF_PRESENT = (*_TOOLS, *MEDIA, *_SYSTEM, *REASONING_KEYS, *CALL_KEYS, "history")
COLUMNS = options.COLUMNS.union(_WHOLE, _ANSWERS, _REQUESTS, _MATERIAL, _VERDICTS, _READ_IF_PRESENT)

_MAY_FOLLOW = {"user": ("assistant",), "assistant": ("user", "tool"), "tool": ("tool", "assistant", "user")}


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
    request, material = ([name for name in names if name in columns] for names in (_REQUESTS, _MATERIAL))
    # A `prompt` beside either of the others is usually made from it, and may hold the answer too.
    asked = [name for name in request if name != "prompt"] if "instruction" in request else request[:1]
    prompt = mapped.prompt or [name for name in (*asked, *material) if name != answer]
    return Form(tuple(prompt), answer) if prompt or answer == _CHOSEN else None


def unused_columns(columns: Collection[str], form: Form, mapped: Columns) -> list[str]:
    """The columns that no part of a conversation comes from, unless a stream file has made the choice."""
    if mapped.prompt or not form.prompt:
        return []
    used = {*form.prompt, form.answer, *_READ_IF_PRESENT, *_VERDICTS, "rejected", "split"}
    used |= {*options.LISTS, *options.option_columns(columns).values()}
    return sorted(set(columns) - used)


def conversation_rows(
    name: str,
    records: Callable[[], Iterable[Record]],
    form: Form,
    mapped: Columns,
    headline: str,
    notes: list[str],
) -> Iterator[Row]:
    """Those that cannot be trained on are left out, with a note of how many, why, and where the first is.

    `form` is the table's. A record of a JSON file can have other keys than the first ones, and its own form.
    """

    def form_for(record: Record) -> Form:
        return form_of([column for column, cell in record.items() if cell is not None], mapped) or form

    def questions() -> Iterator[tuple[options.Options, str]]:
        for record in records():
            with suppress(Unusable, RecursionError):
                yield options.options_of(record), text_of(record.get(form_for(record).answer))

    first_place = cache(lambda: options.first_place(name, questions()))
    dropped: Counter[str] = Counter()
    first: dict[str, str] = {}
    number = 0
    for number, record in enumerate(records(), 1):
        try:
            row = conversation_row(*_conversation(record, form_for(record), first_place), headline)
        except (Unusable, RecursionError) as error:
            reason = str(error) if isinstance(error, Unusable) else "values that are nested too deeply"
            dropped[reason] += 1
            first.setdefault(reason, getattr(record, "place", f"record {number}"))
        else:
            yield row
    reasons = "; ".join(
        f"{count} with {why} (first at {first[why]})" for why, count in dropped.most_common(8)
    )
    if dropped and dropped.total() == number:
        raise UserError(f"{name} has no usable conversation: {reasons}.")
    if dropped:
        notes.append(f"{name}: dropped conversations, {reasons}.")


def _conversation(
    record: Record, form: Form, first_place: Callable[[], int | None]
) -> tuple[list[Turn], list[str]]:
    """The turns up to the last answer that is trained, and all the right texts for that answer."""
    refuse_media(record)
    if _is_rejected(record, form):
        raise Unusable("an answer that is marked as rejected")
    choices = options.options_of(record) if form.prompt else {}
    prompt, last = _prompt(record, form, choices), unpacked(record.get(form.answer))
    references: list[str] = []
    if not form.prompt or is_chat(last):
        turns = _joined(prompt, read_turns(last))
        if not form.prompt and turns and turns[-1].role == "user" and record.get(_CHOSEN):
            turns += _answer_turns(record[_CHOSEN])
    else:
        references = _references(last)
        if choices:
            references = [options.as_label(text, choices, first_place()) for text in references]
        turns = [*prompt, Turn("assistant", references[0] if references else "", answer_fields(record))]
    system = Turn("system", text_of(first_filled(record, _SYSTEM)))
    if system not in turns[:1]:
        turns = [system, *turns]
    turns = _checked([turn for turn in turns if turn.content or turn.role != "system"])
    if tools := read_tools(first_filled(record, _TOOLS)):
        turns = [Turn(TOOLS, to_json(tools)), *turns]
    return turns, references or [turns[-1].content]


def _is_rejected(record: Record, form: Form) -> bool:
    """Preference data marks a bad answer with a false label. Beside a `completion`, 0 means false too."""
    marks = ("false", "0", "0.0") if form.answer == "completion" else ("false",)
    columns = (name for name in _VERDICTS if name not in (form.answer, *form.prompt))
    return any(str(record.get(name)).strip().casefold() in marks for name in columns)


def _references(cell: Any) -> list[str]:
    """A list of texts gives several right answers. Any other list or mapping is one answer, in JSON."""
    if isinstance(cell, dict) and isinstance(cell.get("text"), list):  # SQuAD stores its answers so.
        cell = cell["text"]
    if isinstance(cell, list) and all(isinstance(item, dict) and "answer_start" in item for item in cell):
        cell = [item.get("text") for item in cell]
    is_several = isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell)
    return list(dict.fromkeys(filter(None, map(text_of, cell if is_several else [cell]))))


def _answer_turns(cell: Any) -> list[Turn]:
    cell = unpacked(cell)
    return read_turns(cell) if is_chat(cell) else [Turn("assistant", text_of(cell))]


def _joined(prompt: list[Turn], rest: list[Turn]) -> list[Turn]:
    """Preference data often repeats the prompt in `chosen`, which then is the whole conversation."""
    opening = next((turn.role for turn in rest if turn.role != "system"), "")
    if opening != "user":
        return [*prompt, *rest]
    return rest if rest[0].role == "system" else [*(turn for turn in prompt if turn.role == "system"), *rest]


def _checked(turns: list[Turn]) -> list[Turn]:
    """Without the turns after the last trained answer, which nothing would learn from."""
    dialogue = turns[1:] if turns and turns[0].role == "system" else turns
    roles = [turn.role for turn in dialogue]
    in_order = all(later in _MAY_FOLLOW.get(earlier, ()) for earlier, later in pairwise(roles))
    if not in_order or roles[:1] not in ([], ["user"]):
        raise Unusable("roles out of order")
    if not roles or roles[-1] == "user":
        raise Unusable("no answer at the end")
    while turns and not turns[-1].is_trained:
        turns = turns[:-1]
    if not turns:
        raise Unusable("a weight of 0 on every answer")
    for turn in turns:
        if not turn.content and turn.role != "tool" and TOOL_CALLS not in turn.fields:
            raise Unusable("an empty answer" if turn.role == "assistant" else "an empty prompt")
    return turns


def _prompt(record: Record, form: Form, choices: options.Options) -> list[Turn]:
    is_option = {*options.LISTS, *options.option_columns(record).values()} if choices else set()
    cells = [unpacked(record.get(name)) for name in form.prompt if name not in is_option]
    if not cells:
        return []
    if is_chat(cells[0]):
        return read_turns(cells[0])
    pairs = listed(record.get("history") or [])
    if is_chat(pairs):
        earlier = read_turns(pairs)
    elif all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        roles = ("user", "assistant")
        earlier = [
            Turn(role, text_of(cell)) for pair in pairs for role, cell in zip(roles, pair, strict=True)
        ]
    else:
        raise Unusable("a history that is not pairs of prompt and answer")
    question = "\n\n".join(filter(None, map(text_of, cells)))
    return [*earlier, Turn("user", options.with_options(question, choices))]
