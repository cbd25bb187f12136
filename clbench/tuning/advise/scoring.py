"""Scores a trial's model on validation rows, and the chosen ones on test rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from clbench.evaluation.scoring import evaluate
from clbench.kinds.base import Task
from clbench.kinds.language_modelling.kind import LanguageModelling
from clbench.results.baseline import Baseline
from clbench.results.change import Scores, general_rise, perplexities
from clbench.results.language_modelling import mean_perplexity
from clbench.runs.plan.planner import Plan
from clbench.runs.run.runner import resolve_precision
from clbench.training.learner import Learner
from clbench.training.processes import Processes
from clbench.training.weights import replace_weights


def load_learner(plan: Plan, learner_type: type[Learner] = Learner) -> Learner:
    device = Processes().device
    plan.load_weights()
    precision = resolve_precision(plan.kind.settings.precision, device)
    return learner_type(plan.kind, plan.strategy, device, precision)


class Validation:
    """Scores on validation rows.

    The general text is that by which `+budget` steers, so that a run finds the scale that a trial did.
    """

    def __init__(self, base: Learner) -> None:
        """Scores the base model `base`."""
        self._texts = base.kind.steering_texts()
        self._base = self.general(base)
        self.base_domain_ppl = self.domain_ppl(base)
        self.tokens = count_tokens([*self._texts, *base.kind.tasks])
        """The tokens that `general` and `domain_ppl` read together."""

    def general(self, learner: Learner) -> Scores:
        return evaluate(learner.kind, learner, self._texts).scores

    def rise(self, scores: Scores) -> float:
        return general_rise(perplexities(self._base, scores), perplexities(scores, scores))

    def standard_error(self, scores: Scores) -> float:
        """The error of `rise`, taken as a quarter of its 95% interval, which allows for few documents."""
        *_, together = Baseline(self._base, {}, list(scores), {}).compare("", scores, {})
        return (together.interval[1] - together.interval[0]) / 4 if together.interval else math.inf

    def quick_rise(self, learner: Learner) -> float:
        """A quick estimate of the rise, from every fourth window."""
        some = slice(None, None, 4)
        texts = [replace(text, eval=text.eval[some]) for text in self._texts]
        base = {name: math.exp(sum(of.loss[some]) / sum(of.tokens[some])) for name, of in self._base.items()}
        return general_rise(base, perplexities(evaluate(learner.kind, learner, texts).scores, base))

    def domain_ppl(self, learner: Learner) -> float:
        kind: Any = learner.kind
        # Conversations are scored as plain windows too, because writing their answers would take too long.
        with learner.scoring():
            scores = LanguageModelling.score(kind, learner, kind.tasks, lambda _: None)
        return mean_perplexity(scores, list(scores))


class TestRows:
    def __init__(self, plan: Plan) -> None:
        """Scores the base model of `plan`."""
        self._tasks = [rows.name for rows in plan.data.tasks]
        general = [rows.name for rows in plan.data.general]
        base = evaluate(plan.kind, load_learner(plan), plan.kind.scored_after(0))
        self._base = Baseline(*base, general, plan.kind.headlines())

    def report(self, plan: Plan, weights: Mapping[str, Tensor], stage: str) -> dict[str, Any]:
        """The figures of a `Choice`, for the model of `plan` with these `weights`. `stage` names it."""
        learner, base = load_learner(plan), self._base
        learner.grow_to(len(self._tasks), plan.request.seed)
        replace_weights(learner, weights, keep=False)
        scores, probes = evaluate(plan.kind, learner, plan.kind.scored_after(0))
        return {
            "changes": list(base.compare(stage, scores, probes)),
            "domain_ppl": mean_perplexity(scores, self._tasks),
            "general_ppl": mean_perplexity(scores, base.general),
            "base_domain_ppl": mean_perplexity(base.scores, self._tasks),
            "base_general_ppl": mean_perplexity(base.scores, base.general),
        }


def count_tokens(tasks: list[Task]) -> int:
    return sum(len(row.context) + len(row.tokens) for task in tasks for row in task.eval)
