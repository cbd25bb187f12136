"""What `clbench measure` found: what checkpoints from any trainer forgot and learned."""

from collections.abc import Sequence

import pandas as pd
from more_itertools import map_reduce

from clbench.reporting import charts
from clbench.reporting.measurement import (
    SHOWN_TEXTS,
    before_and_after,
    measurement_sentences,
    measurement_tables,
    titled_text,
)
from clbench.reporting.pages import blocks
from clbench.reporting.pages.answers import shortened
from clbench.reporting.pages.blocks import Figure, Page
from clbench.reporting.pages.run import provenance
from clbench.results.change import Change
from clbench.results.measured import MeasuredResult
from clbench.results.worst import WORST_FILE, WorstText, read_worst


def measurement(result: MeasuredResult, show_text: bool = False) -> Page:
    """`result` must have passed verification."""
    last = result.stages[-1].name
    finding, *more = measurement_sentences(result)
    yield blocks.verdict(finding)
    yield from map(blocks.caution if result.over_budget else blocks.text, more)
    yield from against_the_base(result.last_changes, last)
    if len(result.checkpoints) > 1:
        yield from _over_checkpoints(result)
    yield from map(blocks.table, measurement_tables(result))
    yield blocks.small(
        "The 95% intervals are paired, and allow for the choice of scored rows. Each stands alone, so among "
        "twenty that did not change, expect one verdict by chance."
    )
    yield from _worst(result, last, show_text)
    yield from provenance(result)


def _unit(change: Change) -> str:
    """Changes in one unit share a chart."""
    if change.role == "probe":
        return f"probes' {change.quantity}"
    return "texts (%)" if change.relative else "answers (points)"


def _amount(change: Change, value: float) -> float:
    return 100 * value if change.relative else value


def against_the_base(changes: Sequence[Change], subject: str) -> Page:
    for unit, alike in map_reduce(changes, _unit).items():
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
