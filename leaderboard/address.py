"""A page's choices in its address, so that a link or the browser's Back button restores the view.

A page that is arrived at follows its address and leaves it alone: each write is an entry in the browser's
history, so one on arrival would take a press of Back for nothing. Only a widget's change makes an entry.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from urllib.parse import urlencode

import streamlit as st

from clbench.config.views import View
from clbench.reporting.board import Board
from clbench.reporting.entry import Study
from clbench.reporting.pages.blocks import Links
from clbench.reporting.rows import BoardRow, numbered

_PAGE, _TOUCHED, _ARRIVED, _CHOSEN = "address.page", "address.touched", "address.arrived", "address.chosen"


def touched() -> None:
    """Every widget calls this when the visitor changes it."""
    st.session_state[_TOUCHED] = st.session_state[_PAGE]


@contextmanager
def synced(page: str) -> Iterator[None]:
    """Wraps a page. A change on the page before is reported here if the visitor left right after it."""
    state = st.session_state
    changed = state.pop(_TOUCHED, None) == page
    # The menu's links hold no choices, so a visitor who came by one keeps those of the page before.
    by_menu = state.get(_PAGE, page) != page and not st.query_params
    state[_PAGE], state[_ARRIVED], state[_CHOSEN] = page, not (changed or by_menu), {}
    yield
    if state[_CHOSEN] == {key: st.query_params.get_all(key) for key in st.query_params}:
        return
    if changed:
        st.query_params.from_dict(state[_CHOSEN])
    elif by_menu:
        script = f"if (location.pathname.endsWith('/{page}')) history.replaceState(null, '', '{query()}')"
        st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def asked(key: str) -> list[str] | None:
    """The address's values for a choice, or None if the widgets are ahead of it."""
    return st.query_params.get_all(key) if st.session_state[_ARRIVED] else None


def record(key: str, values: Sequence[str]) -> None:
    if values:
        st.session_state[_CHOSEN][key] = list(values)


def query(**changed: str) -> str:
    """The choices recorded so far."""
    return f"?{urlencode(st.session_state[_CHOSEN] | changed, doseq=True)}"


def run_keys(row: BoardRow) -> list[str]:
    """A run goes by its seed, with a number if an earlier order has that seed too."""
    return numbered(str(pair.seed) for pair in row.pairs)


def study_key(study: Study) -> str:
    return hashlib.sha256(os.fsencode(study.path)).hexdigest()[:10]


class AppLinks(Links):
    def overview(self, needs: Mapping[str, str]) -> str:
        return f"./?{urlencode(needs)}"

    def board(self, board: Board) -> str:
        return f"boards?board={board.key}"

    def run(self, board: Board, view: View, row: BoardRow, number: int = 0) -> str:
        choices = {"board": board.key, "view": view.name, "row": row.name, "seed": run_keys(row)[number]}
        return f"run?{urlencode(choices)}"

    def strategy(self, name: str) -> str:
        return f"methods?{urlencode({'strategy': name})}"

    def sorted_by(self, order: str) -> str:
        return query(sort=order)


LINKS = AppLinks()
