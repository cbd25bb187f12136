"""Holds a forgetting budget, by scaling back the change from the base model."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator
from torch import Tensor

from clbench import Context, Model

from .weights import Weights, current

_TRIES = 6
_SPARED_DOWN_TO = 0.25
_CLOSE_ENOUGH = 0.9
"""The search ends once this share of the budget is used, because each try scores the validation rows."""


def _fraction(value: Any) -> Any:
    return float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip()[-1:] == "%" else value


Share = Annotated[float, BeforeValidator(_fraction)]
"""0.03, or 3%."""


def largest_scale(rise: Callable[[float], float], budget: float) -> float:
    """The largest scale up to 1 that was found with `rise(scale)` within `budget`; 0 is the base model."""
    limit = math.log1p(budget)
    fitting, too_large, scale = 0.0, 1.0, 1.0
    last = None
    for _ in range(_TRIES):
        loss = math.log1p(rise(scale))
        if loss <= limit:
            fitting = scale
            if scale == 1 or loss >= _CLOSE_ENOUGH * limit:
                break
        else:
            too_large = scale
        # Near the base model, the loss rises as a power of the scale: about its square.
        guess = math.nan
        if 0 < loss < math.inf:
            power = math.log(loss / last[1]) / math.log(scale / last[0]) if last else 2.0
            guess = scale * ((1 + _CLOSE_ENOUGH) / 2 * limit / loss) ** (1 / max(power, 0.5))
            last = scale, loss
        scale = guess if fitting < guess < too_large else (fitting + too_large) / 2
    return fitting


def within_budget(
    base: Weights, model: Model, ctx: Context, budget: float, spared: Collection[Tensor] = ()
) -> Mapping[str, Tensor]:
    """The weights in `spared` keep their whole change until the scale of the others is below a quarter."""
    weights, rises = current(model, ctx), {0.0: 0.0}
    later = {name: weight for name, weight in weights.items() if weight in set(spared)}

    def scaled(scale: float) -> dict[str, Tensor]:
        return base.towards(weights, scale) | base.towards(later, min(1, scale / _SPARED_DOWN_TO))

    def rise(scale: float) -> float:
        rises[scale] = ctx.general_rise(scaled(scale))
        return rises[scale]

    scale = largest_scale(rise, budget)
    ctx.log("scale", scale)
    ctx.log("validation rise", rises[scale])
    return scaled(scale)
