"""A limit on forgetting: the share by which general perplexity may rise."""

import math
from contextlib import suppress

from clbench.config.errors import UserError


def parse_budget(budget: str | float) -> float:
    """`"3%"` or the number 0.03, as a share. Text needs its sign, because 0.5 could mean 0.5% or 50%."""
    with suppress(ValueError, TypeError):
        if isinstance(budget, str):
            if budget.strip().endswith("%") and 0 <= (share := float(budget.strip()[:-1]) / 100) < math.inf:
                return share
        elif 0 <= budget < 1:
            return float(budget)
    raise UserError(f"The budget is how far general perplexity may rise, such as 3%, not '{budget}'.")
