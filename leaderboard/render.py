"""Shows a page's blocks in Streamlit."""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby

import streamlit as st
from markupsafe import Markup
from more_itertools import chunked

from clbench.reporting import typeset
from clbench.reporting.pages.blocks import Block, Choice, Downloads, Figure, copy_button, small, tag

from . import address, widgets

_WANTED, _DOWNLOADS = "render.wanted", "render.downloads"


def render(blocks: Iterable[Block]) -> None:
    for _, alike in groupby(blocks, type):
        run = list(alike)
        if markup := [block for block in run if isinstance(block, Markup)]:
            st.html(tag("div", *markup, class_="clbench"))
        _figures([block for block in run if isinstance(block, Figure)])
        for block in run:
            if isinstance(block, Choice):
                options = {name: name for name in block.options}
                render(block.options[widgets.select(block.label, block.key, options, block.default)]())
            if isinstance(block, Downloads):
                _downloads(block)


def link_button() -> None:
    """A button that copies the page's address, with the choices that were recorded so far."""
    render([copy_button("Copy link", f"{st.context.url or ''}{address.query()}")])


def _figures(figures: Sequence[Figure]) -> None:
    in_a_line = 1 if any(figure.large for figure in figures) else 2
    for line in chunked(figures, in_a_line):
        for column, figure in zip(st.columns(in_a_line, gap="large"), line, strict=False):
            with column:
                _figure(figure)


def _figure(figure: Figure) -> None:
    from clbench.reporting.charts import specification  # Slow to import.

    render([tag("h3", figure.title)])
    # Vega's menu is hidden, because it offers to send a chart's data to an editor on the web.
    spec = specification(figure.chart) | {"usermeta": {"embedOptions": {"actions": False}}}
    st.vega_lite_chart(spec=spec, width="stretch")
    if figure.caption:
        render([small(figure.caption)])


def _downloads(block: Downloads) -> None:
    """A press runs the page again, and that run sends the file.

    Streamlit's download button holds the file of the run before, which knows nothing of a filter just typed.
    """

    def want(form: str) -> None:
        address.touched()
        st.session_state[_WANTED] = form

    with st.container(horizontal=True, vertical_alignment="center"):
        for form in typeset.FORMS:
            st.button(form, icon=":material/download:", on_click=want, args=[form])
        link_button()
        if form := st.session_state.pop(_WANTED, None):
            file = typeset.as_file(form, block.table, block.note, block.name)
            # The count makes the script a new one, or the same file could not be had twice.
            count = st.session_state[_DOWNLOADS] = st.session_state.get(_DOWNLOADS, 0) + 1
            anchor = json.dumps({"download": file.name, "href": file.address, "id": count})
            script = f"Object.assign(document.createElement('a'), {anchor}).click()"
            st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
