"""What `clbench advise` tried, and what it recommends."""

import pandas as pd

from clbench.reporting import charts
from clbench.reporting.advice import advice_sentences, advice_tables, named_choices
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Figure, Page
from clbench.reporting.pages.measurement import against_the_base
from clbench.reporting.table import number, percent
from clbench.results.advice import Advice, Trial


def advice(found: Advice) -> Page:
    finding, *more = advice_sentences(found)
    yield blocks.verdict(finding)
    yield from map(blocks.text, more)
    if best := found.recommended:
        yield blocks.command(best.command, "To train the recommendation")
    if any(trial.points for trial in found.trials):
        yield _search(found)
    if best:
        yield from against_the_base(best.changes, "The recommendation, on test rows,")
    yield from map(blocks.table, advice_tables(found))
    if found.trials:
        header = ["Trial", "State", "Time (s)", "Scale", "Domain perplexity", "General perplexity"]
        lines = (_trial_cells(found, trial) for trial in found.trials)
        yield blocks.details("All trials", blocks.table_of("On validation rows", header, lines))
    yield blocks.heading("Repeat it")
    purpose = "To search again, or for longer" if found.finished else "To finish the search"
    yield blocks.command(found.command, purpose)
    if found.plain:
        yield blocks.command(found.plain.command, "To run the best plain training")
    yield from (blocks.small(blocks.message(note)) for note in found.notes)


def _search(found: Advice) -> Figure:
    chosen = {choice.trial: name for name, choice in reversed(named_choices(found).items())}
    points = pd.DataFrame(
        {
            "number": place,
            "trial": trial.label,
            "strategy": trial.strategy,
            "scale": point.scale,
            "forgetting": 100 * point.general_rise,
            "learning": 100 * found.domain_change(point),
            "chosen": chosen.get(place) if point is trial.held else None,
        }
        for place, trial in enumerate(found.trials)
        for point in trial.points
    )
    return Figure(
        "Learning against forgetting",
        charts.search(points, 100 * found.budget),
        "On validation rows; lower and further left is better. Forgetting is that of the worst general "
        "text, with a margin for noise. The dashed line is the budget.",
    )


def _trial_cells(found: Advice, trial: Trial) -> list[str]:
    """At the scale that holds the budget."""
    figures = ["-", "-", "-" if trial.stopped_rise is None else percent(trial.stopped_rise)]
    if held := trial.held:
        figures = [f"{held.scale:.2f}", percent(found.domain_change(held)), percent(held.general_rise)]
    return [trial.label, trial.state, number(trial.seconds, 0), *figures]
