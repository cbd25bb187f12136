"""Tells from validation rows how a model would stand against a budget on test rows."""

import math
from typing import Any

from clbench.data.general import JUDGED_WINDOWS
from clbench.evaluation.chat_checks.checks import load_checks
from clbench.evaluation.chatting import chat_answers
from clbench.evaluation.scoring import Cache, Scorable, evaluate
from clbench.kinds.base import Kind
from clbench.results.baseline import text_change
from clbench.results.change import Scores
from clbench.results.chat_checks import ALL_CHECKS, CheckedAnswer, tallies
from clbench.results.language_modelling import WindowScores

_ONE_SIDED = 0.84
"""The one-sided 95% margin, as a share of the two-sided one: 1.645 / 1.96."""
_MOST_LOST_ANSWERS = 1
"""There are over three times as many test checks, so a net loss of two would be a clear one among those."""


class Steering:
    """Whatever steers or tunes training by a budget asks this. It never reads a test row."""

    def __init__(self, kind: Kind, base: Scorable, cache: Cache | None = None) -> None:
        """Scores `base`, which is the model before training. `cache` is as for `evaluate`."""
        self._kind, self._texts = kind, kind.steering_texts()
        scores = evaluate(kind, base, self._texts, cache=cache).scores
        self._base = {name: WindowScores.model_validate(of) for name, of in scores.items()}

        def answers() -> list[dict[str, Any]]:
            return [answer.model_dump() for answer in chat_answers(base, "validation")]

        key = ("answers", [check.model_dump() for check in load_checks("validation")])
        self._answers = [CheckedAnswer(**of) for of in (cache(key, answers) if cache else answers())]

    def rise(self, subject: Scorable) -> float:
        """The highest rise that any general text is likely to show on test rows.

        It is infinite, and so over any budget, if the model has diverged or is likely to have lost answers.
        """
        if self._loses_answers(subject):
            return math.inf
        try:
            scores = evaluate(self._kind, subject, self._texts).scores
        except FloatingPointError:
            return math.inf
        return max(likely_highest_rise(name, self._base, scores) for name in scores)

    def _loses_answers(self, subject: Scorable) -> bool:
        if not any(answer.passed for answer in self._answers):
            return False
        tally = tallies(self._answers, chat_answers(subject, "validation"))[ALL_CHECKS]
        return tally.lost - tally.gained > _MOST_LOST_ANSWERS


def likely_highest_rise(name: str, base: Scores, later: Scores) -> float:
    """The rise of the text `name` on validation rows, plus a margin that test rows exceed once in 20 times.

    The validation rows and the test rows are two samples of the text, so their variances add up.
    """
    change = text_change("", name, "general", [name], base, later)
    loss = math.log1p(change.change)
    # A single window shows nothing of the noise, so that is taken to be as large as the change.
    noise = math.log1p(change.interval[1]) - loss if change.interval else abs(loss)
    return math.expm1(loss + _ONE_SIDED * noise * math.sqrt(1 + len(base[name].loss) / JUDGED_WINDOWS))
