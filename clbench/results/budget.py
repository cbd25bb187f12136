"""The one meaning of a budget: no general text rises by more, and a chat model keeps its answers."""

from collections.abc import Iterable
from typing import NamedTuple

from clbench.results.change import Change
from clbench.results.chat_checks import is_clear_loss


class Standing(NamedTuple):
    """All that a budget limits in one model."""

    rises: dict[str, float]
    """The share by which the perplexity of each general text has risen."""
    lost_answers: list[str]
    """The sets of conversations and groups of checks with a clear net loss of answers."""

    @property
    def worst_text(self) -> str:
        return max(self.rises, key=self.rises.__getitem__)

    @property
    def rise(self) -> float:
        return max(self.rises.values(), default=0.0)

    def is_within(self, budget: float) -> bool:
        return self.rise <= budget and not self.lost_answers


def standing(changes: Iterable[Change]) -> Standing:
    """From one model's changes against the base model."""
    changes = list(changes)
    rises = {of.name: of.after / of.before - 1 for of in changes if of.role == "general"}
    answered = (of for of in changes if of.role == "checks" or (of.role == "task" and not of.relative))
    return Standing(rises, [of.name for of in answered if _has_lost_answers(of)])


def _has_lost_answers(of: Change) -> bool:
    # The interval of a small set can include zero even when every right answer is gone.
    return of.verdict == "worse" or is_clear_loss(of.lost or 0, of.gained or 0, of.before, of.after)
