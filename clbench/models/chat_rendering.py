"""Renders turns as text with a model's chat template, and finds out by samples what the template can hold."""

import hashlib
import json
import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from itertools import product
from typing import Any

from clbench.config.errors import UserError, first_line
from clbench.data.turns import (
    END_THINK,
    REASONING,
    THINK,
    TOOL_CALLS,
    TOOLS,
    Turn,
    split_trace,
    tools_and_messages,
)

_TOOL_LINES = "{% if tools %}Tools: {{ tools | tojson }}{{ '\\n' }}{% endif %}"
_CONTENT = (
    "{{ m.content }}{% for call in m.tool_calls or [] %}"
    "{{ '\\n' if m.content or not loop.first else '' }}{{ call.function | tojson }}{% endfor %}"
)
_PLAIN = (
    "{{ bos_token or '' }}"
    + _TOOL_LINES
    + "{% for m in messages %}{{ m.role | capitalize }}: "
    + _CONTENT
    + "{{ eos_token if m.role == 'assistant' else '' }}{{ '\\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt else '' }}"
)
# An encoder's input ends where the answer begins, so a single prompt needs no cue.
_FOR_AN_ENCODER = _TOOL_LINES + (
    "{% set dialogue = messages | selectattr('role', 'eq', 'assistant') | list %}{% for m in messages %}"
    "{{ '' if loop.first else '\\n' }}{{ m.role | capitalize ~ ': ' if dialogue else '' }}"
    + _CONTENT
    + "{% endfor %}{{ '\\nAssistant:' if dialogue else '' }}"
)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_FIXED_DAY = date(2025, 1, 1)  # Or a run would give other numbers tomorrow.
_TAG_OR_CHARACTER = re.compile(r"<[^<>\s]*>|\[[^\[\]\s]*\]|.", re.DOTALL)
_LEADING_EMPTY_TRACE = re.compile(rf"\A\s*(?:{THINK})?\s*{END_THINK}\s*")
_END_OF_PROMPT = "\ufdd1"  # Unicode reserves this character for a program's own use.

QUESTION, ANSWER = Turn("user", "A question"), Turn("assistant", "An answer")
THOUGHT = ANSWER._replace(fields={REASONING: "A thought"})
_FUNCTION = {"name": "called_function", "arguments": {"city": "An argument"}}
CALL = Turn("assistant", "", {TOOL_CALLS: [{"id": "abcdefghi", "type": "function", "function": _FUNCTION}]})
_REPLY = Turn("tool", "A reply", {"name": "called_function", "tool_call_id": "abcdefghi"})
_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "A city"}}}
_DEFINITION = {"name": "defined_function", "description": "A tool", "parameters": _PARAMETERS}
_TOOLS = Turn(TOOLS, json.dumps([{"type": "function", "function": _DEFINITION}]))


class CannotRender(UserError):
    """The chat template refuses a conversation, or would leave a part of it out."""


