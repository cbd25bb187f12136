"""Conversations, in whichever of the usual forms they are stored, as rows."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import cycle
from typing import Any, NamedTuple

from clbench.data.formats import Record
from clbench.data.rows import Row, clean_text
from clbench.data.spec import Columns
from clbench.protocol.errors import UserError

MAX_TURNS = 1000
_WHOLE = ("messages", "conversations", "conversation")
_ANSWERS = ("output", "completion", "response", "answer", "answers")
_REQUESTS = ("instruction", "prompt", "question")
_MATERIAL = ("context", "input")
_TOOLS = ("tools", "functions", "tool_calls", "function_call")
_MEDIA = ("image", "images", "audio", "audios", "video", "videos")
_SYSTEM = ("system", "system_prompt")
_MAYBE_ASKED = (*_REQUESTS, "passage", "choices", "options")
COLUMNS = frozenset((*_WHOLE, *_ANSWERS, *_MAYBE_ASKED, *_MATERIAL, *_TOOLS, *_MEDIA, *_SYSTEM, "history"))
_OPENS_LIKE_RECORDS = re.compile(r"\s*\[\s*\{")

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot"), "assistant"),
}
_TOOL_ROLES = ("tool", "function", "function_call", "observation")


class Turn(NamedTuple):
    role: str
    content: str


class Form(NamedTuple):
    """Which columns hold a table's conversations."""

    prompt: tuple[str, ...]
    """Joined by a blank line. With none, `answer` holds all the turns."""
    answer: str


class _Unusable(Exception):
    """Completes "conversations with ..."."""


def answer_columns(mapped: Columns) -> list[str]:
    """Those of which a table needs one, in the order in which they are looked for."""
    return mapped.messages or mapped.answer or [*_WHOLE, *_ANSWERS]


def form_of(columns: Collection[str], mapped: Columns) -> Form | None:
    answer = next((name for name in answer_columns(mapped) if name in columns), None)
    if answer is None or not set(mapped.prompt) <= set(columns):
        return None
    if mapped.messages or (answer in _WHOLE and not mapped.answer):
        return Form((), answer)
    request, material = ([name for name in names if name in columns] for names in (_REQUESTS, _MATERIAL))
    # A `prompt` beside either of the others is usually made from it, and may hold the answer too.
    asked = [name for name in request if name != "prompt"] if "instruction" in request else request[:1]
    prompt = mapped.prompt or [*asked, *material]
    return Form(tuple(prompt), answer) if prompt else None


def left_out_of_prompt(columns: Collection[str], form: Form, mapped: Columns) -> list[str]:
    """Columns without which a question may have no answer, such as its `choices`."""
    if mapped.prompt or not form.prompt:
        return []
    return [name for name in _MAYBE_ASKED if name in columns and name not in (*form.prompt, form.answer)]


def conversation_rows(
    name: str, records: Iterable[Record], form: Form, headline: str, notes: list[str]
) -> Iterator[Row]:
    """Those that cannot be trained on are left out, with a note of how many, why, and where the first is."""
    dropped: Counter[str] = Counter()
    first: dict[str, str] = {}
    number = 0
    for number, record in enumerate(records, 1):
        try:
            prompt, answers = _conversation(record, form)
        except _Unusable as reason:
            dropped[str(reason)] += 1
            first.setdefault(str(reason), getattr(record, "place", f"record {number}"))
        else:
            yield Row(_json(prompt), answer=_json(answers), headline=headline)
    reasons = "; ".join(
        f"{count} with {why} (first at {first[why]})" for why, count in dropped.most_common(8)
    )
    if dropped and dropped.total() == number:
        raise UserError(f"{name} has no usable conversation: {reasons}.")
    if dropped:
        notes.append(f"{name}: dropped conversations, {reasons}.")


def turns_of(row: Row) -> list[Turn]:
    """All that comes before its last answer."""
    return [Turn(*turn) for turn in json.loads(row.text)]


