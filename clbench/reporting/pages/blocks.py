"""What a page is made of. Every `str` is escaped on its way into `Markup`, so users' text stays text."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import TYPE_CHECKING

from markupsafe import Markup

from clbench.config.views import View
from clbench.reporting import families, typeset
from clbench.reporting.board import Board
from clbench.reporting.rows import BoardRow
from clbench.reporting.table import Table
from clbench.results.about import About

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


class Links:
    """The addresses of other pages. A report stands alone, so by default there are none."""

    def overview(self, needs: Mapping[str, str]) -> str | None:
        """The first page, with these answers to its questions."""
        return None

    def board(self, board: Board) -> str | None:
        return None

    def run(self, board: Board, view: View, row: BoardRow, number: int = 0) -> str | None:
        """`number` is the run's position among the row's entries."""
        return None

    def strategy(self, name: str) -> str | None:
        return None

    def sorted_by(self, order: str) -> str | None:
        """The current page, with its table sorted as `tables.in_order` reads `order`."""
        return None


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


def message(words: str) -> Markup:
    """An error or a note that was written for the terminal, where backticks set commands apart."""
    parts = re.split("`([^`]+)`", words)
    return joined("", (tag("code", part) if number % 2 else part for number, part in enumerate(parts)))


def family_dot(family: str) -> Markup:
    return tag("span", class_="dot", style=f"--family:{families.colour(family)}", title=family)


def introduced(about: About, lead: str = "") -> Markup:
    """A strategy's full name and idea, in a line that may open with `lead`."""
    return text(lead, family_dot(about.family), tag("strong", about.full_name), f". {about.idea}")


def legend(shown: Iterable[str]) -> Markup:
    """The colours of the families that are `shown`."""
    keys = (tag("span", family_dot(family), family) for family in families.in_legend_order(shown))
    return tag("p", *keys, class_="small legend")


def bullets(items: Iterable[str]) -> Markup:
    return tag("ul", *(tag("li", item) for item in items))


def details(summary: str, *content: str) -> Markup:
    return tag("details", tag("summary", summary), *content)


def copy_button(label: str, copied: str) -> Markup:
    return tag("button", tag("span", label), tag("span", copied, hidden=""), class_="copy", type="button")


def command(words: str, purpose: str = "") -> Markup:
    """The command line `words` with a button that copies it, below a line that gives its `purpose`."""
    # A browser would break a line at a hyphen, which makes one flag look like two.
    whole_words = joined(" ", (tag("span", word) for word in words.split(" ")))
    box = tag("div", tag("pre", whole_words), copy_button("Copy", words), class_="command")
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
