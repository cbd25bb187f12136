"""What the shipped results show about a claim. Evidence names rows, and counts every board that has them."""

from collections.abc import Iterator, Sequence
from statistics import fmean, geometric_mean
from typing import Literal, NamedTuple

from markupsafe import Markup
from more_itertools import flatten, map_reduce
from pydantic import BaseModel, ConfigDict

from clbench.reporting.board import Board
from clbench.reporting.pages.blocks import joined, link, tag
from clbench.reporting.pages.board import Links
from clbench.reporting.rows import BoardRow
from clbench.reporting.table import estimate_text, number
from clbench.results.differences import Contender, difference
from clbench.results.intervals import Estimate
from clbench.results.outcome import RunSamples, Samples, score
from clbench.results.schema import at_task_ends
from clbench.results.store import load_result

from .method import from_markdown

Side = Literal["against", "undecided", "for"]
_SIDES: tuple[Side, ...] = ("against", "undecided", "for")
_DECIDING_RUNS = 3


class Finding(NamedTuple):
    side: Side
    decides: bool
    """Whether its rows have ranks on a ranked board, or have three runs each in a shipped study."""
    text: Markup


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Gap(NamedTuple):
    side: Side
    rival: BoardRow
    text: Markup


class Comparison(Part):
    """The claim that a row beats each of some others, where all have the same changed settings."""

    row: str
    against: list[str]
    measure: Literal["score", "general", "just trained"] = "score"
    within: float = 0
    """It may fall short by this share of what the rival gained over the base model."""

    def findings(self, board: Board, links: Links) -> Iterator[Finding]:
        for row, rivals in self._contests(board):
            gaps = [self._gap(board, row, rival) for rival in sorted(rivals, key=lambda r: -_merit(board, r))]
            side, rival, text = min(gaps, key=lambda gap: _SIDES.index(gap.side))
            names = {rival.name.split()[0] for rival in rivals}
            if missing := [name for name in self.against if name.split()[0] not in names]:
                side = "undecided" if side == "for" else side
                text += f" This board has no row for {', '.join(missing)}."
            # Off a ranked board, the best settings were picked by their test scores, which settles nothing.
            counts = _is_ranked if self.measure == "score" else decides
            yield Finding(
                side,
                counts(board, row) and counts(board, rival),
                text + linked_runs(board, [row, rival], links),
            )

    def _contests(self, board: Board) -> list[tuple[BoardRow, list[BoardRow]]]:
        """For the score, which weighs learning against forgetting, each side has its best settings."""
        rows = {row.name: row for row in board.rows if row.samples(board.views[0])}
        endings = [name.removeprefix(self.row) for name in rows if f"{name} ".startswith(f"{self.row} ")]
        contests = [
            (rows[self.row + ending], rivals)
            for ending in sorted(endings)
            if (rivals := [rows[name + ending] for name in self.against if name + ending in rows])
        ]
        if self.measure != "score":
            return contests

        def best(among: Sequence[BoardRow]) -> BoardRow:
            return max(among, key=lambda row: _merit(board, row))

        finals = []
        for alike in map_reduce(contests, lambda contest: _is_ranked(board, contest[0])).values():
            ours, theirs = zip(*alike, strict=True)
            by_strategy = map_reduce(flatten(theirs), lambda rival: rival.name.split()[0])
            finals.append((best(ours), list(map(best, by_strategy.values()))))
        return finals

    def _gap(self, board: Board, row: BoardRow, rival: BoardRow) -> _Gap:
        view = board.views[0]
        names = board.run.general if self.measure == "general" else board.run.tasks
        shares = board.shares(view) if self.measure == "score" else dict.fromkeys(names, 1 / len(names))
        if self.measure == "just trained":
            (ours, our_figure), (theirs, their_figure) = map(_just_trained, (row, rival))
            title, figures = "perplexity just after training", [number(our_figure), number(their_figure)]
            gap = difference(Contender(ours, row.pairs), Contender(theirs, rival.pairs), shares)
        else:
            shown, theirs = view.score if self.measure == "score" else view.forgetting, rival.samples(view)
            title, figures = (
                shown.title,
                [estimate_text(r.estimate(shown, view), shown.decimals, False) for r in (row, rival)],
            )
            gap = board.difference(row, rival, view, shares)
        slack = 0.0
        if self.within and (base := board.entries[0].base):
            slack = self.within * abs(
                fmean(score(run, shares) for run in theirs) - score(base.samples, shares)
            )
        lead = Estimate(view.score.sign * gap.mean + slack, gap.margin)
        decimals = lead.decimals_needed(view.score.decimals)
        unit = "points" if view.score.higher_is_better else "bits/byte"
        text = Markup("{}: {} {}, {} {}. They differ by {} {}{}.").format(
            f"{title} ({view.name})" if view.tells_task else title,
            named(row),
            figures[0],
            named(rival),
            figures[1],
            estimate_text(gap, decimals),
            unit,
            f", where up to {number(slack, decimals)} is allowed" if slack else "",
        )
        return _Gap(side_of(lead), rival, text)


