"""A strategy's page: its idea, a command, its section of the manual, and its rows."""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt
from markupsafe import Markup

from clbench.reporting import captions
from clbench.reporting.board import Board, Standing
from clbench.reporting.families import about_part, about_run
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Links, Page, link, tag
from clbench.reporting.table import number, rank_text
from clbench.results.about import built_in_strategies
from clbench.results.schema import Result

from .index import Contents

_MANUAL = Path(__file__).with_name("methods.md")
"""A symbolic link into `docs/`, so that an installed package has the text too."""
_MARKDOWN = MarkdownIt("js-default")
for _rule in ("link_open", "link_close"):  # They lead to other pages of the manual, which are not served.
    _MARKDOWN.add_render_rule(_rule, lambda *_: "")


def from_markdown(text: str, inline: bool = False) -> Markup:
    """Renders `text`, which must be clbench's own and never a user's. `inline` leaves out the paragraph."""
    return Markup(_MARKDOWN.renderInline(text) if inline else _MARKDOWN.render(text))


@cache
def manual_sections() -> dict[str, str]:
    """The manual's sections, each under the names of the strategies in its heading."""
    found = re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", _MANUAL.read_text("utf-8"), re.MULTILINE)
    return {name: body for heading, body in found for name in re.findall("`(.+?)`", heading)}


def _a_run_of_each(contents: Contents) -> dict[str, Result]:
    """A user's class may have the name of a built-in strategy, whose page it must not take over."""
    runs = (entry.run for board in contents.boards.values() for entry in board.entries)
    return {run.strategy: run for run in runs if run.strategy not in built_in_strategies()}


def strategies(contents: Contents) -> dict[str, str]:
    """Those that are built in or have runs, each with its label in a list."""
    found = built_in_strategies() | {name: about_run(run) for name, run in _a_run_of_each(contents).items()}
    return {name: f"{name} · {found[name].full_name}" for name in sorted(found)}


def method(strategy: str, contents: Contents, links: Links) -> Page:
    run = _a_run_of_each(contents).get(strategy)
    about = about_run(run) if run else about_part(strategy)
    yield tag("h1", about.full_name)
    yield blocks.legend([about.family])
    if about.idea:
        yield blocks.verdict(about.idea)
    command = captions.on_your_data(run, with_settings=False) if run else captions.strategy_command(strategy)
    yield blocks.command(command, captions.ON_YOUR_DATA)
    yield blocks.small(
        blocks.message("`--set KEY=VALUE` changes a setting, and `clbench list` shows them all.")
    )
    for part in strategy.split("+"):
        if part in manual_sections():
            yield blocks.heading(f"How {part} works")
            yield from_markdown(manual_sections()[part])
    places = [
        (board, place)
        for board in contents.boards.values()
        if links.board(board) and any(entry.run.strategy == strategy for entry in board.entries)
        for place in board.standings(board.views[0])
        if place.row.entries and place.row.entries[0].run.strategy == strategy
    ]
    if not places:
        return
    yield blocks.heading("Its rows")
    lines = (_line(contents.titles[board.key], board, place, links) for board, place in places)
    yield blocks.table_of("", ["Board", "Row", "Rank", "Score", "Runs", "Tuned"], lines)
    for board, place in places:
        if submission := place.row.submission:
            score = board.views[0].score
            trials = [
                [
                    " ".join(f"{key}={value}" for key, value in trial.settings.items()),
                    "diverged" if trial.score is None else number(trial.score, score.decimals),
                ]
                for trial in submission.trials
            ]
            table = blocks.table_of("", ["Settings", f"{score.title} on validation data"], trials)
            yield blocks.details(f"Tuning trials of {place.row.name} on {board.name}", table)


def _line(title: str, board: Board, place: Standing, links: Links) -> list[str]:
    view, row = board.views[0], place.row
    return [
        link(title, links.board(board)),
        link(row.name, links.run(board, view, row)),
        rank_text(place.rank, len(board.ranked(view))) if place.rank else "none",
        f"{view.score.title} {row.score_text(view)}",
        str(len(row.entries)),
        row.tuned_settings(),
    ]
