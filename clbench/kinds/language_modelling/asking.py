"""Puts questions to a model under its strategy, and marks each answer as right or wrong."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from more_itertools import chunked, map_reduce, windowed

from clbench.data.examples import Example
from clbench.data.questions import Question
from clbench.kinds.base import Predictor
from clbench.kinds.decoding import continuations
from clbench.models.chat import as_chat_model
from clbench.models.model import Batch, Model
from clbench.results.questions import Marks
from clbench.results.scorers.words import words

_SPARE_TOKENS = 24
"""A written reply may be this much longer than its right answer, which is room for a whole sentence."""

Tokens = tuple[int, ...]


class _Asked(NamedTuple):
    question: Question
    prompt: Tokens
    answers: list[Tokens]
    """Each choice, or the one written answer, as it follows the prompt."""


class Examiner:
    def __init__(
        self, predictor: Predictor, model: Model, collate: Callable[[Sequence[Example]], Batch], rows: int
    ) -> None:
        """`collate` is the kind's, and `rows` is the number of examples in a pass."""
        self._predictor, self._model, self._collate, self._rows = predictor, model, collate, rows

    def marks(self, questions: Sequence[Question], with_passage: bool = False) -> Marks:
        asked = [self._tokenised(question, with_passage) for question in questions]
        chosen = iter(self._mark_choices([each for each in asked if each.question.choices]))
        written = iter(self._mark_written([each for each in asked if not each.question.choices]))
        return [1 if next(chosen if question.choices else written) else 0 for question in questions]

    def _tokenised(self, question: Question, with_passage: bool) -> _Asked:
        model, cue = self._model, f"Question: {question.text}\nAnswer:"
        # An answer is tokenised after its cue, because a tokenizer may treat the start of a text otherwise.
        texts = [f"{question.passage}\n\n", cue]
        texts += [f"{cue} {answer}" for answer in question.choices or [question.answer]]
        passage, prompt, *wholes = model.tokenizer(
            texts, add_special_tokens=False, split_special_tokens=True, verbose=False
        )["input_ids"]
        half = model.max_positions // 2
        answers = [tuple(whole[min(len(prompt), len(whole) - 1) :][:half]) for whole in wholes]
        room = (
            model.max_positions - 1 - (max(map(len, answers)) if question.choices else self._reply(answers))
        )
        prompt = prompt[-room:]
        opening = passage[: room - len(prompt)] if with_passage else []
        return _Asked(question, (model.start_token, *opening, *prompt), answers)

    def _reply(self, answers: list[Tokens]) -> int:
        """The most tokens of a written reply."""
        return min(len(answers[0]) + _SPARE_TOKENS, self._model.max_positions // 2)

    def _mark_choices(self, asked: list[_Asked]) -> list[bool]:
        """The choice with the highest mean log probability of its tokens must be the right one, alone."""
        # Any pass over a prompt scores all its choices of one token, so only longer ones need their own.
        passes = [
            (number, answer)
            for number, each in enumerate(asked)
            for answer in [answer for answer in each.answers if len(answer) > 1] or each.answers[:1]
        ]

        def likelihoods(some: list[tuple[int, Tokens]]) -> dict[tuple[int, Tokens], float]:
            rows = [Example(answer, 0, context=asked[number].prompt, is_chat=True) for number, answer in some]
            with self._predictor.autocast():
                logits = self._predictor.predict(self._collate(rows).inputs, None).logits
            by_row, found = logits.float().log_softmax(1).cpu().split([len(row.tokens) for row in rows]), {}
            for (number, answer), log_probs in zip(some, by_row, strict=True):
                for tokens in [answer, *(other for other in asked[number].answers if len(other) == 1)]:
                    found[number, tokens] = log_probs[torch.arange(len(tokens)), list(tokens)].mean().item()
            return found

        scores = {}
        for found in self._predictor.map(likelihoods, chunked(passes, self._rows)):
            scores.update(found)

        def is_right(number: int, each: _Asked) -> bool:
            others = [scores[number, answer] for answer in each.answers]
            return others.pop(each.question.choices.index(each.question.answer)) > max(others)

        return [is_right(number, each) for number, each in enumerate(asked)]

    def _mark_written(self, asked: list[_Asked]) -> list[bool]:
        if not asked:
            return []
        # Rows of a batch have the same limit on their replies, so that no reply depends on its batch.
        by_limit = map_reduce(range(len(asked)), lambda number: self._reply(asked[number].answers))
        batches = [(limit, some) for limit, group in by_limit.items() for some in chunked(group, self._rows)]
        with as_chat_model(self._model) as model:

            def marked(batch: tuple[int, list[int]]) -> dict[int, bool]:
                limit, numbers = batch
                with self._predictor.autocast():
                    replies = continuations(self._predictor, model, [asked[n].prompt for n in numbers], limit)
                texts = model.tokenizer.batch_decode(replies, skip_special_tokens=True)
                return {
                    n: gives_answer(text, asked[n].question) for n, text in zip(numbers, texts, strict=True)
                }

            # A sharded model needs every process in every pass, and replies differ in their length.
            each: Any = map if model.is_sharded else self._predictor.map
            marks = {number: mark for found in each(marked, batches) for number, mark in found.items()}
        return [marks[number] for number in range(len(asked))]


def gives_answer(reply: str, question: Question) -> bool:
    """Whether the reply's first line holds the answer's words in their order.

    If the question holds them too, as in "Is it red or blue?", the reply must begin with them. Otherwise an
    echo of the question would be right.
    """
    answer, said = tuple(words(question.answer)), words(reply.strip().partition("\n")[0])
    if answer in windowed(words(question.text), len(answer)):
        return tuple(said[: len(answer)]) == answer
    return answer in windowed(said, len(answer))
