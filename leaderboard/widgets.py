"""What the pages share. Every choice is kept in the address, so that a link restores the view.

Streamlit reads most strings as Markdown. A user's names go only where it does not: into `st.text`, `st.code`,
a select box's options, a data frame's cells and a chart's data.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from clbench.results import captions, typeset
from clbench.results.board_tables import Sheet
from clbench.results.boards import Board
from clbench.results.views import View

from .shelf import Contents

if TYPE_CHECKING:
    from altair import Chart, LayerChart

_ROW_PIXELS, _MOST_ROWS_UNSCROLLED = 35, 24
_YOURS = "background-color: rgba(255, 190, 40, 0.22)"
_MOST_ROWS_COLOURED = 200  # Styles are slow, and the rows' names say the same.


def _restore(key: str, options: Sequence[str], default: str | None) -> None:
    """A choice that was made stands; otherwise the address decides, or else the default."""
    asked = (st.session_state.get(key), st.query_params.get(key), default)
    st.session_state[key] = next((value for value in asked if value in options), options[0])


def select(label: str, key: str, options: Mapping[str, str], default: str | None = None) -> str:
    """`options` maps what stands in the address to what is shown."""
    _restore(key, list(options), default)
    chosen = st.selectbox(label, options, format_func=options.__getitem__, key=key, persist_state="session")
    st.query_params[key] = chosen
    return chosen


def switch(label: str, key: str, options: Sequence[str], state: str = "") -> str:
    """One of a few fixed words. `state` keeps it apart from other switches under the same key."""
    state = key + state
    if state not in st.session_state:
        st.session_state[state] = asked if (asked := st.query_params.get(key)) in options else options[0]
    chosen = st.segmented_control(label, options, key=state, required=True, persist_state="session")
    st.query_params[key] = chosen or options[0]
    return chosen or options[0]


def several(label: str, key: str, options: Sequence[str], explained: str) -> list[str]:
    if key not in st.session_state:
        st.session_state[key] = [option for option in options if option in st.query_params.get_all(key)]
    chosen = st.pills(
        label, options, selection_mode="multi", key=key, help=explained, persist_state="session"
    )
    st.query_params[key] = chosen
    return chosen


def search(label: str, key: str, placeholder: str) -> str:
    st.session_state.setdefault(key, st.query_params.get(key, ""))
    text = st.text_input(label, key=key, placeholder=placeholder, persist_state="session")
    st.query_params[key] = [text] if text else []
    return text


def choose_board(contents: Contents) -> tuple[Board, View, str]:
    """With the heading that its tables get."""
    if (asked := st.query_params.get("board")) and asked not in contents.boards:
        st.warning("The link names a board that is not among these results, so another is shown.")
    left, right = st.columns([3, 2], vertical_alignment="bottom")
    with left:
        board = contents.boards[select("Board", "board", contents.titles)]
    views = {view.name: view for view in board.views}
    view = board.views[0]
    if len(views) > 1:
        with right:
            view = views[switch("View", "view", list(views), state=view.name)]
    else:
        st.query_params.pop("view", None)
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
            config[column.title] = st.column_config.TextColumn(help=column.meaning or None)
            continue
        style = f"%,.{column.decimals}f"
        config[column.title] = st.column_config.NumberColumn(help=column.meaning, format=style)
        if column.has_margin:
            config[column.margin_title] = st.column_config.NumberColumn(
                "95%", help="Half the width of the 95% interval.", format=f"± {style}", alignment="left"
            )
        for name in config.keys() & {column.title, column.margin_title}:
            # Rounded here, because the browser would round a half otherwise than the downloads do.
            rounded = [
                round(v, column.decimals) + 0 if isinstance(v, int | float) else None for v in values[name]
            ]
            frame[name] = pd.Series(rounded, dtype=float)
    if links:
        frame["Run"] = links
        config["Run"] = st.column_config.LinkColumn(display_text="open", help="The row's first seed.")
    shown = frame
    if any(yours) and len(frame) <= _MOST_ROWS_COLOURED:
        shown = frame.style.apply(lambda _: [_YOURS * own for own in yours])
    height = _ROW_PIXELS * (min(len(frame), _MOST_ROWS_UNSCROLLED) + 1) + 3
    width: Literal["stretch", "content"] = "stretch" if links else "content"
    st.dataframe(shown, width, height, hide_index=True, column_config=config, placeholder="–")


def chart(drawn: "Chart | LayerChart", key: str | None = None) -> None:
    # Vega's menu offers to send a chart's data to an editor on the web.
    st.altair_chart(drawn.properties(usermeta={"embedOptions": {"actions": False}}), key=key)


def take_away(sheet: Sheet, note: str, name: str) -> None:
    """Downloads of the table, and a link to the view."""
    files: dict[str, tuple[str, str, Callable[[], str | bytes]]] = {
        # The byte order mark makes Excel read UTF-8.
        "CSV": ("csv", "text/csv", lambda: typeset.as_csv([sheet]).encode("utf-8-sig")),
        "LaTeX": ("tex", "application/x-tex", lambda: typeset.as_latex(sheet.as_text(), note)),
        "Markdown": ("md", "text/markdown", lambda: typeset.as_markdown(sheet.as_text(), note)),
    }
    with st.container(horizontal=True):
        for label, (suffix, mime, write) in files.items():
            st.download_button(
                label, write, f"clbench-{name}.{suffix}", mime, on_click="ignore", icon=":material/download:"
            )
        link_here()


def link_here() -> None:
    query = urlencode({key: st.query_params.get_all(key) for key in st.query_params}, doseq=True)
    with st.popover("Link", icon=":material/link:"):
        st.code(f"{st.context.url or ''}?{query}", language=None, wrap_lines=True)
