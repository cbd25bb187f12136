"""What the shipped results show about a claim. Evidence names rows, and counts every board that has them."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from markupsafe import Markup
from pydantic import BaseModel, ConfigDict

from clbench.config.views import LANGUAGE, QUESTIONS
from clbench.reporting.board import Board
from clbench.reporting.pages.blocks import Links, link, tag
from clbench.reporting.rows import BASE_MODEL, BoardRow
from clbench.reporting.table import estimate_text, number
from clbench.results.differences import Contender, difference
from clbench.results.intervals import Estimate
from clbench.results.outcome import RunSamples, Samples, Shares, score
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
    """In perplexity, it may fall short by this share of the loss that the rival took off the base model's."""

    def findings(self, board: Board, links: Links) -> Iterator[Finding]:
        for row, rivals in self._contests(board):
            best_first = (place.row for place in board.scored(board.views[0]) if place.row in rivals)
            gaps = [self._gap(board, row, rival, links) for rival in best_first]
            side, rival, text = min(gaps, key=lambda gap: _SIDES.index(gap.side))
            names = {rival.name.split()[0] for rival in rivals}
            if missing := [name for name in self.against if name.split()[0] not in names]:
                side = "undecided" if side == "for" else side
                text += f" This board has no row for {', '.join(missing)}."
            # Scores are a fair contest only where both sides were tuned alike, as on a ranked board.
            counts = _is_ranked if self.measure == "score" else decides
            yield Finding(side, counts(board, row) and counts(board, rival), text)

    def _contests(self, board: Board) -> Iterator[tuple[BoardRow, list[BoardRow]]]:
        rows = {row.name: row for row in board.rows if row.samples(board.views[0])}
        endings = [name.removeprefix(self.row) for name in rows if f"{name} ".startswith(f"{self.row} ")]
        for ending in sorted(endings):
            row = rows[self.row + ending]
            rivals = [rows[name + ending] for name in self.against if name + ending in rows]
            # Any strategy learns less and forgets less at a lower rate, and only the score weighs both.
            if self.measure != "score":
                rivals = [rival for rival in rivals if _rate(rival) == _rate(row)]
            if rivals:
                yield row, rivals

    def _gap(self, board: Board, row: BoardRow, rival: BoardRow, links: Links) -> _Gap:
        if self.measure != "score":
            return self._gap_in_perplexity(board, row, rival, links)
        view = board.views[0]
        gap = board.difference(row, rival, view)
        text = Markup("{}: {} {}, {} {}. They differ by {}.").format(
            f"{view.score.title} ({view.name})" if view.tells_task else view.score.title,
            named(board, row, links),
            row.score_text(view, with_margin=False),
            named(board, rival, links),
            rival.score_text(view, with_margin=False),
            estimate_text(gap, gap.decimals_needed(view.score.decimals)),
        )
        return _Gap(side_of(Estimate(view.score.sign * gap.mean, gap.margin)), rival, text)

    def _gap_in_perplexity(self, board: Board, row: BoardRow, rival: BoardRow, links: Links) -> _Gap:
        base = board.entries[0].base[LANGUAGE.name]
        if self.measure == "general":
            title, shares = "general perplexity", in_nats(board, board.run.general)
            ours, theirs = (each.samples(LANGUAGE) for each in (row, rival))
        else:
            title, shares = "perplexity just after training", in_nats(board, board.run.tasks)
            ours, theirs = map(_just_trained, (row, rival))
        our_loss, their_loss = (fmean(score(run, shares) for run in runs) for runs in (ours, theirs))
        gap = difference(Contender(ours, row.pairs), Contender(theirs, rival.pairs), shares)
        slack = self.within * abs(score(base.samples, shares) - their_loss)
        text = Markup("{}: {} {}, {} {}. That is {}{}.").format(
            title,
            named(board, row, links),
            number(math.exp(our_loss)),
            named(board, rival, links),
            number(math.exp(their_loss)),
            in_percent(gap),
            f", where up to {math.expm1(slack):+.1%} is allowed" if slack else "",
        )
        return _Gap(side_of(Estimate(slack - gap.mean, gap.margin)), rival, text)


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
            text = named(board, row, links) + f": {avg_acc} / {fa} / {fm}."
            runs = row.samples(view)
            level = {
                name: Samples(self.reaches * of.sizes, of.sizes, self.reaches) for name, of in runs[0].items()
            }
            lead = difference(
                Contender(runs, row.pairs), Contender([level] * len(runs), row.pairs), board.shares(view)
            )
            yield Finding(side_of(lead), _is_ranked(board, row), text)


class Answers(Part):
    """The claim that a row ends with more right answers to its tasks' questions than the base model gave."""

    answers_more: str
    beside: str
    """A row whose score is shown too."""

    def findings(self, board: Board, links: Links) -> Iterator[Finding]:
        row, base, other = map(board.row, (self.answers_more, BASE_MODEL, self.beside))
        if not (row and base and (runs := row.samples(QUESTIONS))):
            return
        untrained = Contender(base.samples(QUESTIONS) * len(runs), row.pairs)
        lead = difference(Contender(runs, row.pairs), untrained, board.shares(QUESTIONS))
        text = Markup("{} answers {}% of the questions, which is {} points more than the base model.").format(
            named(board, row, links), row.score_text(QUESTIONS, with_margin=False), estimate_text(lead, 1)
        )
        if other and other.samples(QUESTIONS):
            score_text = other.score_text(QUESTIONS, with_margin=False)
            text += Markup(" {} answers {}%.").format(named(board, other, links), score_text)
        yield Finding(side_of(lead), decides(board, row), text)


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


def _is_ranked(board: Board, row: BoardRow) -> bool:
    return bool(board.name) and any(place.row is row for place in board.ranked(board.views[0]))


def _rate(row: BoardRow) -> float:
    return float(row.entries[0].run.settings["lr"])


def in_nats(board: Board, texts: Sequence[str]) -> Shares:
    """Weights that turn the bits per byte of `texts` into the log of their mean perplexity."""
    samples, sizes = board.entries[0].outcomes[LANGUAGE.name].samples, board.run.data
    return {
        name: math.log(2) * float(samples[name].sizes.sum()) / sizes[name].eval_tokens / len(texts)
        for name in texts
    }


def in_percent(gap: Estimate) -> str:
    """A difference in loss as a change in perplexity, with its 95% interval."""
    text = f"{math.expm1(gap.mean):+.1%}"
    if gap.margin is None:
        return text
    return f"{text} ({math.expm1(gap.mean - gap.margin):+.1%} to {math.expm1(gap.mean + gap.margin):+.1%})"


def _just_trained(row: BoardRow) -> list[RunSamples]:
    """Each run's scores on each domain right after its training."""
    runs: list[RunSamples] = []
    for result in (load_result(entry.path) for entry in row.entries):
        stages = zip(result.tasks, at_task_ends(result.stages, result.scores), strict=True)
        runs.append({task: stage[task].samples() for task, stage in stages})
    return runs


def named(board: Board, row: BoardRow, links: Links) -> Markup:
    """The row's name, as a link to its runs."""
    name, tuned = link(row.name, links.run(board, board.views[0], row)), row.tuned_settings()
    return name + f" (tuned to {tuned})" if tuned else name
