"""The frame around every page."""

import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import streamlit as st

from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import SCRIPT, STYLE, Page, link, tag

from . import address, screens
from .address import LINKS
from .index import Contents, index_for
from .render import render

_HOME = "overview"
_PAGES = {
    _HOME: "Which method?",
    "boards": "Boards",
    "tradeoffs": "Trade-offs",
    "run": "A run",
    "compare": "Compare",
    "model": "Your model",
    "methods": "Methods",
    "papers": "Papers",
}
_OF_A_BOARD = ("boards", "tradeoffs", "run", "compare")
# Drawn here, because Streamlit would fetch a named icon from the web.
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">'
    '<path fill="#2f7ed8" d="M1 7h4v8H1zM6 1h4v14H6zM11 10h4v5h-4z"/></svg>'
)
_MARGINS = "[data-testid='stMainBlockContainer'] {padding: 2.8rem min(2rem, 4vw); max-width: 90rem}"
_SCRIPTS = SCRIPT + Path(__file__).with_name("navigation.js").read_text("utf-8")
_MOST_PROBLEMS_LISTED = 200


def main(arguments: Sequence[str]) -> None:
    """Draws the page that the visitor asked for. `arguments` are those of `index_for`."""
    st.set_page_config(page_title="clbench", page_icon=_ICON, layout="wide")
    st.html(f"<style>{_MARGINS}{STYLE}</style>")
    st.html(
        f"<script>if (!window.clbench) {{window.clbench = true; {_SCRIPTS}}}</script>",
        unsafe_allow_javascript=True,
    )
    pages = [
        st.Page(partial(_show, name, arguments), title=title, url_path=name, default=name == _HOME)
        for name, title in _PAGES.items()
    ]
    st.navigation(pages, position="top").run()


def _show(page: str, arguments: Sequence[str]) -> None:
    with st.spinner("Reading results"):
        contents = index_for(*arguments).contents()
    render([*_problems(contents.problems), *_your_runs(contents)])
    if contents.boards or page not in _OF_A_BOARD:
        with address.synced(page):
            getattr(screens, page)(contents)
    if not contents.boards and page in (_HOME, *_OF_A_BOARD):
        folders = ", ".join(map(str, contents.folders))
        advice = f"You have no runs in {folders} yet. Make one, then reload this page:"
        render([blocks.command(_first_run(contents.folders), advice)])


def _problems(problems: Sequence[str]) -> Page:
    if problems:
        more = ["clbench verify names the rest."] if len(problems) > _MOST_PROBLEMS_LISTED else []
        summary = tag("summary", f"Files left out: {len(problems):,}")
        listing = blocks.bullets([*map(blocks.message, problems[:_MOST_PROBLEMS_LISTED]), *more])
        yield tag("details", summary, listing, class_="caution", open="" if len(problems) <= 3 else None)


def _your_runs(contents: Contents) -> Page:
    sentences = []
    if contents.latest_own:
        board = contents.boards[contents.latest_own]
        own = ((row, n, of) for row in board.rows for n, of in enumerate(row.entries) if not of.shipped)
        row, number, entry = max(own, key=lambda found: found[2].run.finished_at)
        run = link(f"{row.name}, seed {entry.run.seed}", LINKS.run(board, board.views[0], row, number))
        sentences += [
            "Your latest run is ",
            run,
            ", on ",
            link(contents.titles[board.key], LINKS.board(board)),
            ". ",
        ]
    if contents.studies:
        study = contents.studies[0]
        sentences += [
            "The latest on your model is ",
            link(study.title, f"model?result={address.study_key(study)}"),
            ".",
        ]
    if sentences:
        yield blocks.small(*sentences)


def _first_run(folders: Sequence[Path]) -> str:
    """A command whose result this app will find."""
    watched = [folder for folder in folders if not folder.is_file()]
    elsewhere = watched and Path("runs") not in watched
    out = ["--out", str(watched[0])] if elsewhere else []
    return shlex.join(["clbench", "run", "--strategy", "cacpt", "--stream", "domains", *out])
