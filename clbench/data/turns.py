"""A conversation, and how a row holds it."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clbench.data.rows import Row

THINK, END_THINK = "<think>", "</think>"
REASONING, TOOL_CALLS = "reasoning_content", "tool_calls"
TOOLS = "tools"
"""The role of a first turn whose content defines the conversation's tools, as JSON."""

_TRACE = re.compile(rf"\s*+({THINK})?(.*?){END_THINK}\n*", re.DOTALL)


class Turn(NamedTuple):
    role: str
    content: str
    fields: Mapping[str, Any] = {}
    """The message's other keys, under the names that chat templates read: `tool_calls`, for example."""
    weight: float = 1.0
    """How much an answer counts in the loss. With 0 it is only read."""

    def message(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content, **self.fields}

    def without(self, field: str) -> "Turn":
        return self._replace(fields={key: value for key, value in self.fields.items() if key != field})

    @property
    def is_trained(self) -> bool:
        return self.role == "assistant" and self.weight > 0

    @property
    def has_reasoning(self) -> bool:
        return bool(self.fields.get(REASONING) or split_trace(self.content)[1].strip())


def split_trace(text: str) -> tuple[str, str, str]:
    """The reasoning trace that opens `text` as it is written, the reasoning within it, and the rest."""
    if END_THINK not in text or not (found := _TRACE.match(text)) or THINK in found[2]:
        return "", "", text
    # A template may write the opening tag itself. The closing one then stands at the edge of a line,
    # which tells it from a tag that the answer only mentions.
    if found[1] or found[0].endswith("\n") or found[2].endswith("\n"):
        return found[0], found[2].strip("\n"), text[found.end() :]
    return "", "", text


def conversation_row(turns: Sequence[Turn], references: Sequence[str], headline: str) -> Row:
    """`turns` ends in the answer, whose content is the first of `references`."""
    details: dict[str, Any] = {}
    if turns[-1].fields:
        details["fields"] = turns[-1].fields
    if any(turn.weight != 1 for turn in turns):
        details["weights"] = [turn.weight for turn in turns]
    return Row(
        to_json([_stored(turn) for turn in turns[:-1]]),
        answer=to_json(references),
        headline=headline,
        details=to_json(details) if details else "",
    )


def turns_of(row: Row) -> list[Turn]:
    """The whole conversation, up to and including the answer that is scored."""
    details = json.loads(row.details or "{}")
    turns = [Turn(*turn) for turn in json.loads(row.text)]
    turns.append(Turn("assistant", answers_of(row)[0], details.get("fields", {})))
    weights = details.get("weights", [1.0] * len(turns))
    return [turn._replace(weight=weight) for turn, weight in zip(turns, weights, strict=True)]


def answers_of(row: Row) -> list[str]:
    return json.loads(row.answer)


def tools_and_messages(turns: Sequence[Turn]) -> tuple[list[Any], list[dict[str, Any]]]:
    """The turns as `apply_chat_template` takes them."""
    tools = json.loads(turns[0].content) if turns[0].role == TOOLS else []
    return tools, [turn.message() for turn in turns if turn.role != TOOLS]


def answer_keys(row: Row) -> list[int]:
    """For each answer that the row trains, a key of the conversation up to and including that answer."""
    turns = turns_of(row)
    return [key for turn, key in zip(turns, _prefix_keys(turns), strict=True) if turn.is_trained]


def without_answers(row: Row, is_scored: Callable[[int], bool]) -> Row:
    """The row with no weight on each earlier answer whose prompt has the key of a scored row."""
    turns = turns_of(row)
    masked = list(turns)
    for index, key in enumerate(_prefix_keys(turns[:-2]), 1):
        if turns[index].is_trained and is_scored(key):
            masked[index] = turns[index]._replace(weight=0.0)
    return row if masked == turns else conversation_row(masked, answers_of(row), row.headline)


def _prefix_keys(turns: Sequence[Turn]) -> Iterator[int]:
    """`Row.key` of a row whose prompt is the first turn, the first two turns, and so on, in linear time."""
    content, separator = hashlib.sha256(), "["
    for turn in turns:
        content.update((separator + " ".join(to_json(_stored(turn)).casefold().split())).encode())
        separator = ", "
        closed = content.copy()
        closed.update(b"]\0")
        yield int.from_bytes(closed.digest()[:8])


def _stored(turn: Turn) -> list[Any]:
    return [turn.role, turn.content, turn.fields] if turn.fields else [turn.role, turn.content]


def to_json(value: Any) -> str:
    # JSON can hold half an emoji (a lone surrogate), which no tokenizer accepts.
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="ignore").decode()