class Renderer:
    def __init__(self, tokenizer: Any, for_encoder: bool) -> None:
        """A tokenizer without a template is given the plain one, so that an export has it too."""
        self._tokenizer, self._for_encoder = tokenizer, for_encoder
        if not tokenizer.chat_template:
            tokenizer.chat_template = _framed(_FOR_AN_ENCODER, tokenizer) if for_encoder else _PLAIN
        # A tokenizer can have a template of its own for conversations with tools.
        self._templates = {
            has_tools: _TODAY.sub(
                lambda call: json.dumps(_FIXED_DAY.strftime(call[2])),
                tokenizer.get_chat_template(tools=[_DEFINITION] if has_tools else None),
            )
            for has_tools in (False, True)
        }

    def check(self, turns: Sequence[Turn]) -> None:
        """Refuses a conversation with a part that the template would skip without a word."""
        for turn in turns:
            if TOOL_CALLS in turn.fields and self._call_style is None:
                raise CannotRender("the model's chat template has no place for tool calls")
            if len(turn.fields.get(TOOL_CALLS, ())) > 1 and self._skips_later_calls:
                raise CannotRender("the model's chat template has no place for several tool calls at once")
            if turn.role in (TOOLS, "tool", "system") and turn.role in self._skipped_roles:
                part = {TOOLS: "tools", "tool": "a tool's reply", "system": "a system message"}[turn.role]
                raise CannotRender(f"the model's chat template has no place for {part}")

    def prompt(self, turns: Sequence[Turn], thinking: bool) -> str:
        """The turns, and the cue for an answer. `thinking` says whether that answer reasons first."""
        return self._render(turns, cue=True, thinking=thinking)

    def answer(self, turns: Sequence[Turn], answer: Turn) -> str:
        """What the template writes after `prompt`, when `answer` is the last turn."""
        answer, thinking = self._with_reasoning_in_place(answer), answer.has_reasoning
        if self._for_encoder:
            calls = [call["function"] for call in answer.fields.get(TOOL_CALLS, [])]
            lines = [answer.content, *(json.dumps(call, ensure_ascii=False) for call in calls)]
            return "\n".join(filter(None, lines))
        prompt = self.prompt(turns, thinking)
        text, is_open = self._after_cue(turns, prompt, answer, thinking), opens_trace(prompt)
        trace, reasoning, rest = split_trace(answer.content)
        if trace and (reasoning.strip() not in text or text.count(THINK) + is_open > 1):
            # Some templates remove every trace, even that of the answer that is to be trained.
            text = self._after_cue(turns, prompt, answer._replace(content=rest), thinking)
            trace = trace.lstrip().removeprefix(THINK).lstrip("\n") if is_open else trace
            return trace + _LEADING_EMPTY_TRACE.sub("", text)
        if is_open and END_THINK not in text:
            return f"\n{END_THINK}\n\n{text}"
        return text

    def _after_cue(self, turns: Sequence[Turn], prompt: str, answer: Turn, thinking: bool) -> str:
        whole = self._render([*turns, answer], cue=False, thinking=thinking)
        if whole.startswith(prompt):
            return whole[len(prompt) :]
        # The template writes the earlier turns or the cue differently once an answer follows them.
        marked = [*turns[:-1], turns[-1]._replace(content=f"{turns[-1].content}{_END_OF_PROMPT}")]
        cue, written = (
            _TAG_OR_CHARACTER.findall(text.rpartition(_END_OF_PROMPT)[2])
            for text in (self.prompt(marked, thinking), self._render([*marked, answer], False, thinking))
        )
        shared = 0
        while shared < min(len(cue), len(written)) and cue[shared] == written[shared]:
            shared += 1
        return "".join(written[shared:])

    def _with_reasoning_in_place(self, turn: Turn) -> Turn:
        """In a field of its own if the template reads one, and otherwise as a trace before the answer."""
        if turn.role != "assistant" or not (REASONING in turn.fields or END_THINK in turn.content):
            return turn
        trace, reasoning, rest = split_trace(turn.content)
        if self._reasoning_key and REASONING not in turn.fields and trace:
            return turn._replace(content=rest, fields={**turn.fields, REASONING: reasoning})
        if not self._reasoning_key and REASONING in turn.fields:
            trace = f"{THINK}\n{turn.fields[REASONING]}\n{END_THINK}\n\n"
            return turn.without(REASONING)._replace(content=trace + turn.content)
        return turn

    def _render(self, turns: Sequence[Turn], cue: bool, thinking: bool) -> str:
        tools, messages = tools_and_messages(list(map(self._with_reasoning_in_place, turns)))
        for message in messages:
            if REASONING in message:
                message[self._reasoning_key] = message.pop(REASONING)
            if TOOL_CALLS in message and self._call_style:
                message |= _styled(message, *self._call_style)
            if (TOOL_CALLS in message or message["role"] == "tool") and self._needs_short_ids:
                message |= _with_short_ids(message)
        return self._apply(tools, messages, cue, thinking)

    def _apply(self, tools: list[Any], messages: list[dict[str, Any]], cue: bool, thinking: bool) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                messages,
                tools=tools or None,
                chat_template=self._templates[bool(tools)],
                tokenize=False,
                add_generation_prompt=cue,
                enable_thinking=thinking,
                **({"thinking": True} if thinking else {}),  # DeepSeek's templates call the switch this.
            )
        except Exception as error:  # A template can fail in any way.
            roles = ", ".join(message["role"] for message in messages[:3])
            raise CannotRender(
                f"the model's chat template refuses turns that open with {roles}: {first_line(error)}"
            ) from error

    def _writes(self, text: str, tools: list[Any], messages: list[dict[str, Any]]) -> bool:
        try:
            return text in self._apply(tools, messages, cue=False, thinking=True)
        except CannotRender:
            return False

    @cached_property
    def _reasoning_key(self) -> str:
        """The key of a message from which the template takes the reasoning, if it does."""
        thought = THOUGHT.fields[REASONING]
        for key in (REASONING, "reasoning", "thinking"):
            if self._writes(thought, [], [QUESTION.message(), ANSWER.message() | {key: thought}]):
                return key
        return ""

    @cached_property
    def _call_style(self) -> tuple[str | None, bool] | None:
        """The first way to give a tool call that the template accepts and writes. See `_styled`."""
        tools, (question, call) = tools_and_messages([_TOOLS, QUESTION, CALL])
        for style in product(("", None), (False, True)):
            if self._writes("An argument", tools, [question, call | _styled(call, *style)]):
                return style
        return None

    def _writes_call(self, text: str, turn: Turn) -> bool:
        tools, (question, call) = tools_and_messages([_TOOLS, QUESTION, turn])
        return self._writes(text, tools, [question, call | _styled(call, *(self._call_style or ("", False)))])

    @cached_property
    def skips_text_beside_calls(self) -> bool:
        return not self._writes_call(ANSWER.content, CALL._replace(content=ANSWER.content))

    @cached_property
    def _skips_later_calls(self) -> bool:
        (call,) = CALL.fields[TOOL_CALLS]
        second = call | {"function": _FUNCTION | {"name": "second_function"}}
        return not self._writes_call("second_function", CALL._replace(fields={TOOL_CALLS: [call, second]}))

    @cached_property
    def _needs_short_ids(self) -> bool:
        """Mistral's templates take only ids of nine letters or digits."""
        (call,) = CALL.fields[TOOL_CALLS]
        return not self._writes_call("An argument", CALL._replace(fields={TOOL_CALLS: [call | {"id": "1"}]}))

    @cached_property
    def _skipped_roles(self) -> set[str]:
        samples = {
            TOOLS: ("defined_function", [_TOOLS, QUESTION]),
            "tool": (_REPLY.content, [_TOOLS, QUESTION, CALL if self._call_style else ANSWER, _REPLY]),
            "system": ("A rule", [Turn("system", "A rule"), QUESTION]),
        }
        skipped = set()
        for role, (text, turns) in samples.items():
            try:
                if text not in self.prompt(turns, thinking=False):
                    skipped.add(role)
            except CannotRender:
                continue  # The template gives its own reason when it meets a real conversation.
        return skipped


