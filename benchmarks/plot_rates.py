"""General against domain perplexity for each model, with a line for each strategy through its learning rates.

It also compares each strategy with `cpt` at equal learning. For each seed, `cpt`'s general loss is interpolated
between its rates, at the domain loss that the strategy reached.

    python benchmarks/plot_rates.py RUNS_FOLDER PICTURE
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from scipy import stats

import clbench


def losses(folder: Path) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "model": run.model.name,
            "strategy": run.strategy,
            "lr": run.settings["lr"],
            "seed": run.seed,
            "domain": np.log(run.metrics.domain_ppl),
            "general": np.log(run.metrics.general_ppl_ratio),
        }
        for run in map(clbench.load_result, folder.glob("*/result.json"))
    )


def gaps(own: pd.DataFrame, plain: pd.DataFrame) -> np.ndarray:
    """General loss above `cpt`'s, by seed; NaN where `cpt`'s rates do not span what was learned."""
    found = []
    for run in own.itertuples():
        line = plain[plain.seed == run.seed].sort_values("lr")
        # A rate past the best learns less and forgets more, and so is no fair rival.
        line = line[line.domain == line.domain.cummin()].sort_values("domain")
        found.append(run.general - np.interp(run.domain, line.domain, line.general, np.nan, np.nan))
    return np.array(found)


def in_percent(gap: np.ndarray) -> str:
    if len(gap) < 2 or np.isnan(gap).any():
        return "not comparable"
    low, high = np.expm1(stats.ttest_1samp(gap, 0).confidence_interval())
    return f"{np.expm1(gap.mean()):+.1%} ({low:+.1%} to {high:+.1%})"


def main(folder: Path, picture: Path) -> None:
    models = losses(folder).groupby("model")
    figure = Figure(figsize=(5 * len(models), 4), layout="constrained")
    for (model, runs), axes in zip(models, figure.subplots(1, len(models), squeeze=False)[0], strict=True):
        print(f"{model}\nstrategy\tlr\tdomain\tgeneral against base\tagainst cpt at equal learning (95%)")
        for strategy, own in runs.groupby("strategy"):
            means = np.exp(own.groupby("lr")[["domain", "general"]].mean())
            axes.plot(means.domain, means.general, marker="o", label=strategy)
            for rate, domain, general in means.itertuples():
                axes.annotate(f"{rate:.0e}", (domain, general), (5, 4), textcoords="offset points", size=8)
                gap = gaps(own[own.lr == rate], runs[runs.strategy == "cpt"])
                against = "" if strategy == "cpt" else in_percent(gap)
                print(f"{strategy}\t{rate:g}\t{domain:.1f}\t{general - 1:+.1%}\t{against}")
        axes.set(title=model, xlabel="Domain perplexity", ylabel="General perplexity / base's", yscale="log")
        axes.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=ScalarFormatter())
        axes.margins(x=0.1)
        axes.legend()
    figure.savefig(picture, dpi=120)


if __name__ == "__main__":
    typer.run(main)
