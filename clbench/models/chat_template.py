"""Turns a conversation into a model's tokens, and the tokens of an answer back into text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from clbench.data.decoding import trimmed
from clbench.data.turns import END_THINK, REASONING, THINK, TOOL_CALLS, Turn, split_trace
from clbench.models.chat_rendering import (
    ANSWER,
    CALL,
    QUESTION,
    THOUGHT,
    CannotRender,
    Renderer,
    has_own_template,
    opens_trace,
)

_MARK = "\ufdd0"  # Unicode reserves this character for a program's own use.
_TOKENS_OF_A_CUE = 8


class ChatFrame(NamedTuple):
    """The tokens that a template puts around a lone question, and those that end its answer."""

    before: list[int]
    after: list[int]
    ends: list[int]


def own_template(tokenizer: Any) -> "ChatTemplate | None":
    """None unless the tokenizer came with a chat template that can hold a question and its answer."""
    if has_own_template(tokenizer):
        with suppress(CannotRender):
            return ChatTemplate(tokenizer, for_encoder=False)
    return None


def _shared_start(one: Sequence[int], other: Sequence[int]) -> list[int]:
    return [a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]


class ChatTemplate:
    def __init__(self, tokenizer: Any, for_encoder: bool) -> None:
        self._tokenizer, self._for_encoder = tokenizer, for_encoder
        self._renderer = renderer = Renderer(tokenizer, for_encoder)
        self._added = tokenizer.added_tokens_decoder
        special = {number: token.content for number, token in self._added.items() if token.special}
        hidden = sorted({*special.values(), _MARK} - {THINK, END_THINK}, key=len, reverse=True)
        self._quoted = re.compile("|".join(map(re.escape, hidden)))
        self._quotable = [*hidden, END_THINK]

        # Sample answers show what the template writes around an answer, its reasoning and a tool call.
        plain, thought, call = renderer.answer([QUESTION], ANSWER), "", ""
        if ANSWER.content not in plain:
            raise CannotRender("the model's chat template does not write a message that is plain text")
        with suppress(CannotRender):
            thought = renderer.answer([QUESTION], THOUGHT)
        with suppress(CannotRender):
            renderer.check([CALL])
            call = renderer.answer([QUESTION], CALL)
        before, _, after = plain.rpartition(ANSWER.content)
        ends = [token for token in self._encode(after) if self._is_tag(token)]
        self.end_of_turn: int = ends[0] if ends else tokenizer.eos_token_id
        self._ending = after[after.index(self._added[ends[0]].content) :] if ends else after
        """What the template writes from the end of an answer's turn on."""
        self.end_tokens = [self.end_of_turn, *([self._without_ending(call)[1]] if call else [])]
        written = self._encode(before + thought.rpartition(ANSWER.content)[0] + self._without_ending(call)[0])
        self._skipped = special.keys() - {*written} | {tokenizer.unk_token_id}
        """The special tokens that mean nothing in an answer. The others mark reasoning or tool calls."""
        self._before = self._decode(self._encode(before))
        opening, _, rest = self._decode(self._encode(thought)).partition(THOUGHT.fields[REASONING])
        self._around_reasoning = opening.strip(), rest.partition(ANSWER.content)[0].strip()

    def check(self, turns: Sequence[Turn]) -> None:
        self._renderer.check(turns)

    def skips_text(self, answer: Turn) -> bool:
        """Whether the template leaves out what this answer says beside its tool calls, as Llama 3's does."""
        return bool(answer.content) and TOOL_CALLS in answer.fields and self._renderer.skips_text_beside_calls

    def prompt(self, turns: Sequence[Turn], thinking: bool = False) -> list[int]:
        """With the cue for the next answer. `thinking` says whether that answer reasons first."""
        return self._encode(self._renderer.prompt(self._escaped(turns), thinking))

    def answer(self, turns: Sequence[Turn], prompt: list[int], answer: Turn) -> list[int]:
        """The tokens that follow `prompt`, which is that of `turns`, up to the end of the answer's turn."""
        *turns, answer = self._escaped([*turns, answer])
        text, end = self._without_ending(self._renderer.answer(turns, answer))
        # A text's first token often depends on what stands before it.
        cued = "" if self._for_encoder else self._renderer.prompt(turns, answer.has_reasoning)
        both = self._encode(cued + text)
        tokens = both[len(prompt) :] if cued and both[: len(prompt)] == prompt else self._encode(text)
        return [*tokens, end]

    def plain_opening(self) -> list[int]:
        """The tokens with which every answer without reasoning begins, such as the end of an empty trace."""
        prompt = self.prompt([QUESTION])
        one, other = (self.answer([QUESTION], prompt, ANSWER._replace(content=text)) for text in ("A", "7"))
        shared = _shared_start(one, other)
        return shared if any(map(self._is_tag, shared)) or END_THINK in self._decode(shared) else []

    def frame(self) -> ChatFrame:
        one, other = (self.prompt([QUESTION._replace(content=text)]) for text in ("A", "7"))
        after = _shared_start(one[::-1], other[::-1])[::-1]
        return ChatFrame(_shared_start(one, other), after + self.plain_opening(), self.end_tokens)

    def text(self, prompt: Sequence[int], answer: Sequence[int], has_stopped: bool) -> str:
        """What the model wrote after `prompt`. Reasoning stands between think tags, whatever marked it."""
        text = self._decode(answer[:-1] if has_stopped else answer)
        opening, closing = self._around_reasoning
        if closing and END_THINK not in closing and text.lstrip().startswith(opening):
            reasoning, closed, rest = text.lstrip().removeprefix(opening).partition(closing)
            if closed or (opening and not has_stopped):
                return trimmed(f"{THINK}{reasoning}{END_THINK if closed else ''}{rest}")
        cue = self._tokenizer.decode(list(prompt[-_TOKENS_OF_A_CUE:]))
        is_plain = self._before and text.startswith(self._before)
        if opens_trace(cue) and not is_plain and (END_THINK in text or not has_stopped):
            return trimmed(THINK + text)
        return trimmed(text.removeprefix(self._before), keep_indent=True)

    def _without_ending(self, text: str) -> tuple[str, int]:
        """An answer's text before the token that ends it, and that token. A tool call can have its own."""
        if text.endswith(self._ending):
            return text.removesuffix(self._ending), self.end_of_turn
        last = self._encode(text.rstrip())[-1:]
        if last and last[0] in self._added and self._added[last[0]].special:
            return text.rstrip().removesuffix(self._added[last[0]].content), last[0]
        return text, self.end_of_turn

    def _is_tag(self, token: int) -> bool:
        return token in self._added and bool(self._added[token].content.strip())

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token not in self._skipped])

    def _escaped(self, turns: Sequence[Turn]) -> list[Turn]:
        """A special token that a user quotes is only text. It is hidden until the rest is tokenised."""

        def hidden(value: Any) -> Any:
            if isinstance(value, str):
                return self._quoted.sub(
                    lambda found: f"{_MARK}{self._quotable.index(found[0])}{_MARK}", value
                )
            if isinstance(value, dict):
                return {hidden(key): hidden(item) for key, item in value.items()}
            return list(map(hidden, value)) if isinstance(value, list) else value

        def escaped(turn: Turn) -> Turn:
            content = hidden(turn.content)
            if turn.role == "assistant":
                # Templates cut an answer at this tag, even where the answer only mentions it.
                trace, _, rest = split_trace(content)
                content = trace + rest.replace(END_THINK, f"{_MARK}{len(self._quotable) - 1}{_MARK}")
            return turn._replace(content=content, fields=hidden(turn.fields))

        return list(map(escaped, turns))

    def _encode(self, text: str) -> list[int]:
        tokens = []
        for number, piece in enumerate(text.split(_MARK)):
            quoted = bool(number % 2)
            tokens += self._tokenizer.encode(
                self._quotable[int(piece)] if quoted else piece,
                add_special_tokens=False,
                split_special_tokens=quoted,
                verbose=False,
            )
        return tokens
