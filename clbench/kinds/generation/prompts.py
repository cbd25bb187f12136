"""Makes examples of conversations. A prompt that is too long is cut; an answer and its cue never are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from clbench.data.conversations import Turn, answers_of, turns_of
from clbench.data.examples import Example
from clbench.data.rows import Row
from clbench.models.chat import ChatModel, EncoderDecoder
from clbench.protocol.errors import UserError
from clbench.protocol.settings import RunSettings

_GENEROUS_CHARACTERS_PER_TOKEN = 32


class ExampleMaker:
    def __init__(self, model: ChatModel, settings: RunSettings, task: int) -> None:
        self._model, self._template, self._settings, self._task = model, model.template, settings, task
        self.counts: Counter[str] = Counter()
        """How often each thing happened that the user should know of."""

    def for_training(self, row: Row, number: int) -> Iterator[Example]:
        """One example for as many answers as can follow each other in a sequence."""
        turns, example, first = [*turns_of(row), Turn("assistant", answers_of(row)[0])], None, 0
        system, dialogue = _system_and_rest(turns)
        for end in range(1, len(dialogue), 2):
            found, dropped = self._example([*system, *dialogue[first:end]], dialogue[end].content, number, 0)
            first += dropped
            if found and example and (longer := self._continued(example, found)):
                example = longer
            elif found:
                yield from filter(None, [example])
                example = found
        yield from filter(None, [example])

    def for_scoring(self, row: Row, number: int) -> Iterator[Example]:
        """Its last answer, after all the turns before it as they were written."""
        most = self._settings.max_new_tokens
        if example := self._example(turns_of(row), answers_of(row)[0], number, most)[0]:
            self.counts[f"scored answers are longer than max_new_tokens ({most})"] += (
                len(example.tokens) > most + 1
            )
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
            *[1.0] * len(later.tokens),
        )
        return replace(example, tokens=(*example.tokens, *between, *later.tokens), weights=weights)

    def _example(self, turns: list[Turn], text: str, number: int, reserve: int) -> tuple[Example | None, int]:
        """Also how many of the oldest turns had to go. `reserve` positions are left for an answer."""
        template, positions = self._template, self._model.max_positions
        fitted, prompt = self._fitted(turns, min(self._settings.max_length, positions - reserve))
        answer = template.answer(fitted, prompt, text)
        if (room := positions + 1 - len(answer)) < len(prompt):
            try:
                fitted, prompt = self._fitted(fitted, room)
            except UserError:
                self.counts[
                    f"answers were left out, as too long for the model's {positions:,} positions"
                ] += 1
                return None, 0
        self.counts["prompts were cut to fit"] += fitted != turns
        unknown = self._model.tokenizer.unk_token_id
        self.counts["answers have characters that the model cannot write"] += unknown in answer[:-1]
        example = Example(tuple(answer), self._task, context=tuple(prompt), document=number)
        return example, len(turns) - len(fitted)

    def _fitted(self, turns: list[Turn], room: int) -> tuple[list[Turn], list[int]]:
        """The oldest exchanges go first, and then the middle of the longest message."""
        most = max(room, 1) * _GENEROUS_CHARACTERS_PER_TOKEN
        turns = [
            Turn(role, text if len(text) <= 2 * most else f"{text[:most]} {text[-most:]}")
            for role, text in turns
        ]
        system, dialogue = _system_and_rest(turns)
        while len(dialogue) > 1 and sum(len(turn.content) for turn in dialogue) > most:
            dialogue = dialogue[2:]  # Without the cost of tokenising what cannot fit.
        turns = [*system, *dialogue]
        while (excess := len(prompt := self._template.prompt(turns)) - room) > 0:
            if len(turns) - len(system) > 1:
                del turns[len(system) : len(system) + 2]
                continue
            longest = max(turns, key=lambda turn: len(turn.content))
            if not (shorter := self._shortened(longest.content, excess)):
                raise UserError(
                    f"The chat template alone takes about {len(prompt)} tokens, but a prompt has room for "
                    f"{max(room, 0)}. Raise max_length, or lower max_new_tokens."
                )
            turns[turns.index(longest)] = Turn(longest.role, shorter)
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


def _system_and_rest(turns: Sequence[Turn]) -> tuple[list[Turn], list[Turn]]:
    start = int(turns[0].role == "system")
    return list(turns[:start]), list(turns[start:])
