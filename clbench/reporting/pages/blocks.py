"""What a page is made of. Every `str` is escaped on its way into `Markup`, so users' text stays text."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import TYPE_CHECKING

from markupsafe import Markup

from clbench.reporting import typeset
from clbench.reporting.table import Table

if TYPE_CHECKING:
    from clbench.reporting.charts import Chart

STYLE = files(__package__).joinpath("style.css").read_text("utf-8")
SCRIPT = files(__package__).joinpath("script.js").read_text("utf-8")


@dataclass(frozen=True)
class Figure:
    title: str
    chart: "Chart"
    caption: str = ""
    large: bool = False
    """Whether it takes the page's whole width, where others stand in pairs."""


@dataclass(frozen=True)
class Choice:
    """Parts of a page, of which the reader sees one. A static page shows the default, or else the first."""

    label: str
    key: str
    options: Mapping[str, Callable[[], Iterable["Block"]]]
    default: str | None = None


@dataclass(frozen=True)
class Downloads:
    table: Table
    note: str
    name: str
    """What the files hold, in words."""


Block = Markup | Figure | Choice | Downloads
Page = Iterator[Block]


def tag(name: str, *content: str, **attributes: str | None) -> Markup:
    """An attribute that is None is left out. `class_` and `aria_sort` stand for `class` and `aria-sort`."""
    written = Markup().join(
        Markup(' {}="{}"').format(key.rstrip("_").replace("_", "-"), value)
        for key, value in attributes.items()
        if value is not None
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, Markup().join(content))


def joined(separator: str, parts: Iterable[str]) -> Markup:
    return Markup.escape(separator).join(parts)


def link(text: str, address: str | None) -> Markup:
    return tag("a", text, href=address) if address else Markup.escape(text)


def heading(*content: str) -> Markup:
    return tag("h2", *content)


def text(*content: str) -> Markup:
    return tag("p", *content)


def small(*content: str) -> Markup:
    return tag("p", *content, class_="small")


def verdict(*content: str) -> Markup:
    return tag("p", *content, class_="verdict")


def caution(*content: str) -> Markup:
    return tag("p", *content, class_="caution")


def bullets(items: Iterable[str]) -> Markup:
    return tag("ul", *(tag("li", item) for item in items))


def details(summary: str, *content: str) -> Markup:
    return tag("details", tag("summary", summary), *content)


def copy_button(label: str, copied: str) -> Markup:
    return tag("button", tag("span", label), tag("span", copied, hidden=""), class_="copy", type="button")


def command(words: str, purpose: str = "") -> Markup:
    """The command line `words` with a button that copies it, below a line that gives its `purpose`."""
    box = tag("div", tag("pre", words), copy_button("Copy", words), class_="command")
    return small(purpose) + box if purpose else box


def table(shown: Table, heads: Sequence[Markup] = (), yours: Collection[int] = ()) -> Markup:
    """A table whose cells may be `Markup`, with a button that copies their plain text.

    `heads` is drawn in place of the header, and the rows whose positions are in `yours` are coloured.
    """

    def texts(cells: Sequence[str]) -> list[str]:
        return [cell.striptags() if isinstance(cell, Markup) else cell for cell in cells]

    plain = replace(shown, header=texts(shown.header), rows=list(map(texts, shown.rows)))
    classes = ["number" if plain.is_numeric(column) else None for column in range(len(plain.header))]

    def line(index: int, row: Sequence[str]) -> Markup:
        cells = []
        for column, cell in enumerate(row):
            content = tag("strong", cell) if (index, column) in shown.highlighted else cell
            cells.append(tag("td", content, class_=classes[column]))
        looks = {"apart": index == shown.rule_before, "yours": index in yours}
        return tag("tr", *cells, class_=" ".join(look for look, applies in looks.items() if applies) or None)

    header = tag("tr", *(tag("th", h, class_=c) for h, c in zip(heads or shown.header, classes, strict=True)))
    grid = tag("table", tag("thead", header), tag("tbody", *(line(*each) for each in enumerate(shown.rows))))
    top = tag("div", tag("h3", shown.title), copy_button("Copy table", typeset.as_tsv(plain)), class_="top")
    return tag("section", top, tag("div", grid, class_="scroll", tabindex="0"), class_="table")


def table_of(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    return table(Table(title, list(header), list(map(list, rows))))
