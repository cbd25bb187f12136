"""Everything that one run's result holds."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from markupsafe import Markup

from clbench.config.views import COSTS, QUESTIONS, View
from clbench.reporting import charts, verdicts
from clbench.reporting.families import about_run
from clbench.reporting.pages import blocks
from clbench.reporting.pages.answers import sample_answers
from clbench.reporting.pages.blocks import Choice, Figure, Page, tag
from clbench.reporting.pages.retention import by_age
from clbench.reporting.run import cost_cells, run_tables
from clbench.reporting.run_notes import scoring_basis
from clbench.reporting.table import number
from clbench.results.classification import ClassificationResult
from clbench.results.schema import Result

_MOST_CURVES = 8


def run(result: Result, view: View, show_text: bool = False) -> Page:
    """`result` must have passed verification. Only with `show_text` is any cell of its data quoted."""
    if view.name not in result.outcomes():
        view = result.headline_score()[0]
        yield blocks.caution(f"This strategy needs the task's identity, so its {view.name} scores are shown.")
    yield blocks.verdict(verdicts.of_run(result, view))
    yield blocks.introduced(about_run(result))
    yield _metrics(result, view)
    if basis := scoring_basis(result):
        yield blocks.caution(" ".join(basis))
    yield from _scores(result, view)
    yield from _training(result)
    yield from _diagnostics(result, show_text)
    yield from sample_answers(result, show_text)
    yield blocks.heading("Tables")
    yield from map(blocks.table, run_tables(result))
    if isinstance(result, ClassificationResult) and result.notes and not show_text:
        left_out = "Its notes may quote labels, so they are left out. result.json and --show-text give them."
        result = result.model_copy(update={"notes": [left_out]})
    yield from provenance(result)


def _metrics(result: Result, view: View) -> Markup:
    figures = result.outcomes()[view.name].figures | result.cost.model_dump()
    items = (
        tag(
            "div",
            tag("dt", measure.title),
            tag("dd", number(value / measure.unit, measure.decimals)),
            title=measure.meaning,
        )
        for measure in (*view.measures, *COSTS)
        if (value := figures[measure.key]) is not None
    )
    return tag("dl", *items, class_="metrics")


def _scores(result: Result, view: View) -> Page:
    """A score where lower is better has no bounds, so it is drawn by its ratio to the base model's."""
    matrix, by_ratio = result.matrix(view.matrix), not view.score.higher_is_better
    ends = matrix[[stage.step is None for stage in result.stages]]
    if not result.stages[0].tasks_done and result.stages[0].step is None:
        yield _learned_and_forgotten(result, ends, view, by_ratio)
    colours = "Blue is better than the base model, and orange is worse." if by_ratio else ""
    yield Figure(
        f"{view.quantity.capitalize()} matrix",
        charts.heat_map(ends, ",.1f", None if by_ratio else 100),
        colours,
    )
    title = view.quantity if by_ratio else f"{view.quantity} (0 to 100)"
    yield Figure("Over the stream", charts.over_stages(matrix, list(ends.index), title, log=by_ratio))
    if view is QUESTIONS and len(result.tasks) > 1:
        yield by_age({result.strategy: [(result.tasks, result.outcomes()[view.name].samples)]})


def _learned_and_forgotten(result: Result, ends: pd.DataFrame, view: View, by_ratio: bool) -> Figure:
    """`ends` has the base model's row, and then one for the end of each task."""
    ends = ends.reindex(columns=result.tasks)

    def change(task: int, start: int, end: int) -> float:
        before, after = ends.iat[start, task], ends.iat[end, task]
        return 100 * (after / before - 1) if by_ratio else after - before

    count = len(result.tasks)
    changes = [[change(i, i, i + 1), change(i, i + 1, count)] for i in range(count)]
    table = pd.DataFrame(changes, index=result.tasks, columns=["while trained", "afterwards"])
    title = f"change in {view.quantity} ({'%' if by_ratio else 'points'})"
    better, worse = ("left", "right") if by_ratio else ("right", "left")
    caption = f"A bar to the {better} is learning, and one to the {worse} is forgetting."
    if table.isna().any(axis=None):
        caption += " A task that was not scored just before its training has no bar for that."
    return Figure("Learned, then forgotten", charts.bars(table, title), caption)


