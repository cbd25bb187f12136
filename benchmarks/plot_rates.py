"""General against domain perplexity, with a line for each strategy through its learning rates.

python benchmarks/plot_rates.py RUNS_FOLDER PICTURE
"""

from itertools import cycle, groupby
from pathlib import Path

import typer
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, NullLocator, ScalarFormatter

import clbench


def main(folder: Path, picture: Path) -> None:
    results = [clbench.load_result(path) for path in folder.glob("*/result.json")]
    if len({result.data_fingerprint for result in results}) != 1:
        raise typer.BadParameter(f"{folder} must hold runs, all on the same data")
    results.sort(key=lambda result: (result.strategy, result.settings["lr"]))

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    markers = cycle("os^D")
    for strategy, runs in groupby(results, key=lambda result: result.strategy):
        points = [(run.metrics.domain_ppl, run.metrics.general_ppl, run.settings["lr"]) for run in runs]
        domain, general, _ = zip(*points, strict=True)
        axes.plot(domain, general, marker=next(markers), label=strategy)
        for x, y, rate in points:
            label = f"{rate:.0e}".replace("e-0", "e-")
            axes.annotate(label, (x, y), (5, 4), textcoords="offset points", size=8)
            print(f"{strategy}\t{rate:g}\t{x:.1f}\t{y:.1f}")
    base = results[0].metrics
    axes.axhline(base.base_general_ppl, color="grey", linestyle=":", label="base model")
    axes.set(
        xlabel=f"Domain perplexity (base model: {base.base_domain_ppl:.0f}); left has learned more",
        ylabel="General perplexity; lower has forgotten less",
        yscale="log",
    )
    axes.yaxis.set(major_locator=MultipleLocator(20), minor_locator=NullLocator())
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.margins(x=0.08)
    axes.legend()
    figure.savefig(picture, dpi=120)


if __name__ == "__main__":
    typer.run(main)
