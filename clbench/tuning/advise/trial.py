"""A trial of `advise`: a run that holds the budget, scored on validation rows."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from clbench.config.errors import Diverged, OutOfMemory
from clbench.results.advice import Point, Trial
from clbench.training.trial import TrialRunner
from clbench.tuning.advise.scoring import learning, load_learner
from clbench.tuning.advise.space import Space


def run_trial(
    space: Space, strategy: str, settings: dict[str, float], limit: float, check_time: Callable[[], None]
) -> tuple[Trial, Mapping[str, Tensor]]:
    """The trial's record, and the weights that it changed.

    `limit` is the budget that the run is given. `check_time` is called between steps, and may raise.
    """
    started, weights = time.monotonic(), {}
    plan = space.plan(strategy, settings, limit)
    outcome: dict[str, Any] = {"state": "diverged"}
    try:
        learner = load_learner(plan)
        trial = TrialRunner(learner, plan.request.seed, lambda: learning(learner), lambda *_: check_time())
        curves = trial.run().curves[plan.kind.tasks[-1].info.name]
    except Diverged:
        pass
    except OutOfMemory:
        outcome = {"state": "out of memory"}
    else:
        (scale,), (rise,) = curves["scale"].values(), curves["validation rise"].values()
        perplexity, right = trial.outcome
        points = (
            [Point(scale=scale, domain_ppl=perplexity, general_rise=rise, right_answers=right)]
            if scale
            else []
        )
        outcome = {"state": "finished", "scale": scale, "points": points}
        # The scaled weights stand in the model, and the unscaled ones were set aside under the same names.
        scaled = learner.state_dict()
        weights = {name: scaled[name] for name in learner.set_aside.take()}
    seconds = round(time.monotonic() - started, 1)
    return Trial(strategy=strategy, settings=settings, seconds=seconds, limit=limit, **outcome), weights
