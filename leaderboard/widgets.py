"""The pages' choices, each of which is recorded in the address.

Streamlit reads most strings as Markdown. A user's names go only into a select box's options, where it does
not, and into a page's blocks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from clbench.config.views import View
from clbench.reporting import captions
from clbench.reporting.board import Board

from . import address
from .index import Contents

_KEPT: dict[str, Any] = {"on_change": address.touched, "persist_state": "session"}


def _restore(label: str, key: str, state: str, options: Sequence[str], default: str | None) -> None:
    """Sets a widget's value: from a new address, or else the visitor's last choice, or else the default."""
    asked = address.asked(key)
    if not set(asked or ()) <= set(options):
        st.warning(f"The link's choice of “{label}” is not among these results, so another is shown.")
    candidates = (*([st.session_state.get(state)] if asked is None else asked), default)
    st.session_state[state] = next((value for value in candidates if value in options), options[0])


def select(label: str, key: str, options: Mapping[str, str], default: str | None = None) -> str:
    """`options` maps what stands in the address to what is shown."""
    _restore(label, key, key, list(options), default)
    chosen = st.selectbox(label, options, format_func=options.__getitem__, key=key, **_KEPT)
    address.record(key, [chosen])
    return chosen


def switch(label: str, key: str, options: Sequence[str], scope: str) -> str:
    """One of a few fixed words. Here and below, a choice lasts only while `scope` stays the same."""
    _restore(label, key, key + scope, options, None)
    chosen = st.segmented_control(label, options, key=key + scope, required=True, **_KEPT)
    address.record(key, [chosen or options[0]])
    return chosen or options[0]


def multiselect(label: str, key: str, options: Sequence[str], scope: str) -> list[str]:
    if (asked := address.asked(key)) is not None:
        st.session_state[key + scope] = [option for option in options if option in asked]
    chosen = st.multiselect(label, options, key=key + scope, placeholder="none", on_change=address.touched)
    address.record(key, chosen)
    return chosen


def search(label: str, key: str, placeholder: str, scope: str) -> str:
    if (asked := address.asked(key)) is not None:
        st.session_state[key + scope] = ",".join(asked)
    text = st.text_input(
        label, key=key + scope, placeholder=placeholder, live=True, on_change=address.touched
    )
    address.record(key, [text] if text else [])
    return text


def choose_board(contents: Contents) -> tuple[Board, View, str]:
    """The board and view that the visitor chooses, and the heading for their tables."""
    board = contents.boards[select("Board", "board", contents.titles, contents.latest_own)]
    views = {view.name: view for view in board.views}
    view = board.views[0]
    if len(views) > 1:
        view = views[switch("View", "view", list(views), scope=view.name)]
    return board, view, captions.heading(contents.titles[board.key], board, view)