def has_own_template(tokenizer: Any) -> bool:
    return bool(tokenizer.chat_template) and tokenizer.chat_template != _PLAIN


def opens_trace(prompt: str) -> bool:
    """Whether the cue has begun the answer's reasoning, as DeepSeek-R1's always does."""
    return prompt.rstrip().endswith(THINK)


def _styled(message: dict[str, Any], no_content: str | None, arguments_as_text: bool) -> dict[str, Any]:
    """Templates disagree on how a call without content is given, and on whether its arguments are text."""
    calls = []
    for call in message[TOOL_CALLS]:
        arguments = call["function"]["arguments"]
        if arguments_as_text:
            arguments = json.dumps(arguments, ensure_ascii=False)
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return {"content": message["content"] or no_content, TOOL_CALLS: calls}


def _with_short_ids(message: dict[str, Any]) -> dict[str, Any]:
    def short(given: str) -> str:
        return given if len(given) == 9 else hashlib.sha256(given.encode()).hexdigest()[:9]

    if TOOL_CALLS in message:
        return {TOOL_CALLS: [call | {"id": short(call.get("id", ""))} for call in message[TOOL_CALLS]]}
    return {"tool_call_id": short(message.get("tool_call_id", ""))}


def _framed(template: str, tokenizer: Any) -> str:
    """With the special tokens that the tokenizer puts around any text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    tokens, special = encoded.tokens(), encoded["special_tokens_mask"]
    before, after = tokens[: special.index(0)], tokens[len(special) - special[::-1].index(0) :]
    start, end = ("{{ " + json.dumps("".join(part)) + " }}" for part in (before, after))
    return start + template + end
