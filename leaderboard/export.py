"""The ranked boards as static pages, for `clbench leaderboard --export`."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from clbench.config.disk import writing
from clbench.config.errors import UserError
from clbench.config.views import View
from clbench.reporting import captions
from clbench.reporting.board import Board
from clbench.reporting.entry import load_sound_result
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Links, Page, link, tag
from clbench.reporting.pages.board import background, introduction, ranking
from clbench.reporting.pages.document import check_replaceable, is_own_page, write_page
from clbench.reporting.pages.run import run
from clbench.reporting.pages.trade_offs import all_trade_offs
from clbench.reporting.rows import BoardRow
from clbench.reporting.typeset import slug

from .index import Contents, ResultIndex
from .method import method
from .overview import Needs, all_needs, overview, ranked_boards

_HOME = "index.html"
_PAGE_NAME = re.compile(r"(answer|board|run|method)-[\w-]*-[0-9a-f]{6}\.html")
"""Matches every name that `_file` gives."""


class _Files(Links):
    """Of a row's runs, only the first has a page."""

    def __init__(self, boards: Sequence[Board], usual_needs: Needs) -> None:
        self._boards, self._usual_needs = boards, usual_needs

    def overview(self, needs: Needs) -> str:
        return _HOME if needs == self._usual_needs else _file("answer", " ".join(needs.values()))

    def board(self, board: Board) -> str | None:
        return _file("board", board.name or "", board.key) if board in self._boards else None

    def run(self, board: Board, view: View, row: BoardRow, number: int = 0) -> str:
        in_view = "" if view == board.views[0] else f" {view.name}"
        return _file("run", f"{board.name} {row.name}{in_view}", board.key)

    def strategy(self, name: str) -> str:
        return _file("method", name)


class _SitePage(NamedTuple):
    file: str
    title: str
    content: Page
    private: bool = False
    """Whether it may quote the user's text."""


def export(folder: Path, own: Sequence[Path], shipped: bool, show_text: bool = False) -> Path:
    """Writes the site into `folder`, and returns its first page.

    It holds the results in the folders `own`, and the shipped ones if `shipped`. `show_text` lets it quote
    the user's data. The pages of an earlier export are replaced, and other files are left alone.
    """
    contents = ResultIndex(own, shipped).contents()
    if contents.problems:
        raise UserError(contents.problems[0])
    if not (boards := ranked_boards(contents)):
        raise UserError("No ranked board has a row among these results. `clbench submit` enters one.")
    links = _Files(boards, all_needs(contents)[0])
    menu = tag("nav", link("Which method?", _HOME), *(link(b.name or "", links.board(b)) for b in boards))
    pages = list(_pages(contents, boards, links, show_text))
    for page in pages:
        check_replaceable(folder / page.file)
    for page in pages:
        write_page(folder / page.file, page.title, [menu, *page.content], page.private)
    _remove_earlier_pages(folder, {page.file for page in pages})
    return folder / _HOME


def _remove_earlier_pages(folder: Path, current: Collection[str]) -> None:
    """A report that was written into the folder is clbench's too, but has no name of the site's."""
    with writing(folder):
        for file in list(folder.iterdir()):
            if file.name not in current and _PAGE_NAME.fullmatch(file.name) and is_own_page(file):
                file.unlink()


def _pages(
    contents: Contents, boards: Sequence[Board], links: _Files, show_text: bool
) -> Iterator[_SitePage]:
    for needs in all_needs(contents):
        yield _SitePage(links.overview(needs), "Which method?", overview(contents, needs, links))
    for board in boards:
        title = contents.titles[board.key]
        yield _SitePage(links.board(board) or "", title, _board(title, board, links))
        for view, row in product(board.views, (row for row in board.rows if row.entries)):
            shipped = row.entries[0].shipped  # Nothing in a shipped result is the user's.
            yield _SitePage(
                links.run(board, view, row),
                f"{row.name} on {title}",
                _run(captions.heading(title, board, view), row, view, links, show_text or shipped),
                private=show_text and not shipped,
            )
    for name in sorted({entry.run.strategy for board in boards for entry in board.entries}):
        yield _SitePage(links.strategy(name), name, method(name, contents, links))


def _board(title: str, board: Board, links: Links) -> Page:
    main, *others = board.views
    yield tag("h1", title)
    yield from introduction(board, main)
    yield from ranking(captions.heading(title, board, main), board, main, links, board.standings(main))
    yield blocks.heading("Trade-offs")
    yield from all_trade_offs(board, main)
    for view in others:
        yield blocks.heading(f"The {view.name} view")
        yield from introduction(board, view)
        yield from ranking(captions.heading(title, board, view), board, view, links, board.standings(view))
    yield from background(board, main)


def _run(title: str, row: BoardRow, view: View, links: Links, show_text: bool) -> Page:
    first = row.entries[0]
    yield tag("h1", f"{row.name} on {title}")
    yield blocks.small(f"This is the first of its {len(row.entries):,} runs, with seed {first.run.seed}.")
    yield from run(load_sound_result(first.path), view, show_text)
    yield blocks.small(link(f"About {first.run.strategy}", links.strategy(first.run.strategy)))


def _file(kind: str, name: str, key: str = "") -> str:
    """In plain letters for any host, with a hash to keep apart the names that then look alike."""
    plain = slug(name.replace("+", " ").encode("ascii", "ignore").decode())
    return f"{kind}-{plain}-{hashlib.sha256(ascii((name, key)).encode()).hexdigest()[:6]}.html"
