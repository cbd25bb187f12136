"""Turns a conversation into a model's tokens, by its own chat template or by a plain one."""

import json
import re
from collections.abc import Sequence
from datetime import date
from typing import Any

from clbench.data.conversations import Turn
from clbench.protocol.errors import UserError, first_line

_PLAIN = (
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{{ eos_token if m.role == 'assistant' else '' }}{{ '\\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt else '' }}"
)
# An encoder's input ends where the answer begins, so a single prompt needs no cue.
_FOR_AN_ENCODER = (
    "{% set dialogue = messages | selectattr('role', 'eq', 'assistant') | list %}{% for m in messages %}"
    "{{ '' if loop.first else '\\n' }}{{ m.role | capitalize ~ ': ' if dialogue else '' }}{{ m.content }}"
    "{% endfor %}{{ '\\nAssistant:' if dialogue else '' }}"
)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_FIXED_DAY = date(2025, 1, 1)  # Or a run would give other numbers tomorrow.
_SAMPLE = [Turn("user", "A question"), Turn("assistant", "An answer")]
_MARK = "\0"  # No row holds this character.


class ChatTemplate:
    def __init__(self, tokenizer: Any, for_encoder: bool) -> None:
        """A tokenizer without a template is given the plain one, so that an export has it too."""
        self._tokenizer, self._for_encoder = tokenizer, for_encoder
        if not tokenizer.chat_template:
            tokenizer.chat_template = _framed(_FOR_AN_ENCODER, tokenizer) if for_encoder else _PLAIN
        self._template = _TODAY.sub(
            lambda call: json.dumps(_FIXED_DAY.strftime(call[2])), tokenizer.get_chat_template()
        )
        added = tokenizer.added_tokens_decoder
        self._special = [token.content for token in added.values() if token.special]
        self._quoted = re.compile("|".join(map(re.escape, sorted(self._special, key=len, reverse=True))))
        self.end_of_turn: int = tokenizer.eos_token_id
        self._before = self._after = ""
        """What the template writes between cue and answer, and between answer and end of turn."""
        if not for_encoder:
            prompt, whole = self._render(_SAMPLE[:1], cue=True), self._render(_SAMPLE, cue=False)
            before, _, after = whole.rpartition(_SAMPLE[1].content)
            self._before = before.removeprefix(prompt) if before.startswith(prompt) else ""
            for end in (token for token in self._encode(after) if token in added):
                if added[end].content.strip():
                    self.end_of_turn, self._after = end, after.partition(added[end].content)[0]
                    break

    def prompt(self, turns: Sequence[Turn]) -> list[int]:
        """With the cue for the next answer."""
        return self._encode(self._render(turns, cue=True))

    def answer(self, turns: Sequence[Turn], prompt: list[int], text: str) -> list[int]:
        """The tokens that follow `prompt`, which is that of `turns`, up to the end of the turn."""
        text = self._before + self._escaped(text) + self._after
        # A text's first token often depends on what stands before it.
        both = [] if self._for_encoder else self._encode(self._render(turns, cue=True) + text)
        tokens = both[len(prompt) :] if both[: len(prompt)] == prompt else self._encode(text)
        return [*tokens, self.end_of_turn]

    def text(self, answer: Sequence[int]) -> str:
        body = answer[:-1] if answer[-1] == self.end_of_turn else answer
        return self._decode(body).removeprefix(self._decode(self._encode(self._before))).strip()

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), skip_special_tokens=True)

    def _render(self, turns: Sequence[Turn], cue: bool) -> str:
        messages = [{"role": role, "content": self._escaped(content)} for role, content in turns]
        try:
            return self._tokenizer.apply_chat_template(
                messages,
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=cue,
                enable_thinking=False,  # Or some models reason until no token is left for the answer.
            )
        except Exception as error:  # A template can fail in any way.
            roles = ", ".join(turn.role for turn in turns[:4])
            raise UserError(
                f"The model's chat template refuses turns that open with {roles}: {first_line(error)}"
            ) from error

    def _escaped(self, text: str) -> str:
        """A special token that a user quotes is only text. It is hidden until the rest is tokenised."""
        return self._quoted.sub(lambda found: f"{_MARK}{self._special.index(found[0])}{_MARK}", text)

    def _encode(self, text: str) -> list[int]:
        tokens = []
        for number, piece in enumerate(text.split(_MARK)):
            quoted = bool(number % 2)
            tokens += self._tokenizer.encode(
                self._special[int(piece)] if quoted else piece,
                add_special_tokens=False,
                split_special_tokens=quoted,
                verbose=False,
            )
        return tokens


def _framed(template: str, tokenizer: Any) -> str:
    """With the special tokens that the tokenizer puts around any text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    tokens, special = encoded.tokens(), encoded["special_tokens_mask"]
    before, after = tokens[: special.index(0)], tokens[len(special) - special[::-1].index(0) :]
    start, end = ("{{ " + json.dumps("".join(part)) + " }}" for part in (before, after))
    return start + template + end
