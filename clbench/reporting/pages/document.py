"""A page as one HTML file that needs nothing else: its charts are drawn here, as SVG."""

import base64
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from clbench.config.disk import writing
from clbench.config.errors import UserError
from clbench.reporting import typeset
from clbench.reporting.pages.blocks import SCRIPT, STYLE, Block, Choice, Downloads, Figure, joined, small, tag
from clbench.results.store import replacing

if TYPE_CHECKING:
    from clbench.reporting.charts import Chart

_BODY = """
:root { color-scheme: light dark; }
body { background: light-dark(#fff, #161616); }
body { font: 16px/1.45 system-ui, sans-serif; max-width: 76rem; margin: auto; padding: 1rem min(2rem, 4vw); }
@media print { :root { color-scheme: light; } body { padding: 0; } }
"""
_INK = {"labelColor": "currentColor", "titleColor": "currentColor", "labelFontSize": 12, "titleFontSize": 12}
_LOOK = {
    # These share their widths with the font in which vl-convert measures text.
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "background": "transparent",
    "view": {"stroke": None},
    "axis": _INK | {"titleFontWeight": "normal", "gridColor": "#8883", "domain": False, "tickColor": "#8886"},
    "legend": _INK,
}
_CHART_PIXELS = 460  # A chart is scaled to its place. At this width a phone shows all of it, legibly.
_OWN_OPENING = re.compile(
    rb'<!doctype html>\r?\n<html lang="en"><head><meta charset="utf-8"><meta name="viewport" [^>]*>'
    rb'<meta http-equiv="Content-Security-Policy" [^>]*><link rel="icon" href="data:,"><title>clbench: '
)


def is_own_page(file: Path) -> bool:
    """Whether clbench wrote it, going by the opening that the pages of every release share."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as content:
                return bool(_OWN_OPENING.match(content.read(2000)))
    return False


def check_replaceable(file: Path) -> None:
    """Refuses a path at which a page would replace something that clbench did not write."""
    with writing(file):
        if not os.path.lexists(file) or is_own_page(file) or (file.is_file() and not file.stat().st_size):
            return
    raise UserError(f"{file} exists, and clbench did not write it. Move it away, or choose another place.")


def write_page(file: Path, title: str, blocks: Iterable[Block], private: bool = False) -> None:
    """Writes `blocks` to `file` as one HTML document. Only its owner can read a `private` one."""
    page = document(f"clbench: {title}", blocks)
    check_replaceable(file)
    with replacing(file, private) as draft:
        draft.write_text(page, "utf-8", errors="backslashreplace")


def document(title: str, blocks: Iterable[Block]) -> str:
    """Its policy lets the browser run nothing but our own script, and fetch nothing."""
    digest = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="{}"><link rel="icon" href="data:,">'
    ).format(policy)
    parts = []
    for drawn, run in groupby(_with_defaults(blocks), lambda block: isinstance(block, Figure)):
        rendered = list(map(_html, run))
        parts += [tag("div", *rendered, class_="figures")] if drawn else rendered
    head += tag("title", title) + tag("style", Markup(_BODY + STYLE))
    body = tag("body", joined("\n", parts), tag("script", Markup(SCRIPT)), class_="clbench")
    return f"<!doctype html>\n{tag('html', tag('head', head), body, lang='en')}\n"


def _with_defaults(blocks: Iterable[Block]) -> Iterator[Markup | Figure | Downloads]:
    for block in blocks:
        if isinstance(block, Choice):
            yield from _with_defaults(block.options[block.default or next(iter(block.options))]())
        else:
            yield block


def _html(block: Markup | Figure | Downloads) -> Markup:
    if isinstance(block, Figure):
        caption = small(block.caption) if block.caption else ""
        return tag("figure", tag("h3", block.title), _svg(block.chart), caption)
    if isinstance(block, Downloads):
        files = {form: typeset.as_file(form, block.table, block.note, block.name) for form in typeset.FORMS}
        links = (tag("a", form, download=file.name, href=file.address) for form, file in files.items())
        return tag("p", "Download as ", joined(" ", links), class_="downloads")
    return block


def _svg(chart: "Chart") -> Markup:
    import vl_convert

    from clbench.reporting.charts import specification

    spec = specification(chart) | {"width": _CHART_PIXELS, "config": _LOOK}
    return Markup(vl_convert.vegalite_to_svg(_printable(spec), allowed_base_urls=[]))


def _printable(value: Any) -> Any:
    """vl-convert aborts the whole process at a character that XML does not allow."""
    if isinstance(value, dict):
        return {key: _printable(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_printable, value))
    return "\n".join(map(typeset.one_line, value.split("\n"))) if isinstance(value, str) else value
