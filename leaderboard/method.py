"""A strategy's page: its section of the manual, then its rows with their settings."""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt
from markupsafe import Markup

from clbench.reporting.board import Board, Standing
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Page, link, tag
from clbench.reporting.pages.board import Links
from clbench.reporting.pages.run import settings_table
from clbench.reporting.table import number, rank_text

from .index import Contents

_MANUAL = Path(__file__).with_name("methods.md")
"""A symbolic link into `docs/`, so that an installed package has the text too."""
_MARKDOWN = MarkdownIt("js-default")
for _rule in ("link_open", "link_close"):  # They lead to other pages of the manual, which are not served.
    _MARKDOWN.add_render_rule(_rule, lambda *_: "")
_MOST_ROWS_WITH_SETTINGS = 12


def from_markdown(text: str, inline: bool = False) -> Markup:
    """Renders `text`, which must be clbench's own and never a user's. `inline` leaves out the paragraph."""
    return Markup(_MARKDOWN.renderInline(text) if inline else _MARKDOWN.render(text))


@cache
def _sections() -> dict[str, str]:
    """The manual's sections, each under the names of the strategies in its heading."""
    found = re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", _MANUAL.read_text("utf-8"), re.MULTILINE)
    return {name: body for heading, body in found for name in re.findall("`(.+?)`", heading)}


def strategies(contents: Contents) -> list[str]:
    used = {entry.run.strategy for board in contents.boards.values() for entry in board.entries}
    return sorted(used | _sections().keys())


def method(strategy: str, contents: Contents, links: Links) -> Page:
    for part in strategy.split("+"):
        yield tag("h1", part)
        if part in _sections():
            yield from_markdown(_sections()[part])
        else:
            yield blocks.text(
                "The manual does not describe this strategy. Its runs' commands say where its code is."
            )
    places = [
        (board, place)
        for board in contents.boards.values()
        if links.board(board) and any(entry.run.strategy == strategy for entry in board.entries)
        for place in board.standings(board.views[0])
        if place.row.entries and place.row.entries[0].run.strategy == strategy
    ]
    yield blocks.heading("Its rows")
    if not places:
        yield blocks.text("It has none among these results.")
        return
    lines = (_line(contents.titles[board.key], board, place, links) for board, place in places)
    yield blocks.table_of("", ["Board", "Row", "Rank", "Score", "Runs", "Tuned"], lines)
    yield blocks.heading("Its settings")
    yield blocks.small("Change one with --set KEY=VALUE. clbench list says what each means.")
    for board, place in places[:_MOST_ROWS_WITH_SETTINGS]:
        run = place.row.entries[0].run
        tables = [settings_table(run)]
        if run.submission:
            score = run.views()[0].score
            trials = [
                [
                    " ".join(f"{key}={value}" for key, value in trial.settings.items()),
                    "diverged" if trial.score is None else number(trial.score, score.decimals),
                ]
                for trial in run.submission.trials
            ]
            tables.insert(
                0, blocks.table_of("Tuning trials", ["Settings", f"{score.title} on validation data"], trials)
            )
        yield blocks.details(f"{place.row.name} on {contents.titles[board.key]}", *tables)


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