def _training(result: Result) -> Page:
    """The steps of all tasks are counted along one axis."""
    by_name: dict[str, dict[str, list[tuple[float, float]]]] = {"loss": {}}
    done = 0
    for task, losses in result.training_loss.items():
        # Where there is a penalty, the curves hold the loss without it.
        for name, curve in ({"loss": dict(enumerate(losses, 1))} | result.curves.get(task, {})).items():
            if curve:
                by_name.setdefault(name, {})[task] = [(done + step, curve[step]) for step in sorted(curve)]
        done += len(losses)
    drawn = [name for name, series in by_name.items() if series]
    for name in drawn[:_MOST_CURVES]:
        title = {"loss": "Training loss", "penalty": "Penalty"}.get(name, f"Logged: {name}")
        caption = "Without the penalty." if name == "loss" and "penalty" in by_name else ""
        yield Figure(title, charts.curves(by_name[name], "optimiser step", name), caption)
    if more := drawn[_MOST_CURVES:]:
        yield blocks.small(f"The result also has curves of {verdicts.listed(more)}.")


def _diagnostics(result: Result, show_text: bool) -> Page:
    def by_position(name: str) -> Page:
        series = {
            stage: list(enumerate(losses, 1)) for stage, losses in result.loss_by_position(name).items()
        }
        yield Figure(
            f"Loss by token position in {name}",
            charts.curves(series, "position in the window", "loss (nats)"),
        )

    def features(colour: str) -> Page:
        points = pd.DataFrame(result.feature_points())
        if not show_text:
            points["label"] = [f"class {code + 1}" for code in points["label"].factorize()[0]]
        yield Figure("Features (t-SNE)", charts.feature_map(points, colour))

    if result.loss_by_position(result.tasks[0]):
        yield Choice("Text", "text", {name: partial(by_position, name) for name in result.data})
    if "routing" in result.matrices:
        caption = "The share of each task's test rows that each expert or prompt gets at the end."
        yield Figure("Routing", charts.heat_map(result.matrix("routing"), ".0%", most=1), caption)
    if result.feature_points():
        yield Choice(
            "Colour by", "colour", {colour: partial(features, colour) for colour in ("task", "label")}
        )


def provenance(result: Result) -> Page:
    yield blocks.heading("Repeat it")
    yield blocks.command(result.command)
    yield from (blocks.small(blocks.message(note)) for note in result.notes)
    yield blocks.details("Settings", _settings_table(result))
    facts = {"finished": result.finished_at} | cost_cells(result.cost)
    facts |= {f"model {key}": value for key, value in result.model.model_dump().items()}
    facts |= {f"code of {name}": str(code) for name, code in result.code.items()}
    facts |= {"data fingerprint": result.data_fingerprint} | result.hardware | result.versions
    yield blocks.details("Cost and origin", blocks.table_of("", ["Fact", "Value"], _as_text(facts)))


def _settings_table(result: Result) -> Markup:
    """All settings. Those that were changed come first, and then the strategy's own."""
    pairs = sorted(
        _as_text(result.flat_settings()),
        key=lambda pair: (pair[0] not in result.overrides, "." not in pair[0]),
    )
    rows = [[key, value, "yes" if key in result.overrides else ""] for key, value in pairs]
    return blocks.table_of("", ["Setting", "Value", "Changed"], rows)


def _as_text(values: Mapping[str, Any]) -> Sequence[tuple[str, str]]:
    return [(key, value if isinstance(value, str) else json.dumps(value)) for key, value in values.items()]
