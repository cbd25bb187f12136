"""Shows a page's blocks in Streamlit."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import streamlit as st
from markupsafe import Markup
from more_itertools import chunked

from clbench.reporting import typeset
from clbench.reporting.pages.blocks import Block, Choice, Downloads, Figure, copy_button, small, tag

from . import address, widgets


def render(blocks: Iterable[Block]) -> None:
    for _, alike in groupby(blocks, type):
        run = list(alike)
        if markup := [block for block in run if isinstance(block, Markup)]:
            st.html(tag("div", *markup, class_="clbench"))
        _figures([block for block in run if isinstance(block, Figure)])
        for block in run:
            if isinstance(block, Choice):
                render(chosen(block))
            if isinstance(block, Downloads):
                _downloads(block)


def chosen(choice: Choice) -> Iterable[Block]:
    """Shows its select box, and returns the blocks of the option that is selected."""
    names = {name: name for name in choice.options}
    return choice.options[widgets.select(choice.label, choice.key, names, choice.default)]()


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
    with st.container(horizontal=True, vertical_alignment="center"):
        for form in typeset.FORMS:
            file = typeset.as_file(form, block.table, block.note, block.name)
            st.download_button(form, file.content, file.name, file.media_type, on_click="ignore")
        link_button()
