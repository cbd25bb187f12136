"""Makes examples of conversations. A prompt that is too long is cut; an answer and its cue never are."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from clbench.config.errors import UserError
from clbench.config.settings import RunSettings
from clbench.data.examples import Example
from clbench.data.rows import Row
from clbench.data.turns import REASONING, TOOLS, Turn, answers_of, turns_of
from clbench.models.chat import ChatModel, EncoderDecoder
from clbench.models.chat_rendering import QUESTION, CannotRender

MAX_ANSWER_TOKENS = 16_384
"""A larger `max_length` or `max_new_tokens` raises this limit."""
_LEAST_NEW_TOKENS = 64
_GENEROUS_CHARACTERS_PER_TOKEN = 32


class _DoesNotFit(Exception):
    """Why an answer is left out."""


def new_tokens(model: ChatModel, settings: RunSettings, reference_tokens: int) -> int:
    """The most tokens that the model may write, for a reference of that length.

    With `auto` it is a power of two, so that rows of similar length can share a batch.
    """
    if settings.max_new_tokens != "auto":
        return settings.max_new_tokens
    most = _LEAST_NEW_TOKENS
    while most < 1.5 * reference_tokens:
        most *= 2
    return min(most, max(model.max_positions // 2, reference_tokens))


class ExampleMaker:
    def __init__(self, model: ChatModel, settings: RunSettings, task: int, name: str) -> None:
        self._model, self._template, self._settings = model, model.template, settings
        self._task, self._name = task, name
        self._tool_tokens = lru_cache(maxsize=64)(self._count_tool_tokens)
        self.counts: Counter[str] = Counter()
        """How often each thing happened that the user should know of."""

    def for_training(self, row: Row, number: int) -> Iterator[Example]:
        """One example for as many answers as can follow each other in a sequence."""
        example = None
        before: list[Turn] = []
        for turn in turns_of(row):
            if turn.is_trained:
                found, before = self._example(before, turn, number, is_scored=False)
                if found and turn.weight != 1:
                    found = found.weighted([turn.weight] * len(found.tokens))
                if found and example and (longer := self._continued(example, found)):
                    example = longer
                elif found:
                    if example:
                        yield example
                    example = found
            before.append(turn)
        if example:
            yield example

    def for_scoring(self, row: Row, number: int) -> Iterator[Example]:
        """Its last answer, after all the turns before it as they were written."""
        *before, answer = turns_of(row)
        for other in answers_of(row)[1:]:
            self._check_length(other, len(self._model.tokenizer.tokenize(other, verbose=False)))
        if example := self._example(before, answer, number, is_scored=True)[0]:
            most = new_tokens(self._model, self._settings, len(example.tokens))
            if len(example.tokens) > most + 1:
                self.counts[f"scored answers are longer than max_new_tokens ({most})"] += 1
            yield example

    def _continued(self, example: Example, later: Example) -> Example | None:
        """None for an encoder-decoder, a cut prompt, or a template that rewrites earlier answers."""
        so_far = (*example.context, *example.tokens)
        if isinstance(self._model, EncoderDecoder) or later.context[: len(so_far)] != so_far:
            return None
        between = later.context[len(so_far) :]
        weights = (
            *(example.weights or [1.0] * len(example.tokens)),
            *[0.0] * len(between),
            *(later.weights or [1.0] * len(later.tokens)),
        )
        return replace(example, tokens=(*example.tokens, *between, *later.tokens), weights=weights)

    def _example(
        self, turns: list[Turn], answer: Turn, number: int, is_scored: bool
    ) -> tuple[Example | None, list[Turn]]:
        """Also the turns that were kept, since those that had to go would not fit a later prompt either."""
        try:
            self._template.check([*turns, answer])
            fitted, prompt, tokens = self._tokens(turns, answer, is_scored)
        except (CannotRender, _DoesNotFit) as reason:
            self.counts[f"answers were left out, because {reason}"] += 1
            return None, turns
        if fitted != turns:
            self.counts["prompts were cut to fit"] += 1
        if self._template.skips_text(answer):
            self.counts["answers lose the text beside their tool calls, which the chat template skips"] += 1
        while len(turns) > len(fitted):
            turns = _without_oldest(turns) or fitted
        if self._model.tokenizer.unk_token_id in tokens[:-1]:
            self.counts["answers have characters that the model cannot write"] += 1
        return Example(tuple(tokens), self._task, context=tuple(prompt), document=number), turns

    def _tokens(
        self, turns: list[Turn], answer: Turn, is_scored: bool
    ) -> tuple[list[Turn], list[int], list[int]]:
        """The turns as they are cut to leave room for the answer, their tokens, and the answer's tokens."""
        positions, thinking = self._model.max_positions, answer.has_reasoning
        too_long = _DoesNotFit(f"they are too long for the model's {positions:,} positions")
        # A huge answer is turned away by its characters, without the cost of tokenising it.
        if (at_least := _size([answer]) // _GENEROUS_CHARACTERS_PER_TOKEN) > positions:
            raise too_long
        self._check_length(answer.content, at_least)
        # Tool definitions cannot be cut, so they do not count towards max_length.
        room = self._settings.max_length + (self._tool_tokens(turns[0].content) if _has_tools(turns) else 0)
        fitted, prompt = self._fitted(turns, min(room, positions), thinking)
        tokens = self._template.answer(fitted, prompt, answer)
        room = positions + 1 - len(tokens)
        if room < 1:
            raise too_long
        self._check_length(answer.content, len(tokens))
        if is_scored:
            room = min(room, positions - new_tokens(self._model, self._settings, len(tokens)))
        if room < len(prompt):
            try:
                fitted, prompt = self._fitted(fitted, room, thinking)
            except _DoesNotFit:
                if room == positions + 1 - len(tokens):
                    raise too_long from None
                raise
        return fitted, prompt, tokens

    def _check_length(self, text: str, tokens: int) -> None:
        asked_for = self._settings.max_new_tokens
        limit = max(MAX_ANSWER_TOKENS, self._settings.max_length, 0 if asked_for == "auto" else asked_for)
        if tokens > limit:
            raise UserError(
                f"Task '{self._name}': an answer of {len(text):,} characters is over the "
                f"limit of {limit:,} tokens. Take that row out, or set max_length above its length."
            )

    def _count_tool_tokens(self, tools: str) -> int:
        return len(self._template.prompt([Turn(TOOLS, tools), QUESTION])) - len(
            self._template.prompt([QUESTION])
        )

    def _fitted(self, turns: list[Turn], room: int, thinking: bool) -> tuple[list[Turn], list[int]]:
        """The oldest exchanges go first, then earlier reasoning, then the middle of the longest message."""
        most = max(room, 1) * _GENEROUS_CHARACTERS_PER_TOKEN
        turns = [
            turn._replace(content=f"{turn.content[:most]} {turn.content[-most:]}")
            if turn.role != TOOLS and len(turn.content) > 2 * most
            else turn
            for turn in turns
        ]
        # What cannot fit by its characters alone goes without the cost of tokenising it.
        while _size(turns[_has_tools(turns) :]) > most and (fewer := _without_oldest(turns)):
            turns = fewer
        while (excess := len(prompt := self._template.prompt(turns, thinking)) - room) > 0:
            if fewer := _without_oldest(turns):
                turns = fewer
            elif any(REASONING in turn.fields for turn in turns):
                turns = [turn.without(REASONING) for turn in turns]
            else:
                longest = max(turns[_has_tools(turns) :], key=lambda turn: len(turn.content))
                if not (shorter := self._shortened(longest.content, excess)):
                    raise _DoesNotFit(
                        "the chat template alone takes more tokens than a prompt has room for "
                        "(raise max_length, or lower max_new_tokens)"
                    )
                turns[turns.index(longest)] = longest._replace(content=shorter)
        return turns, prompt

    def _shortened(self, text: str, excess: int) -> str:
        """By at most half. Its end is kept too, since a question often follows its material."""
        encoded = self._model.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        spans = encoded["offset_mapping"]
        if (kept := max(len(spans) - excess - 1, len(spans) // 2)) < 1:
            return ""
        head, tail = kept - kept // 3, kept // 3
        shorter = f"{text[: spans[head - 1][1]]} {text[spans[-tail][0] :].lstrip() if tail else ''}".strip()
        return shorter if len(shorter) < len(text) else text[: len(text) // 2]


def _has_tools(turns: list[Turn]) -> bool:
    return turns[0].role == TOOLS


def _size(turns: list[Turn]) -> int:
    return sum(len(turn.content) + sum(len(str(value)) for value in turn.fields.values()) for turn in turns)


def _without_oldest(turns: list[Turn]) -> list[Turn] | None:
    """Without the oldest exchange or, if only one is left, without its oldest use of a tool."""
    questions = [index for index, turn in enumerate(turns) if turn.role == "user"]
    calls = [index for index, turn in enumerate(turns) if turn.role == "assistant" and index > questions[-1]]
    for starts in (questions, calls):
        if len(starts) > 1:
            return turns[: starts[0]] + turns[starts[1] :]
    return None
