"""What the pages share. Every choice is recorded in the address.

Streamlit reads most strings as Markdown. A user's names go only where it does not: into `st.text`, `st.code`,
a select box's options, a data frame's cells and a chart's data.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import pandas as pd
import streamlit as st

from clbench.boards import captions, typeset
from clbench.boards.board import Board
from clbench.boards.tables import Sheet
from clbench.protocol.views import View

from . import address
from .index import Contents

_ROW_PIXELS, _MOST_ROWS_UNSCROLLED = 35, 24
_LETTER_PIXELS, _MOST_LETTERS = 7, 40
_YOURS = "background-color: rgba(255, 190, 40, 0.22)"
_MOST_ROWS_COLOURED = 200  # Styles are slow, and the names say "(yours)" anyway.


def _restore(label: str, key: str, state: str, options: Sequence[str], default: str | None) -> None:
    """Sets a widget's value: from a new address, or else the visitor's last choice, or else the default."""
    asked = address.asked(key) or []
    if not set(asked) <= set(options):
        st.warning(f"The link's choice of “{label}” is not among these results, so another is shown.")
    candidates = (*asked, st.session_state.get(state), default)
    st.session_state[state] = next((value for value in candidates if value in options), options[0])


def select(label: str, key: str, options: Mapping[str, str], default: str | None = None) -> str:
    """`options` maps what stands in the address to what is shown."""
    _restore(label, key, key, list(options), default)
    chosen = st.selectbox(label, options, format_func=options.__getitem__, key=key, persist_state="session")
    address.record(key, [chosen])
    return chosen


def switch(label: str, key: str, options: Sequence[str], state: str = "") -> str:
    """One of a few fixed words. `state` keeps it apart from other switches under the same key."""
    _restore(label, key, key + state, options, None)
    chosen = st.segmented_control(label, options, key=key + state, required=True, persist_state="session")
    address.record(key, [chosen or options[0]])
    return chosen or options[0]


def multiselect(label: str, key: str, options: Sequence[str]) -> list[str]:
    if (asked := address.asked(key)) is not None:
        st.session_state[key] = [option for option in options if option in asked]
    chosen = st.pills(label, options, selection_mode="multi", key=key, persist_state="session")
    address.record(key, chosen)
    return chosen


def search(label: str, key: str, placeholder: str) -> str:
    if (asked := address.asked(key)) is not None:
        st.session_state[key] = ",".join(asked)
    text = st.text_input(label, key=key, placeholder=placeholder, persist_state="session")
    address.record(key, [text] if text else [])
    return text


def choose_board(contents: Contents) -> tuple[Board, View, str]:
    """The board and view that the visitor chooses, and the heading for their tables."""
    left, right = st.columns([3, 2], vertical_alignment="bottom")
    with left:
        board = contents.boards[select("Board", "board", contents.titles, contents.latest_own)]
    views = {view.name: view for view in board.views}
    view = board.views[0]
    if len(views) > 1:
        with right:
            view = views[switch("View", "view", list(views), state=view.name)]
    return board, view, captions.heading(contents.titles[board.key], board, view)


def describe(board: Board, view: View) -> None:
    st.text(f"{captions.description(board)} {view.meaning}")
    for caution in captions.cautions(board, view):
        st.info(caution)


def table(sheet: Sheet, yours: Sequence[bool] = (), links: Sequence[str | None] = ()) -> None:
    values = sheet.as_values()
    frame, config = pd.DataFrame(values), {}
    for column in sheet.columns:
        if all(isinstance(value, str) for value in values[column.title]):
            # Left to itself, the grid cuts off the few cells that are much longer than the rest.
            letters = min(max(map(len, [column.title, *map(str, values[column.title])])), _MOST_LETTERS)
            pixels = 20 + _LETTER_PIXELS * letters
            config[column.title] = st.column_config.TextColumn(help=column.meaning or None, width=pixels)
            continue
        style = f"%,.{column.decimals}f"
        config[column.title] = st.column_config.NumberColumn(help=column.meaning, format=style)
        if column.has_margin:
            config[column.margin_title] = st.column_config.NumberColumn(
                "95%", help="Half the width of the 95% interval.", format=f"± {style}", alignment="left"
            )
        for name in config.keys() & {column.title, column.margin_title}:
            # Rounded here, because the browser would round halves differently from the downloads.
            rounded = [
                round(v, column.decimals) + 0 if isinstance(v, int | float) else None for v in values[name]
            ]
            frame[name] = pd.Series(rounded, dtype=float)
    if links:
        frame["Run"] = links
        config["Run"] = st.column_config.LinkColumn(display_text="open", help="The row's first run.")
    shown = frame
    if any(yours) and len(frame) <= _MOST_ROWS_COLOURED:
        shown = frame.style.apply(lambda _: [_YOURS * own for own in yours])
    height = _ROW_PIXELS * (min(len(frame), _MOST_ROWS_UNSCROLLED) + 1) + 3
    width: Literal["stretch", "content"] = "stretch" if links else "content"
    st.dataframe(shown, width, height, hide_index=True, column_config=config, placeholder="–")


def downloads(sheet: Sheet, note: str, name: str) -> None:
    """Downloads of the table, and a link to the view."""
    button = partial(st.download_button, on_click="ignore", icon=":material/download:")
    stem, text = f"clbench-{name}", sheet.as_text
    with st.container(horizontal=True):
        # The byte order mark makes Excel read UTF-8.
        button("CSV", lambda: typeset.as_csv([sheet]).encode("utf-8-sig"), f"{stem}.csv", "text/csv")
        button("LaTeX", lambda: typeset.as_latex(text(), note), f"{stem}.tex", "application/x-tex")
        button("Markdown", lambda: typeset.as_markdown(text(), note), f"{stem}.md", "text/markdown")
        link_button()


def link_button() -> None:
    with st.popover("Link", icon=":material/link:"):
        st.code(address.link(), language=None, wrap_lines=True)
