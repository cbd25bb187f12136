"""General against domain perplexity for each model, with a line for each strategy through its learning rates.

It also prints each strategy's forgetting against that of `cpt` at equal learning.

    python benchmarks/plot_rates.py RUNS_FOLDER PICTURE
"""

from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from clbench.leaderboard.equal_learning import extra_forgetting, losses, rates_of, useful
from clbench.leaderboard.evidence import in_percent
from clbench.reporting.board import boards_of
from clbench.reporting.entry import read_entries
from clbench.results.store import find_results


def main(folder: Path, picture: Path) -> None:
    boards = boards_of(read_entries(find_results(folder))[0])
    boards = [board for board in boards if board.run.stream == "shift" and not board.name]
    boards.sort(key=lambda board: board.run.model.parameters)
    figure = Figure(figsize=(5 * len(boards), 4), layout="constrained")
    for board, axes in zip(boards, figure.subplots(1, len(boards), squeeze=False)[0], strict=True):
        base = board.entries[0].base.figures
        print(f"{board.run.model.name}, from a domain perplexity of {base['domain_ppl']:.1f}")
        plain = useful(rates_of(board, "cpt"))
        for strategy in sorted({entry.run.strategy for entry in board.entries}, key=len):
            rows = rates_of(board, strategy)
            means = np.exp([np.mean([*losses(row).values()], 0) for row in rows]) / [1, base["general_ppl"]]
            axes.plot(*means.T, marker="o", label=strategy)
            for row, (domain, general) in zip(rows, means, strict=True):
                rate = row.entries[0].run.settings["lr"]
                offset = (4, 5) if strategy == "cpt" else (4, -10)
                axes.annotate(f"{rate:.2g}", (domain, general), offset, textcoords="offset points", size=8)
                gap = strategy == "cacpt" and row in useful(rows) and extra_forgetting(board, row, plain)
                cells = [strategy, f"{rate:g}", f"{domain:.1f}", f"{general - 1:+.1%}"]
                print(*cells, in_percent(gap) if gap else "", sep="\t")
        axes.set(xlabel="Domain perplexity", ylabel="General perplexity / base's", yscale="log")
        axes.set_title(board.run.model.name)
        axes.yaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=FormatStrFormatter("%g"))
        axes.margins(0.1)
        axes.legend()
    figure.savefig(picture, dpi=120)


if __name__ == "__main__":
    typer.run(main)