class Level(Part):
    """The claim that a row reaches some final accuracy, on streams like the paper's."""

    row: str
    streams: list[str]
    reaches: float

    def findings(self, board: Board, links: Links) -> Iterator[Finding]:
        view, row = board.views[0], board.row(self.row)
        if board.run.stream in self.streams and row and row.samples(view):
            fa, fm, avg_acc = (
                estimate_text(row.estimate(m, view), m.decimals, m == view.score) for m in view.measures
            )
            text = named(row) + f": {avg_acc} / {fa} / {fm}." + linked_runs(board, [row], links)
            runs = row.samples(view)
            level = {
                name: Samples(self.reaches * of.sizes, of.sizes, self.reaches) for name, of in runs[0].items()
            }
            lead = difference(
                Contender(runs, row.pairs), Contender([level] * len(runs), row.pairs), board.shares(view)
            )
            yield Finding(side_of(lead), _is_ranked(board, row), text)


class Positions(Part):
    """The claim that the base model's loss on general text starts so many nats above where it settles."""

    first_token_higher_by: float

    def findings(self, board: Board, links: Links) -> Iterator[Finding]:
        row = next(place.row for place in board.standings(board.views[0]) if place.row.entries)
        if not board.run.general:
            return
        result = load_result(row.entries[0].path)
        curves = [
            curve for name in result.general for curve in list(result.loss_by_position(name).values())[:1]
        ]
        if curves:
            first, later = fmean(c[0] for c in curves), fmean(fmean(c[len(c) // 2 :]) for c in curves)
            text = Markup(
                "the base model's loss on general text is {:.1f} at the first token, and {:.1f} in the "
                "second half of a window. {}"
            ).format(first, later, link("A run", links.run(board, board.views[0], row)))
            yield Finding(
                "for" if first - later > self.first_token_higher_by else "against",
                decides(board, row),
                text,
            )


class Recorded(Part):
    """A measurement that is in no shipped result, with its source."""

    recorded: str
    side: Side

    def finding(self) -> Finding:
        return Finding(
            self.side,
            False,
            tag("em", "Not among the shipped results: ") + from_markdown(self.recorded, inline=True),
        )


def side_of(lead: Estimate) -> Side:
    return "undecided" if not lead.excludes_zero else "for" if lead.mean > 0 else "against"


def decides(board: Board, row: BoardRow) -> bool:
    """Whether a finding about `row` counts towards a verdict that is not provisional."""
    if board.name:
        return _is_ranked(board, row)
    return not board.is_trial and len(row.pairs) >= _DECIDING_RUNS


def _merit(board: Board, row: BoardRow) -> float:
    view = board.views[0]
    return view.score.sign * fmean(score(run, board.shares(view)) for run in row.samples(view))


def _is_ranked(board: Board, row: BoardRow) -> bool:
    return bool(board.name) and any(place.row is row for place in board.ranked(board.views[0]))


def _just_trained(row: BoardRow) -> tuple[list[RunSamples], float]:
    """Each run's scores on each domain right after its training, and their mean perplexity."""
    runs: list[RunSamples] = []
    perplexities = []
    for result in (load_result(entry.path) for entry in row.entries):
        stages = zip(result.tasks, at_task_ends(result.stages, result.scores), strict=True)
        windows = {task: stage[task] for task, stage in stages}
        runs.append({task: scores.samples() for task, scores in windows.items()})
        perplexities.append(geometric_mean(scores.perplexity() for scores in windows.values()))
    return runs, fmean(perplexities)


def named(row: BoardRow) -> Markup:
    name, tuned = tag("code", row.name), row.tuned_settings()
    return name + f" (tuned to {tuned})" if tuned else name


def linked_runs(board: Board, rows: Sequence[BoardRow], links: Links) -> Markup:
    def seeds(row: BoardRow) -> Markup:
        each = (
            link(str(pair.seed), links.run(board, board.views[0], row, n)) for n, pair in enumerate(row.pairs)
        )
        return Markup.escape(f"{row.name}, {'seeds' if len(row.pairs) > 1 else 'only seed'} ") + joined(
            ", ", each
        )

    return " " + tag("small", "Runs: ", joined("; ", map(seeds, rows)), ".")
