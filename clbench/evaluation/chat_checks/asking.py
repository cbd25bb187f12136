"""Puts the checks to a loaded model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from more_itertools import chunked, map_reduce

from clbench.evaluation.chat_checks.checks import NEW_TOKENS, Check, Split, load_checks
from clbench.evaluation.chat_checks.rules import passes
from clbench.evaluation.scoring import Scorable
from clbench.kinds.decoding import continuations
from clbench.models.chat import ChatModel, as_chat_model
from clbench.models.chat_rendering import CannotRender
from clbench.results.chat_checks import CheckedAnswer

_ROWS_AT_ONCE = 64


class _Question(NamedTuple):
    check: Check
    prompt: list[int]
    opening: list[int]
    """What the template writes before any plain answer, such as the end of an empty reasoning trace."""
    written_call: str


def run_checks(
    subject: Scorable, split: Split = "test", rows_at_once: int = _ROWS_AT_ONCE
) -> list[CheckedAnswer]:
    """The greedy answers of a model for which `is_chat_model` holds, whatever kind of task it is loaded for.

    A check that the model's template or length has no room for is left out, as the tools often are.
    """
    with subject.scoring(), as_chat_model(subject.model) as model:
        questions = list(_questions(model, load_checks(split)))

        def answered(batch: list[_Question]) -> list[CheckedAnswer]:
            prompts = [(*question.prompt, *question.opening) for question in batch]
            with subject.autocast():
                answers = continuations(subject, model, prompts, NEW_TOKENS[batch[0].check.group])
            return [_checked(model, *pair) for pair in zip(batch, answers, strict=True)]

        groups = map_reduce(questions, lambda question: question.check.group).values()
        batches = [batch for group in groups for batch in chunked(group, rows_at_once)]
        # A sharded model needs every process in every pass, and some answers take more passes than others.
        each = map if model.is_sharded else subject.map
        return [answer for batch in each(answered, batches) for answer in batch]


def _questions(model: ChatModel, checks: Sequence[Check]) -> Iterator[_Question]:
    template = model.template
    opening = template.plain_opening()
    for check in checks:
        turns, written_call = check.turns(), ""
        try:
            template.check([*turns, check.right_call()] if check.call else turns)
            prompt = template.prompt(turns)
            if check.call:
                written_call = model.text(prompt, template.answer(turns, prompt, check.right_call()))
        except CannotRender:
            continue
        if len(prompt) + len(opening) + NEW_TOKENS[check.group] <= model.max_positions:
            yield _Question(check, prompt, [] if check.call else opening, written_call)


def _checked(model: ChatModel, question: _Question, answer: list[int]) -> CheckedAnswer:
    check, text = question.check, model.text(question.prompt, [*question.opening, *answer])
    passed = passes(check, text, answer[-1] in model.stop_tokens, question.written_call)
    return CheckedAnswer(group=check.group, question=check.ask, answer=text, passed=passed)
