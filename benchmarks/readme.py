"""Writes the README's table and screenshot from the shipped results.

python benchmarks/readme.py
"""

import re
import tempfile
from pathlib import Path

from browsing import chromium, serving

from clbench.config.views import View
from clbench.reporting.board import Board, boards_of
from clbench.reporting.entry import read_entries
from clbench.reporting.rows import BoardRow
from clbench.reporting.verdicts import may_be_first
from clbench.results.store import shipped_results

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"(?<=<!-- benchmarks/readme.py -->\n)(\|.*\n)*")


def headline_boards() -> list[Board]:
    """The ranked boards that have shipped rows, then the trial."""
    boards = boards_of(read_entries(shipped_results(), shipped=True)[0])
    return [board for board in boards if board.name or board.is_trial]


def named(row: BoardRow, view: View) -> str:
    return f"`{row.name}` {row.score_text(view)}"


def headline_table() -> str:
    lines = [
        "| Board | Score | First | May be first too | Last | Strategies | Runs each |",
        "|---|---|---|---|---|--:|--:|",
    ]
    for board in headline_boards():
        view = board.views[0]
        if not (ranked := board.ranked(view)):
            continue
        score = "FA ↑" if view.score.higher_is_better else "bits per byte ↓"
        if len(board.views) > 1:
            score = f"{view.name} {score}"
        runs = sorted({len(place.row.entries) for place in ranked})
        rivals = ", ".join(named(row, view) for row in may_be_first(ranked) if row is not ranked[0].row)
        last = named(ranked[-1].row, view)
        name = f"`{board.name}`" if board.name else f"`{board.run.stream}` (trial run)"
        cells = [
            name,
            score,
            named(ranked[0].row, view),
            rivals or "none",
            last,
            str(len(ranked)),
            " or ".join(map(str, runs)),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def screenshot(file: Path) -> None:
    """Of the first page's answer and its ranked chart."""
    with tempfile.TemporaryDirectory() as empty, serving(Path(empty)) as (url, _), chromium() as browser:
        page = browser.new_page(viewport={"width": 1200, "height": 800}, device_scale_factor=1.5)
        page.goto(url)
        page.locator(".ranked").wait_for()
        page.wait_for_selector("[data-test-script-state=notRunning]")
        page.screenshot(path=file, clip={"x": 8, "y": 60, "width": 1184, "height": 720})


if __name__ == "__main__":
    readme = ROOT / "README.md"
    readme.write_text(TABLE.sub(lambda _: headline_table(), readme.read_text("utf-8"), count=1), "utf-8")
    screenshot(ROOT / "docs" / "leaderboard.png")
