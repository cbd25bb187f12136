"""What `clbench measure` found: what checkpoints from any trainer forgot and learned."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
from more_itertools import map_reduce

from clbench.reporting import charts
from clbench.reporting.measurement import (
    SHOWN_TEXTS,
    before_and_after,
    checkpoint_sentence,
    checkpoint_table,
    lost_answers_table,
    measurement_sentences,
    overview_table,
    standing_in_budget,
    titled_text,
)
from clbench.reporting.pages import blocks
from clbench.reporting.pages.answers import shortened
from clbench.reporting.pages.blocks import Choice, Figure, Page
from clbench.reporting.pages.run import provenance
from clbench.results.change import Change
from clbench.results.measured import MeasuredResult
from clbench.results.worst import WORST_FILE, WorstText, read_worst


def measurement(result: MeasuredResult, show_text: bool = False) -> Page:
    """`result` must have passed verification."""
    finding, *more = measurement_sentences(result)
    yield blocks.verdict(finding)
    yield from map(blocks.caution if result.over_budget else blocks.text, more)
    if len(result.checkpoints) == 1:
        yield from _checkpoint(result, result.main_checkpoint, show_text)
    else:
        yield blocks.table(overview_table(result))
        yield from _over_checkpoints(result)
        names, standing = [stage.name for stage in result.stages[1:]], standing_in_budget(result)
        labels = {name: f"{name} ({standing[name]})" if standing else name for name in names}
        pages = {labels[name]: partial(_checkpoint, result, name, show_text) for name in names}
        yield blocks.heading("One checkpoint in full")
        yield Choice("Checkpoint", "checkpoint", pages, default=labels[result.main_checkpoint])
    yield from provenance(result)


def _checkpoint(result: MeasuredResult, name: str, show_text: bool) -> Page:
    if len(result.checkpoints) > 1:
        yield blocks.text(checkpoint_sentence(result, name))
    yield from against_the_base(result.changes_at(name), name)
    yield blocks.table(checkpoint_table(result, name))
    if lost := lost_answers_table(result, name):
        yield blocks.table(lost)
    yield blocks.small("Each 95% interval stands alone, so about one verdict in twenty is due to chance.")
    yield from _worst(result, name, show_text)


def _unit(change: Change) -> str:
    """Changes in one unit share a chart."""
    if change.role == "probe":
        return f"probes' {change.quantity}"
    return "texts (%)" if change.relative else "answers (points)"


def _amount(change: Change, value: float) -> float:
    return 100 * value if change.relative else value


def against_the_base(changes: Sequence[Change], subject: str) -> Page:
    for unit, alike in map_reduce((of for of in changes if of.role != "checks"), _unit).items():
        spans = [
            charts.Interval(c.name, *(_amount(c, x) for x in (c.change, *(c.interval or [c.change] * 2))))
            for c in alike
        ]
        quantities = " or ".join(dict.fromkeys(change.quantity for change in alike))
        direction = " A point to the right is forgetting." if alike[0].relative else ""
        yield Figure(
            f"Change in {unit}",
            charts.intervals(spans, f"change in {quantities}"),
            f"{subject} against the base model, with 95% intervals.{direction}",
        )


def _over_checkpoints(result: MeasuredResult) -> Page:
    stages = [stage.name for stage in result.stages]
    if rises := result.general_rises():
        frame = pd.DataFrame(
            {"worst general text": [0, *(100 * rise for rise in rises.values())]}, index=stages
        )
        chart, title = charts.over_stages(frame, stages, "change in perplexity (%)", log=False), "Forgetting"
        if result.budget is None:
            yield Figure(title, chart)
        else:
            yield Figure(
                title, charts.with_limit(chart, 100 * result.budget), "The dashed line is the budget."
            )
    if result.tasks:
        view = result.views()[0]
        by_ratio = not view.score.higher_is_better
        yield Figure(
            "Learning", charts.over_stages(result.matrix()[result.tasks], stages, view.quantity, by_ratio)
        )


def _worst(result: MeasuredResult, stage: str, show_text: bool) -> Page:
    kept = read_worst(result.path.parent) if result.path else ()
    by_set = map_reduce((text for text in kept if text.stage == stage), lambda text: text.name)
    if not by_set:
        return
    yield blocks.heading("The texts that got worst")
    if not show_text:
        yield blocks.small(f"They are in {WORST_FILE}, beside the result. --show-text quotes them here.")
        return
    yield blocks.small(f"Under {stage}. {WORST_FILE} has more.")
    for name, texts in by_set.items():
        header = ["Text", f"{texts[0].quantity} before", "after"]
        if texts[0].answers:
            header += ["Answer before", "Answer after"]
        yield blocks.table_of(name, header, map(_cells, texts[:SHOWN_TEXTS]))


def _cells(worst: WorstText) -> list[str]:
    return [shortened(titled_text(worst)), *before_and_after(worst), *map(shortened, worst.answers or ())]
