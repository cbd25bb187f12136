"""Whether models trained with `anchor.budget` pass `clbench measure`, and how much they learn.

The attainable gain is the fall in a domain's loss under `cpt`, which has no limit, at the rate that is best
on validation rows. Finished runs and exports are kept in --out, so the same command goes on.

    python benchmarks/budget.py [--data-dir DIR] [--model NAME] [--task NAME]... [--seed N]... [--no-cpt]
"""

import gc
import math
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean

import typer

import clbench
from clbench.config.allocator import reuse_freed_memory
from clbench.runs.export.exporter import export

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


def attainable_gain(run: Callable[..., clbench.Result], seeds: list[int]) -> float:
    tuning = SHARED | {"eval_split": "validation"}
    rate = best_rate(lambda lr: gain(run("cpt", seed=seeds[0], settings=tuning | {"lr": lr})))
    return fmean(gain(run("cpt", seed=seed, settings=SHARED | {"lr": rate})) for seed in seeds)


def main(
    model: str = "EleutherAI/pythia-14m",
    task: list[str] | None = None,
    seed: list[int] | None = None,
    budget: float = 0.03,
    cpt: bool = True,
    data_dir: list[str] | None = None,
    out: Path = Path("runs/budget"),
) -> None:
    reuse_freed_memory()
    tasks, seeds = task or ["basque", "maths", "biomedicine"], seed or [42, 123, 2023]
    run = partial(clbench.run, stream="shift", model=model, data_dir=data_dir or (), out=out, quiet=True)
    gains, exports = {}, []
    for number, name in product(seeds, tasks):
        gc.collect()  # A model's hooks make reference cycles, which would keep it beside the next.
        settings = SHARED | {"anchor.budget": budget}
        held = run("anchor", tasks=name, seed=number, settings=settings, keep_checkpoint=True)
        assert held.path is not None
        gains[name, number], (scale,) = gain(held), held.curves[name]["scale"].values()
        exports.append(out / "models" / f"{name}-{held.path.parent.name}")
        if not exports[-1].exists():
            export(held.path.parent, exports[-1])
        print(f"{name}, seed {number}: gains {gain(held):.3f} at scale {scale:.2f}", flush=True)

    measured = clbench.measure(model, exports, budget=budget, out=out / "measurements", quiet=True)
    for name, standing in measured.standings().items():
        print(f"{name}: {standing.worst_text} rises most, by {standing.rise:+.2%}")
    print(f"{len(exports) - len(measured.over_budget)} of {len(exports)} pass.", flush=True)
    for name in tasks:
        kept = fmean(gains[name, number] for number in seeds)
        line = f"{name}: anchor gains {kept:.3f}"
        if cpt:
            attainable = attainable_gain(partial(run, tasks=name), seeds)
            line += f", which is {kept / attainable:.0%} of cpt's {attainable:.3f}"
        print(line, flush=True)


if __name__ == "__main__":
    typer.run(main)