def answers_of(row: Row) -> list[str]:
    return json.loads(row.answer)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _conversation(record: Record, form: Form) -> tuple[list[Turn], list[str]]:
    _refuse_tools_and_media(record)
    last = _unpacked(record.get(form.answer))
    if not form.prompt or _holds_turns(last):
        turns, answers = [*_prompt(record, form), *_turns(last)], []
    else:
        listed = last.get("text") if isinstance(last, dict) else last  # As SQuAD has them.
        answers = [
            text for cell in (listed if isinstance(listed, list) else [listed]) if (text := _text(cell))
        ]
        turns = [*_prompt(record, form), Turn("assistant", answers[0] if answers else "")]
    system = Turn("system", _text(next(filter(None, map(record.get, _SYSTEM)), None)))
    turns = turns if system in turns[:1] else [system, *turns]
    turns = [turn for turn in turns if turn != ("system", "")]
    dialogue = turns[1:] if turns and turns[0].role == "system" else turns
    if any(turn.role != role for turn, role in zip(dialogue, cycle(("user", "assistant")), strict=False)):
        raise _Unusable("roles out of order")
    if not dialogue or dialogue[-1].role != "assistant":
        raise _Unusable("no answer at the end")
    for turn in dialogue:
        if not turn.content:
            raise _Unusable("an empty answer" if turn.role == "assistant" else "an empty prompt")
    return turns[:-1], list(dict.fromkeys(answers)) or [turns[-1].content]


def _prompt(record: Record, form: Form) -> list[Turn]:
    cells = [_unpacked(record.get(name)) for name in form.prompt]
    if not cells or _holds_turns(cells[0]):
        return _turns(cells[0]) if cells else []
    pairs = _listed(record.get("history") or [])
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise _Unusable("a history that is not pairs of prompt and answer")
    earlier = [
        Turn(role, _text(cell))
        for pair in pairs
        for role, cell in zip(("user", "assistant"), pair, strict=True)
    ]
    return [*earlier, Turn("user", "\n\n".join(filter(None, map(_text, cells))))]


def _holds_turns(cell: Any) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, dict) and not {"role", "from"}.isdisjoint(map(str.casefold, first))


def _unpacked(cell: Any) -> Any:
    """The turns that a text spells out. Any other text stays as it is, since an answer may be JSON."""
    is_candidate = isinstance(cell, str) and _OPENS_LIKE_RECORDS.match(cell)
    parsed: Any = _parsed(cell) if is_candidate else None
    is_turns = _holds_turns(parsed) and not {"content", "value"}.isdisjoint(map(str.casefold, parsed[0]))
    return parsed if is_turns and _role(parsed[0]) in _ROLES else cell


def _parsed(cell: str) -> Any:
    """A table's cell can hold a list only as text: JSON, or Python's spelling if pandas wrote it."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell, strict=False)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(cell.strip())))
    return cell


def _listed(cell: Any) -> list[Any]:
    cell = _parsed(cell) if isinstance(cell, str) else cell
    if not isinstance(cell, list):
        raise _Unusable("turns that are not a JSON list")
    if len(cell) > MAX_TURNS:
        raise _Unusable(f"over {MAX_TURNS:,} turns")
    return cell


def _turns(cell: Any) -> list[Turn]:
    return [_turn(message) for message in _listed(cell)]


def _turn(message: Any) -> Turn:
    if not _holds_turns([message]):
        raise _Unusable("a turn that names no role")
    fields, role = _fields(message), _role(message)
    _refuse_tools_and_media(fields | {"tools": role in _TOOL_ROLES})
    if role not in _ROLES:
        raise _Unusable(f"the unknown role {role[:20]!r}")
    content = fields.get("content", fields.get("value"))
    if isinstance(content, list):
        parts = [part if isinstance(part, dict) else {"text": part} for part in content]
        for other in (str(part["type"]) for part in parts if part.get("type", "text") != "text"):
            raise _Unusable("tool calls" if "tool" in other else "images or other media")
        content = "\n".join(_text(part.get("text")) for part in parts)
    return Turn(_ROLES[role], _text(content))


def _fields(message: dict[str, Any]) -> dict[str, Any]:
    return {key.casefold(): value for key, value in message.items() if value is not None}


def _role(message: dict[str, Any]) -> str:
    fields = _fields(message)
    return str(fields.get("role", fields.get("from", ""))).strip().casefold()


def _refuse_tools_and_media(fields: Record) -> None:
    for names, reason in ((_TOOLS, "tool calls"), (_MEDIA, "images or other media")):
        if any(fields.get(name) and fields[name] != "[]" for name in names):
            raise _Unusable(reason)


def _text(cell: Any) -> str:
    try:
        return clean_text(cell)
    except ValueError as error:
        raise _Unusable(f"a cell that {error}") from error
