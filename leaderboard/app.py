"""The frame around every page."""

import json
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

import streamlit as st
from markupsafe import Markup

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
    with st.spinner("Reading results"):
        contents = index_for(*arguments).contents()
    pages = [
        st.Page(partial(_show, name, contents), title=title, url_path=name, default=name == _HOME)
        for name, title in _PAGES.items()
    ]
    st.navigation(pages, position="hidden").run()


def _show(page: str, contents: Contents) -> None:
    render([_menu(page, contents), *_problems(contents.problems), *_your_runs(contents)])
    if contents.boards or page not in _OF_A_BOARD:
        with address.synced(page):
            getattr(screens, page)(contents)
    if not contents.latest_own and (
        page in (_HOME, "boards") or (page in _OF_A_BOARD and not contents.boards)
    ):
        folders = ", ".join(map(str, contents.folders))
        advice = f"You have no runs in {folders} yet. Make one, then reload this page:"
        render([blocks.command(_first_run(contents.folders), advice)])


def _menu(current: str, contents: Contents) -> Markup:
    """`navigation.js` reads its data, to keep the board from page to page."""
    items = (
        tag(
            "a",
            title,
            href="./" if name == _HOME else name,
            aria_current="page" if name == current else None,
            data_keeps="board view" if name in _OF_A_BOARD else None,
        )
        for name, title in _PAGES.items()
    )
    # Quoted, because Streamlit's sanitiser drops an attribute that holds what looks like a closing tag.
    boards = quote(json.dumps([[title, key] for key, title in contents.titles.items()]))
    return tag("nav", *items, data_boards=boards)


def _problems(problems: Sequence[str]) -> Page:
    if problems:
        more = ["clbench verify names the rest."] if len(problems) > _MOST_PROBLEMS_LISTED else []
        summary = tag("summary", f"Files left out: {len(problems):,}")
        listing = blocks.bullets([*problems[:_MOST_PROBLEMS_LISTED], *more])
        yield tag("details", summary, listing, class_="caution", open="" if len(problems) <= 3 else None)


def _your_runs(contents: Contents) -> Page:
    if contents.studies:
        study = contents.studies[0]
        page = link(study.title, f"model?result={address.study_key(study)}")
        yield blocks.small("The latest on your model is ", page, _finished(study.finished_at))
    if not contents.latest_own:
        return
    board = contents.boards[contents.latest_own]
    own = ((row, n, entry) for row in board.rows for n, entry in enumerate(row.entries) if not entry.shipped)
    row, number, entry = max(own, key=lambda found: found[2].run.finished_at)
    yield blocks.small(
        "Your latest run is ",
        link(f"{row.name}, seed {entry.run.seed}", LINKS.run(board, board.views[0], row, number)),
        ", on the board ",
        link(contents.titles[board.key], LINKS.board(board)),
        _finished(entry.run.finished_at),
    )


def _finished(time: str) -> str:
    return f". It finished at {time.replace('T', ' ').replace('+00:00', ' UTC')}."


def _first_run(folders: Sequence[Path]) -> str:
    """A command whose result this app will find."""
    watched = [folder for folder in folders if not folder.is_file()]
    elsewhere = watched and Path("runs") not in watched
    out = ["--out", str(watched[0])] if elsewhere else []
    return shlex.join(["clbench", "run", "--strategy", "cacpt", "--stream", "domains", *out])
