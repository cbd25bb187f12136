"""The frame around every page."""

import shlex
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import streamlit as st

from . import address
from .index import Contents, index_for

_PAGES = {
    "boards": "Boards",
    "tradeoffs": "Trade-offs",
    "run": "A run",
    "compare": "Compare",
    "papers": "Papers",
}
# Drawn here, because Streamlit would fetch a named icon from the web.
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">'
    '<path fill="#2f7ed8" d="M1 7h4v8H1zM6 1h4v14H6zM11 10h4v5h-4z"/></svg>'
)
_MARGINS = "padding: 4rem min(2rem, 4vw); max-width: 90rem"
_MOST_PROBLEMS_LISTED = 200


def main(arguments: Sequence[str]) -> None:
    st.set_page_config(page_title="clbench", page_icon=_ICON, layout="wide")
    st.html(f"<style>[data-testid='stMainBlockContainer'] {{{_MARGINS}}}</style>")
    with st.spinner("Reading results"):
        contents = index_for(*arguments).contents()
    pages = [
        st.Page(partial(_show, name, contents), title=title, url_path=name, default=name == "boards")
        for name, title in _PAGES.items()
    ]
    st.navigation(pages, position="top").run()


def _show(page: str, contents: Contents) -> None:
    if problems := contents.problems:
        with st.expander(f"Files left out: {len(problems):,}", len(problems) <= 3, icon=":material/warning:"):
            more = ["`clbench verify` names the rest."] * (len(problems) > _MOST_PROBLEMS_LISTED)
            st.text("\n".join(problems[:_MOST_PROBLEMS_LISTED] + more))
    if contents.boards or page == "papers":
        # Imported late, so that the first page need not wait for the charting library.
        screen = import_module(f".screens.{page}", __package__)
        st.header("clbench leaderboard" if page == "boards" else _PAGES[page], anchor=False)
        with address.synced():
            screen.show(contents)
    if not contents.latest_own and page != "papers" and (page == "boards" or not contents.boards):
        with st.container(border=True):
            folders = ", ".join(map(str, contents.folders))
            st.text(f"You have no runs in {folders} yet. Make one, then reload this page:")
            st.code(_first_run(contents.folders), language=None, wrap_lines=True)


def _first_run(folders: Sequence[Path]) -> str:
    """A command whose result this app will find."""
    watched = [folder for folder in folders if not folder.is_file()]
    elsewhere = watched and Path("runs") not in watched
    out = ["--out", str(watched[0])] if elsewhere else []
    return shlex.join(["clbench", "run", "--strategy", "cacpt", "--stream", "domains", *out])
