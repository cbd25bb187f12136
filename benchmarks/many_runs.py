"""The CPU time that the leaderboard's server takes to show a board in Chromium, with many runs.

python benchmarks/many_runs.py [RUNS]

The runs are copies of shipped results under other seeds and rates, three seeds to a row.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import psutil
from browsing import chromium, serving
from playwright.sync_api import Browser

from clbench.results.store import RESULT_FILE, shipped_results

ROUNDS = 3


def write_runs(folder: Path, originals: list[Path], count: int) -> None:
    contents = [json.loads(run.read_bytes()) for run in originals]
    for number in range(count):
        row, seed = divmod(number, 3)
        content = contents[row % len(contents)]
        content["settings"]["lr"] = content["overrides"]["lr"] = (row + 1) / 1e6
        (folder / str(number)).mkdir()
        text = json.dumps(content | {"seed": seed}, separators=(",", ":"))
        (folder / str(number) / RESULT_FILE).write_text(text)


def first_board(browser: Browser, folder: Path) -> tuple[float, float]:
    """CPU seconds from the server's start until the table shows, and then for a second visitor."""
    used = []
    with serving(folder) as (url, pid):
        for _ in range(2):
            with browser.new_page() as page:
                page.goto(f"{url}/boards", wait_until="commit")
                page.wait_for_function("document.querySelector('.clbench table')", timeout=300_000)
                used.append(sum(psutil.Process(pid).cpu_times()[:2]))
    return used[0], used[1] - used[0]


def main(count: int) -> None:
    one_board = [run for run in shipped_results() if run.parent.name.startswith("domains-cpt")]
    layouts = {
        "none": (shipped_results(), 0),
        f"{count:,} over all boards": (shipped_results(), count),
        f"{count:,} on one board": (one_board, count),
    }
    print(f"Own runs | start and first board | second visitor (CPU seconds, medians of {ROUNDS})")
    with chromium() as browser:
        for name, (originals, runs) in layouts.items():
            with tempfile.TemporaryDirectory() as folder:
                write_runs(Path(folder), originals, runs)
                rounds = [first_board(browser, Path(folder)) for _ in range(ROUNDS)]
            print(name, *(f"{median(column):.1f}" for column in zip(*rounds, strict=True)), sep=" | ")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
