"""What a built-in strategy tells the plan's estimate of memory."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Needs:
    """What it needs beyond plain training of the same weights, at its peak."""

    copies: float = 0
    """Of each trained weight, in fp32."""
    rows: float = 0
    """The tokens that it adds to a step, as a multiple of the step's own."""
    logits: float = 0
    """Copies of a micro-batch's logits."""
