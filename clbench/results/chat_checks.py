"""How a chat model fared on the chat checks, and when it has clearly lost answers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from more_itertools import interleave_longest, map_reduce
from scipy.special import bdtr

from clbench.results.record import Record

ALL_CHECKS = "all checks"
_BY_CHANCE = 0.05
_FEWEST_LOST = 3


class CheckedAnswer(Record):
    group: str
    question: str
    answer: str
    passed: bool


class Tally(NamedTuple):
    """Compares a later model's answers with the base model's."""

    asked: int
    before: int
    """The answers that the base model had right."""
    lost: int
    gained: int

    @property
    def after(self) -> int:
        return self.before - self.lost + self.gained

    @property
    def is_clear_loss(self) -> bool:
        return is_clear_loss(self.lost, self.gained, self.before, self.after)


def is_clear_loss(lost: int, gained: int, before: float, after: float) -> bool:
    """The one rule for the checks and for a user's conversations. `before` and `after` are their scores.

    Any training flips a few close answers either way. So a net loss is clear if chance would give it less
    than once in 20 times (the sign test: 5 lost and none gained, or 7 and 1). A set that is too small for
    that test fails if the net loss is at least three answers and the score has halved.
    """
    if lost - gained < _FEWEST_LOST:
        return False
    return 2 * after <= before or bool(bdtr(gained, lost + gained, 0.5) < _BY_CHANCE)


def tally(passes: Iterable[tuple[bool, bool]]) -> Tally:
    """`passes` says for each answer whether it was right before, and whether it is right now."""
    pairs = list(passes)
    lost, gained = pairs.count((True, False)), pairs.count((False, True))
    return Tally(len(pairs), sum(before for before, _ in pairs), lost, gained)


def tallies(base: Sequence[CheckedAnswer], later: Sequence[CheckedAnswer]) -> dict[str, Tally]:
    """A tally for each group, and then one for `ALL_CHECKS`."""
    pairs = _paired(base, later)
    groups = {**map_reduce(pairs, lambda pair: pair[0].group), ALL_CHECKS: pairs}
    return {name: tally((old.passed, new.passed) for old, new in of) for name, of in groups.items()}


def share_kept(base: Sequence[CheckedAnswer], later: Sequence[CheckedAnswer]) -> float | None:
    """The percentage of the checks that the base model passes which the later one passes too."""
    of = tallies(base, later)[ALL_CHECKS]
    return 100 * (1 - of.lost / of.before) if of.before else None


def has_clear_loss(base: Sequence[CheckedAnswer], later: Sequence[CheckedAnswer]) -> bool:
    """In all checks or in any group, so that gains in one group cannot hide the loss of another."""
    return any(of.is_clear_loss for of in tallies(base, later).values())


def lost_answers(
    base: Sequence[CheckedAnswer], later: Sequence[CheckedAnswer]
) -> list[tuple[CheckedAnswer, CheckedAnswer]]:
    """Each lost answer, before and after. The groups take turns, so that the first few are varied."""
    lost = [(old, new) for old, new in _paired(base, later) if old.passed and not new.passed]
    return list(interleave_longest(*map_reduce(lost, lambda pair: pair[0].group).values()))


def _paired(
    base: Sequence[CheckedAnswer], later: Sequence[CheckedAnswer]
) -> list[tuple[CheckedAnswer, CheckedAnswer]]:
    """A check that the later model could not be asked, as when its template lost the tools, has failed."""
    by_question = {answer.question: answer for answer in later}
    failed = {"answer": "", "passed": False}
    return [(old, by_question.get(old.question) or old.model_copy(update=failed)) for old in base]
