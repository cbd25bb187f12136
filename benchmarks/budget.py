"""How much of the attainable gain `anchor.budget` keeps, whether its budget holds, and what it costs.

The attainable gain is the fall in a domain's loss under `cpt`, which has no limit, at the rate that is best
on validation rows.

    python benchmarks/budget.py [--data-dir DIR] [--model NAME] [--task NAME]... [--seed N]...
"""

import gc
import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

import clbench
from clbench.runs.run.allocator import reuse_freed_memory

SHARED = {"train_size": 320, "eval_size": 40, "dropout": False}
RATES = (1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3)


def gain(result: clbench.Result) -> float:
    return math.log(result.metrics.base_domain_ppl / result.metrics.domain_ppl)


def best_rate(gain_at: Callable[[float], float]) -> float:
    """Climbs from 1e-4 to a rate that beats both its neighbours."""
    gain_at, place = cache(gain_at), RATES.index(1e-4)
    for step in (1, -1):
        while 0 <= place + step < len(RATES) and gain_at(RATES[place + step]) > gain_at(RATES[place]):
            place += step
    return RATES[place]


def report(name: str, run: Callable[..., clbench.Result], seeds: list[int], own: dict, split: str) -> None:
    tuning = SHARED | {"eval_split": "validation"}
    rate = best_rate(lambda lr: gain(run("cpt", seed=seeds[0], settings=tuning | {"lr": lr})))
    shared, figures = SHARED | {"eval_split": split}, []
    for seed in seeds:
        gc.collect()  # A model's hooks make reference cycles, which would keep it beside the next.
        free = run("cpt", seed=seed, settings=shared | {"lr": rate})
        held = run("anchor", seed=seed, settings=shared | own)
        rises = (result.metrics.general_ppl_ratio - 1 for result in (free, held))
        figures.append((gain(free), gain(held), *rises, held.cost.train_seconds / free.cost.train_seconds))
    attainable, kept, free_rise, rise, time = map(fmean, zip(*figures, strict=True))
    print(
        f"{name}: cpt at {rate:g} gains {attainable:.3f} with general perplexity {free_rise:+.1%}. "
        f"anchor keeps {kept / attainable:.0%} of that with {rise:+.1%} "
        f"(at most {max(row[3] for row in figures):+.1%}), in {time:.2f} times the time.",
        flush=True,
    )


def main(
    model: str = "EleutherAI/pythia-14m",
    task: list[str] | None = None,
    seed: list[int] | None = None,
    budget: float = 0.03,
    settings: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE, for anchor.")] = None,
    split: str = "test",
    data_dir: list[str] | None = None,
    out: Path = Path("runs/budget"),
) -> None:
    reuse_freed_memory()
    own = {"anchor.budget": budget} | dict(setting.split("=", 1) for setting in settings or ())
    for name in task or ["basque", "maths", "biomedicine"]:
        shared = {"model": model, "tasks": [name], "data_dir": data_dir or (), "out": out, "quiet": True}
        report(name, partial(clbench.run, stream="shift", **shared), seed or [42, 123, 2023], own, split)


if __name__ == "__main__":
    typer.run(main)
