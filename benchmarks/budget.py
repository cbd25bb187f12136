"""How much of the attainable gain `anchor.budget` keeps, whether its budget holds, and what it costs.

The attainable gain is the fall in a domain's loss under `cpt`, which has no limit, at `--free-lr`.

    python benchmarks/budget.py [--data-dir DIR] [--model NAME] [--task NAME]... [--seed N]...
"""

import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

import clbench
from clbench.workflows.run.allocator import reuse_freed_memory

SIZES = {"train_size": 320, "eval_size": 40}


def gain(result: clbench.Result) -> float:
    return math.log(result.metrics.base_domain_ppl / result.metrics.domain_ppl)


def main(
    model: str = "EleutherAI/pythia-14m",
    task: list[str] | None = None,
    seed: list[int] | None = None,
    free_lr: float = 3e-4,
    budget: float = 0.03,
    settings: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE, for anchor.")] = None,
    split: str = "test",
    data_dir: list[str] | None = None,
    out: Path = Path("runs/budget"),
) -> None:
    reuse_freed_memory()
    own = {"anchor.budget": budget} | dict(setting.split("=", 1) for setting in settings or ())
    sizes = SIZES | {"eval_split": split}
    for name in task or ["basque", "maths", "biomedicine"]:
        shared = {"model": model, "tasks": [name], "data_dir": data_dir or (), "out": out, "quiet": True}
        figures = []
        for number in seed or [42, 123, 2023]:
            run = partial(clbench.run, stream="shift", seed=number, **shared)
            free = run("cpt", settings=sizes | {"lr": free_lr, "dropout": False})
            held = run("anchor", settings=sizes | own)
            time = held.cost.train_seconds / free.cost.train_seconds
            figures.append((gain(held) / gain(free), held.metrics.general_ppl_ratio - 1, time))
        share, rise, time = map(fmean, zip(*figures, strict=True))
        print(f"{name}: {share:.0%} of the gain, general perplexity {rise:+.1%}, {time:.2f} times the time")


if __name__ == "__main__":
    typer.run(main)
