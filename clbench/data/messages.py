"""Reads messages, tool calls and tool definitions, in the spellings of the common chat formats."""

import ast
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from clbench.data.formats import with_numbers
from clbench.data.rows import clean_text
from clbench.data.turns import REASONING, TOOL_CALLS, Turn, to_json

MAX_TURNS = 1000
MEDIA = ("image", "images", "audio", "audios", "video", "videos")
REASONING_KEYS = (REASONING, "reasoning", "thinking")
CALL_KEYS = (TOOL_CALLS, "function_call")
_WEIGHT_KEYS = ("weight", "loss_weight", "train", "training", "loss", "step_loss_mask")
_CALL_ROLES = ("function_call", "tool_call")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "ai", *_CALL_ROLES), "assistant"
    ),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "tool_response"), "tool"),
}
_CONTENT_KEYS = ("content", "value", "text")
_SWITCHES = ("on", "off", "true", "false", "yes", "no", "none", "low", "medium", "high", "0", "1")
_OPENS_LIKE_RECORDS = re.compile(r"\s*\[\s*\{")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ")
_ITEM_AND_GAP = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\d}])(\s++(?=['"{\d-]))?""")


class Unusable(Exception):
    """Why a conversation is left out. The text completes "conversations with ..."."""


def is_chat(cell: Any) -> bool:
    """Whether a cell is a list of messages, and not other JSON that has a key called `role` or `from`."""
    first = cell[0] if isinstance(cell, list) and cell else None
    if not isinstance(first, dict) or _role(first) not in _ROLES:
        return False
    return not {*_CONTENT_KEYS, *CALL_KEYS}.isdisjoint(map(str.casefold, first))


def unpacked(cell: Any) -> Any:
    """The messages that a cell holds or spells out, as a list. Any other cell stays as it is."""
    value = parsed(cell) if isinstance(cell, str) and _OPENS_LIKE_RECORDS.match(cell) else cell
    messages = [value] if isinstance(value, dict) else value
    return messages if is_chat(messages) else cell


def parsed(cell: Any) -> Any:
    """A table's cell can hold a list only as text: JSON, or Python's spelling if pandas wrote it."""
    if isinstance(cell, str):
        with suppress(ValueError, RecursionError):
            return json.loads(cell, strict=False)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join two strings that have none between them.
            listing = _ITEM_AND_GAP.sub(lambda found: f"{found[1]}," if found[2] else found[1], cell.strip())
            return json.loads(json.dumps(ast.literal_eval(listing)))
    return cell


def listed(cell: Any) -> list[Any]:
    cell = parsed(cell)
    if not isinstance(cell, list):
        raise Unusable("turns that are not a JSON list")
    if len(cell) > MAX_TURNS:
        raise Unusable(f"over {MAX_TURNS:,} turns")
    return cell


def read_turns(cell: Any) -> list[Turn]:
    if isinstance(cell, str) and _SPEAKER.match(cell):  # A transcript, as in Anthropic's preference data.
        pieces = _SPEAKER.split(cell)[1:]
        cell = [{"role": role, "content": text} for role, text in zip(pieces[::2], pieces[1::2], strict=True)]
    turns: list[Turn] = []
    for turn in (turn for message in listed(cell) for turn in _turns_of_message(message)):
        last = turns[-1] if turns else None
        # Some formats give each call a message of its own, where chat templates expect one turn.
        if last and last.role == turn.role == "assistant" and TOOL_CALLS in turn.fields and not turn.content:
            calls = [*last.fields.get(TOOL_CALLS, []), *turn.fields[TOOL_CALLS]]
            fields = {**turn.fields, **last.fields, TOOL_CALLS: calls}
            turns[-1] = last._replace(fields=fields, weight=min(last.weight, turn.weight))
        else:
            turns.append(turn)
    return turns


def _turns_of_message(message: Any) -> Iterator[Turn]:
    if not isinstance(message, dict) or not _role(message):
        raise Unusable("a turn that names no role")
    fields, named_role = _fields(message), _role(message)
    refuse_media(fields)
    if named_role not in _ROLES:
        raise Unusable("a role other than system, user, assistant or tool")
    if fields.get("function_calls"):
        raise Unusable("tool calls in another key than `tool_calls`")
    role, content = _ROLES[named_role], next((fields[key] for key in _CONTENT_KEYS if key in fields), None)
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    if fields.get("train_detail") or (role == "assistant" and len(set(map(_weight, parts))) > 1):
        raise Unusable("a loss mask on a part of an answer")
    if named_role in _CALL_ROLES:
        fields, content = fields | {TOOL_CALLS: content}, ""
    if isinstance(content, list) and (role != "tool" or all(map(_is_text_part, content))):
        parts = [part if isinstance(part, dict) else {"text": part} for part in content]
        by_type: dict[str, list[Any]] = {"text": [], "thinking": [], "tool_use": [], "tool_result": []}
        for part in parts:
            kind = "text" if _is_text_part(part) else str(part.get("type"))
            if kind in ("reasoning", "reasoning_text"):
                kind = "thinking"
            if kind not in by_type:
                raise Unusable("images or other media")
            by_type[kind].append(part)
        for part in by_type["tool_result"]:
            reply = {"role": "tool", "content": part.get("content"), "tool_call_id": part.get("tool_use_id")}
            yield from _turns_of_message(reply)
        if by_type["tool_result"] and not by_type["text"]:
            return
        content = "\n".join(text_of(part.get("text")) for part in by_type["text"])
        thinking = "\n".join(
            plain_text(part.get("thinking", part.get("text"))) for part in by_type["thinking"]
        )
        fields = {REASONING: thinking, TOOL_CALLS: by_type["tool_use"]} | fields
    kept = {key: text_of(fields[key]) for key in ("name", "tool_call_id") if fields.get(key)}
    if role == "assistant":
        yield Turn(role, text_of(content), kept | answer_fields(fields), _weight(fields))
    else:
        yield Turn(role, text_of(content), kept)


def _is_text_part(part: Any) -> bool:
    kinds = ("text", "input_text", "output_text")
    return isinstance(part, dict) and "text" in part and part.get("type", "text") in kinds


def plain_text(cell: Any) -> str:
    """A text, which some formats give as a list of parts."""
    if isinstance(cell, list) and all(map(_is_text_part, cell)):
        return "\n".join(text_of(part["text"]) for part in cell)
    return text_of(cell)


def answer_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The reasoning and the tool calls that stand beside an answer, in a message or in a table's row."""
    found: dict[str, Any] = {}
    given = {key: plain_text(fields.get(key)) for key in REASONING_KEYS}
    # A key called `reasoning` or `thinking` may only say whether the model was told to reason.
    texts = (text for key, text in given.items() if key == REASONING or text.casefold() not in _SWITCHES)
    if reasoning := next(filter(None, texts), ""):
        found[REASONING] = reasoning
    if calls := [_call(call) for call in _objects(first_filled(fields, CALL_KEYS), "a tool call")]:
        found[TOOL_CALLS] = calls
    return found


def _call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function", call)
    if not isinstance(function, dict) or not function.get("name"):
        raise Unusable("a tool call that names no function")
    # OpenAI stores the arguments as text, which a chat template would quote a second time.
    arguments = parsed(first_filled(function, ("arguments", "parameters", "input", "args")) or {})
    if not isinstance(arguments, dict):
        raise Unusable("a tool call whose arguments are not a JSON object")
    identifier = {"id": str(call["id"])} if call.get("id") else {}
    return identifier | {"type": "function", "function": {"name": function["name"], "arguments": arguments}}


def read_tools(cell: Any) -> list[dict[str, Any]]:
    """Each definition in the form that chat templates read, which wraps it as a `function`."""
    tools = []
    for tool in _objects(cell, "a tool"):
        if "function" not in tool and "name" in tool:
            names = {"input_schema": "parameters"}
            function = {names.get(key, key): value for key, value in tool.items() if key != "type"}
            tool = {"type": "function", "function": function}
        tools.append(tool)
    return tools


def _objects(cell: Any, what: str) -> list[dict[str, Any]]:
    value = parsed(with_numbers(cell)) or []
    objects = [parsed(item) for item in value] if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in objects):
        raise Unusable(f"{what} that is not a JSON object")
    return objects


def _weight(fields: Mapping[str, Any]) -> float:
    if str(fields.get("masked")).casefold() == "true":
        return 0.0
    given = str(next((fields[key] for key in _WEIGHT_KEYS if key in fields), 1)).strip().casefold()
    with suppress(ValueError):
        if 0 <= (weight := float({"true": "1", "false": "0"}.get(given, given))) < math.inf:
            return weight
    raise Unusable("a weight that is not a number from 0 up")


def first_filled(fields: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next(filter(None, map(fields.get, keys)), None)


def _fields(message: dict[str, Any]) -> dict[str, Any]:
    return {key.casefold(): value for key, value in message.items() if value is not None}


def _role(message: dict[str, Any]) -> str:
    fields = _fields(message)
    return str(fields.get("role", fields.get("from", ""))).strip().casefold()


def refuse_media(fields: Mapping[str, Any]) -> None:
    if any(fields.get(name) and fields[name] != "[]" for name in MEDIA):
        raise Unusable("images or other media")


def text_of(cell: Any) -> str:
    """A list or a mapping is written as JSON, which is how a model would read or give it."""
    if isinstance(cell, list | dict):
        cell = to_json(with_numbers(cell))
    try:
        return clean_text(cell, keep_indent=True)
    except ValueError as error:
        raise Unusable(f"a cell that {error}") from error
