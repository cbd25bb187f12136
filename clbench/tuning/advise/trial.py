"""A trial of `advise`. After training, it scales the change from the base model as `+budget` would."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from importlib import import_module
from typing import Any, cast

from torch import Tensor, nn

from clbench.config.errors import Diverged
from clbench.kinds.base import Task
from clbench.results.advice import Point, Trial
from clbench.runs.plan.planner import Plan
from clbench.training.learner import Learner
from clbench.training.seeds import forked_rng
from clbench.training.trial import TrialRunner
from clbench.training.weights import standing_in
from clbench.tuning.advise.scoring import Validation, load_learner

# A trial is stopped once general loss has risen by this many times the budget, and by at least that much.
# Scaling would then keep about a fifth of the change, or less.
_STOP_AT_BUDGETS = 25
_STOP_AT_LOSS = 0.25
_SMALLEST_LIMIT = 1e-6  # `budget.rise` must be positive.


class OutOfTime(Exception):
    """The search has no time left for this trial."""


class _FarOver(Exception):
    def __init__(self, rise: float) -> None:
        self.rise = rise


class _Beaten(Exception):
    """The trial is over its limit, and already learns less than the best one."""


class _RememberingLearner(Learner):
    """Keeps each weight as it was before it first trained."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.start: dict[str, Tensor] = {}

    def train_only(self, parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
        chosen = super().train_only(parameters)
        for name, weight in self.named_parameters():
            if weight.requires_grad and name not in self.start:
                self.start[name] = weight.detach().clone()
        return chosen

    def scaled(self, scale: float) -> dict[str, Tensor]:
        now = dict(self.named_parameters())
        return {name: start.lerp(now[name].detach(), scale) for name, start in self.start.items()}


class Trials:
    def __init__(self, validation: Validation, budget: float, check_time: Callable[[], None]) -> None:
        """`check_time` raises `OutOfTime` once a trial may not go on."""
        self._validation, self._budget, self._check_time = validation, budget, check_time

    def run(
        self,
        plan: Plan,
        strategy: str,
        settings: dict[str, float],
        limit: float | None,
        to_beat: float = math.inf,
    ) -> tuple[Trial, Mapping[str, Tensor]]:
        """The trial's record, and the weights that hold the budget if any do.

        `limit` is one that served earlier trials, and `to_beat` their best domain perplexity within budget.
        """
        started, weights = time.monotonic(), {}
        learner = cast(_RememberingLearner, load_learner(plan, _RememberingLearner))
        limit = limit or _less_margin(self._budget, self._budget / 6)
        objective = partial(self._scale, learner, limit, to_beat)
        trial = TrialRunner(learner, plan.request.seed, objective, partial(self._between_steps, learner))
        try:
            trial.run()
            outcome = trial.outcome
            weights = learner.scaled(outcome["scale"]) if outcome["scale"] else {}
        except _FarOver as over:
            outcome = {"state": "stopped", "stopped_rise": over.rise}
        except Diverged:
            outcome = {"state": "diverged"}
        seconds = round(time.monotonic() - started, 1)
        return Trial(strategy=strategy, settings=settings, seconds=seconds, **outcome), weights

    def _between_steps(self, learner: Learner, task: Task, done: int) -> None:
        """Stops a trial that is out of time, or far over the budget a third of the way through a task."""
        self._check_time()
        settings = learner.kind.settings
        steps = settings.epochs * math.ceil(len(task.train) / settings.batch_size)
        if done == math.ceil(steps / 3):
            with forked_rng(learner.device, "early check"):
                rise = self._validation.quick_rise(learner)
            if math.log1p(rise) > max(_STOP_AT_BUDGETS * math.log1p(self._budget), _STOP_AT_LOSS):
                raise _FarOver(rise)

    def _scale(self, learner: _RememberingLearner, limit: float, to_beat: float) -> dict[str, Any]:
        largest_scale = import_module("clbench.strategies.parts.scaling").largest_scale
        validation, points, limits = self._validation, [], {}

        @cache
        def rise(scale: float) -> float:
            self._check_time()
            with standing_in(learner, learner.scaled(scale)):
                scores, domain_ppl = validation.general(learner), validation.domain_ppl(learner)
            points.append(Point(scale=scale, domain_ppl=domain_ppl, general_rise=validation.rise(scores)))
            limits[scale] = _less_margin(self._budget, validation.standard_error(scores))
            # Scoring costs more than a short training, and a smaller scale seldom learns more.
            if points[-1].general_rise > limit and min(point.domain_ppl for point in points) > to_beat:
                raise _Beaten
            return points[-1].general_rise

        try:
            # The noise is known only once a model near the budget has been scored, so the limit may yet fall.
            if (scale := largest_scale(rise, limit)) and rise(scale) > limits[scale]:
                limit = limits[scale]
                scale = largest_scale(rise, limit)
        except _Beaten:
            scale = 0
        points.sort(key=lambda point: point.scale)
        return {"state": "finished", "points": points, "limit": limit, "scale": scale}


def _less_margin(budget: float, standard_error: float) -> float:
    """The margin is one standard error, and at most half the budget. Three digits keep a command readable."""
    return max(float(f"{budget - min(standard_error, budget / 2):.3g}"), _SMALLEST_LIMIT)
