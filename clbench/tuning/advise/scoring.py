"""Scores a trial's model on validation rows, and the chosen ones on test rows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean, geometric_mean
from typing import Any

from torch import Tensor

from clbench.kinds.base import Task
from clbench.reporting.changes import Baseline
from clbench.results.change import Change
from clbench.results.language_modelling import WindowScores
from clbench.runs.plan.planner import Plan
from clbench.runs.run.runner import resolve_precision
from clbench.training.learner import Learner
from clbench.training.processes import Processes
from clbench.training.weights import replace_weights

_GLANCE = 4
"""A glance takes one in so many of the general windows."""

_MOST_LOSS = 300  # Far beyond any model that has not diverged, and a perplexity would soon overflow.

GeneralScores = Mapping[str, WindowScores]


def load_learner(plan: Plan, learner_type: type[Learner] = Learner) -> Learner:
    device = Processes().device
    plan.load_weights()
    precision = resolve_precision(plan.kind.settings.precision, device)
    return learner_type(plan.kind, plan.strategy, device, precision)


class Validation:
    """The general text is that by which `+budget` steers, so that a run finds the scale that a trial did."""

    def __init__(self, base: Learner) -> None:
        self._probes = base.kind.steering_probes()
        self._base = self.general(base)
        self.base_domain_ppl = self.domain_ppl(base)
        self.tokens = count_tokens([*self._probes, *base.kind.tasks])
        """That one scoring of both reads."""

    def general(self, learner: Learner) -> GeneralScores:
        return _score(learner, self._probes)

    def rise(self, scores: GeneralScores) -> float:
        before, after = (fmean(math.log(s.perplexity()) for s in of.values()) for of in (self._base, scores))
        return math.expm1(after - before)

    def standard_error(self, scores: GeneralScores) -> float:
        """Of `rise`, taken as a quarter of its 95% interval, which allows for few documents."""
        *_, together = Baseline(self._base, {}, list(scores), {}).compare("", scores, {})
        return (together.interval[1] - together.interval[0]) / 4 if together.interval else math.inf

    def glance(self, learner: Learner) -> float:
        """`rise` on a few of the windows."""
        few = _score(learner, [replace(probe, eval=probe.eval[::_GLANCE]) for probe in self._probes])
        gaps = [
            (sum(of.loss) - sum(self._base[name].loss[::_GLANCE])) / sum(of.tokens)
            for name, of in few.items()
        ]
        return math.expm1(fmean(gaps))

    def domain_ppl(self, learner: Learner) -> float:
        """Without the kind's own scoring, which in generation would also write answers."""

        def mean_loss(task: Task) -> float:
            total, targets = 0.0, 0
            for _, batch in learner.kind.batches(task.eval):
                with learner.autocast():
                    losses = learner.predict(batch.inputs, None).cross_entropy(batch.targets)
                total, targets = total + losses.double().sum().item(), targets + len(losses)
            return total / targets

        with learner.scoring():
            loss = fmean(map(mean_loss, learner.kind.tasks))
        if not loss < _MOST_LOSS:
            raise FloatingPointError(f"the loss is {loss:.3g}")
        return math.exp(loss)


class TestRows:
    def __init__(self, plan: Plan) -> None:
        """Scores the base model."""
        self._tasks, self._general = (
            [rows.name for rows in of] for of in (plan.data.tasks, plan.data.general)
        )
        learner = load_learner(plan)
        scores = _score(learner, plan.kind.scored_after(0))
        self._base = Baseline(scores, {}, self._general, plan.kind.describe().get("headlines", {}))

    def report(self, plan: Plan, weights: Mapping[str, Tensor], stage: str) -> dict[str, Any]:
        """The figures of a `Choice`, for the plan's model with these weights."""
        learner = load_learner(plan)
        learner.grow_to(len(self._tasks), plan.request.seed)
        replace_weights(learner, weights, keep=False)
        scores = _score(learner, plan.kind.scored_after(0))
        changes: list[Change] = list(self._base.compare(stage, scores, {}))
        return {"changes": changes} | {
            f"{prefix}{group}_ppl": geometric_mean(_perplexity(of[name]) for name in names)
            for prefix, of in (("", scores), ("base_", self._base.scores))
            for group, names in (("domain", self._tasks), ("general", self._general))
        }


def count_tokens(tasks: list[Task]) -> int:
    return sum(len(row.context) + len(row.tokens) for task in tasks for row in task.eval)


def _score(learner: Learner, tasks: list[Task]) -> dict[str, Any]:
    with learner.scoring():
        return learner.kind.score(learner, tasks, lambda _: None)


def _perplexity(scores: Any) -> float:
    return math.exp(sum(scores.loss) / sum(scores.tokens))
