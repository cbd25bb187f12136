"""How one text or probe fared under one checkpoint, against the base model."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import NonNegativeInt

from clbench.results.record import Record

ALL_GENERAL = "all general texts"
PERPLEXITY, BITS_PER_BYTE, CHECKS_PASSED = "perplexity", "bits per byte", "checks passed"
QUESTIONS_RIGHT = "right (%)"
ANSWER_QUANTITIES = {"exact_match": "exact match", "rouge_l": "ROUGE-L"}
"""What a stored change has as its `quantity`, by the headline of its task."""

Role = Literal["task", "general", "overall", "questions", "probe", "checks"]
"""`overall` is the general texts together, and `checks` is a group of the chat checks or all of them."""
Verdict = Literal["worse", "better", "cannot tell"]
Scores = Mapping[str, Any]
"""One model's per-example scores, by the name of the task or general text."""


class Change(Record):
    stage: str
    name: str
    role: Role
    quantity: str
    """`perplexity`, `bits per byte`, `exact match`, `ROUGE-L`, `right (%)`, `checks passed` or a probe's."""
    before: float
    after: float
    change: float
    """If `relative`, a share of `before`; otherwise `after` less `before`."""
    interval: tuple[float, float] | None
    """The paired 95% interval of `change`; None where there are no two samples to give one."""
    verdict: Verdict
    lost: NonNegativeInt | None = None
    """Answers that were right and are now wrong; None where rows are not right or wrong."""
    gained: NonNegativeInt | None = None

    @property
    def relative(self) -> bool:
        return self.quantity in (PERPLEXITY, BITS_PER_BYTE)


def perplexities(scores: Scores, names: Iterable[str]) -> dict[str, float]:
    """The perplexity in `scores` of each of the texts `names`."""
    return {name: scores[name].perplexity() for name in names}
