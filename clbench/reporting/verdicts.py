"""What a run, a pair of rows or a board comes to, in a sentence."""

from collections.abc import Sequence
from dataclasses import replace

from clbench.config.views import LANGUAGE, View
from clbench.reporting.board import Board, Standing
from clbench.reporting.rows import BoardRow, run_name
from clbench.reporting.table import estimate_text, number
from clbench.results.baseline import text_change
from clbench.results.schema import Result

_MOST_NAMED = 4


def listed(names: Sequence[str]) -> str:
    """As in "a, b and c". A long list ends in the number of names that were left out."""
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def of_run(result: Result, view: View) -> str:
    figures, base, clauses = result.outcomes()[view.name].figures, result.base_outcomes().get(view.name), []
    if (fa := figures.get("fa")) is not None:
        start = f", from the base model's {number(base.figures['fa'])}" if base else f" ({view.name})"
        clauses.append(f"the mean score over its tasks ends at {number(fa)} of 100{start}")
        if (lost := figures.get("fm")) is not None:
            side = "below" if lost >= 0 else "above"
            best = "best at the scored stages" if result.whole_stages else "best"
            clauses.append(f"earlier tasks end {number(abs(lost))} points {side} their {best}")
        if (new := figures.get("new_value")) is not None and (stale := figures["stale_value"]) is not None:
            clauses.append(
                f"corrected facts get their new value {new:.0f}% of the time (stale: {stale:.0f}%)"
            )
    domains = result.tasks if view is LANGUAGE else []
    for name, texts in {"the domains": domains, "general text": result.general}.items():
        if texts:
            found = text_change("", name, "overall", texts, result.scores[0], result.scores[-1])
            moved = f"{'rose' if found.change > 0 else 'fell'} by {abs(found.change):.1%}"
            noise = " (within the noise of the test rows)" if found.verdict == "cannot tell" else ""
            clauses.append(f"perplexity on {name} {moved}{noise}")
    told = ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
    return f"With {run_name(result)} on {result.stream}, {told}."


def of_pair(board: Board, first: BoardRow, second: BoardRow, view: View) -> str:
    gap = board.difference(first, second, view)
    better, worse = (first, second) if gap.mean * view.score.sign > 0 else (second, first)
    size = estimate_text(replace(gap, mean=abs(gap.mean)), gap.decimals_needed(view.score.decimals))
    finding = f"{better.name} is better than {worse.name}"
    if not gap.excludes_zero:
        finding = f"{first.name} and {second.name} cannot be told apart"
    return f"{finding}: their {view.score.title} differs by {size}."


def of_board(board: Board, view: View) -> str:
    scored, ranked = board.scored(view), board.ranked(view)
    if not scored:
        return f"No row has {view.name} scores."
    if not ranked:
        return f"No row has a rank here. The best mean is that of {_with_score(scored[0], view)}."
    if len(ranked) == 1:
        return (
            f"{_with_score(ranked[0], view)} is the only ranked row, so there is nothing to set it against."
        )
    first = f"{_with_score(ranked[0], view)} ranks first of {len(ranked):,}"
    rivals = [row.name for row in may_be_first(ranked) if row is not ranked[0].row]
    if len(rivals) == len(ranked) - 1:
        return f"{first}, but no row is clearly better than another."
    return f"{first}, though {listed(rivals)} may be first too." if rivals else f"{first}."


def may_be_first(places: Sequence[Standing]) -> list[BoardRow]:
    """The ranked rows that no other row is clearly better than."""
    return [place.row for place in places if place.rank and place.rank.best == 1]


def _with_score(place: Standing, view: View) -> str:
    return f"{place.row.name} ({view.score.title} {place.row.score_text(view)})"
