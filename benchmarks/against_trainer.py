"""Times clbench's training beside `transformers.Trainer`, and beside the machine's matrix-multiply peak.

Both get the same model, examples, batch size, loss, AdamW and clipping. Each timing is a process of its own,
so that its peak memory is its own, and the contenders take turns. Use a machine that is otherwise idle.

    python benchmarks/against_trainer.py [--data-dir DIR] [--rounds N] [WORK...]
"""

import os
from dataclasses import replace
from statistics import median
from typing import Annotated

import typer
from contenders import time_clbench, time_trainer
from measuring import in_own_process

from clbench.config.request import Request

GOVERNMENT = {"stream": "domains", "tasks": ["government"]}
WORKS = {
    "cpt-128": Request(["cpt"], **GOVERNMENT, settings={"train_size": 48}),
    "cpt-512": Request(["cpt"], **GOVERNMENT, settings={"train_size": 12, "max_length": 512}),
    "cpt-pythia": Request(["cpt"], **GOVERNMENT, model="EleutherAI/pythia-14m", settings={"train_size": 160}),
    "lora-sst2": Request(["lora"], "mixed-pinned", tasks=["sst2"], settings={"train_size": 480}),
    "lora-ag-news": Request(["lora"], "mixed-pinned", tasks=["ag-news"], settings={"train_size": 320}),
}
TRAINERS = {
    "defaults": {},
    "grouped by length": {"grouped": True},
    "grouped, our allocator": {"grouped": True, "allocator": True},
    "grouped, our allocator, compiled": {"grouped": True, "allocator": True, "compiled": True},
}


def compare(name: str, request: Request, rounds: int) -> None:
    ours, timings = [], {key: [] for key in TRAINERS}
    for _ in range(rounds):
        measured, job = in_own_process(time_clbench, request)
        ours.append(measured)
        for key, options in TRAINERS.items():
            timings[key].append(in_own_process(time_trainer, **job, **options))
    seconds, memory = (median(run[key] for run in ours) for key in ("seconds", "memory_mb"))
    line = f"{name}: clbench {ours[0]['tokens'] / seconds:,.0f} tokens/s, {memory:,.0f} MB"
    if flop := ours[0].get("flop"):
        line += f", {flop / seconds / 1e9:.0f} GFLOP/s"
        for way in ours[0]["peaks"]:
            peak = max(run["peaks"][way] for run in ours)
            line += f"; {flop / seconds / peak:.0%} of the {way} peak of {peak / 1e9:.0f}"
    print(line)
    for key, runs in timings.items():
        ratios = [theirs["seconds"] / own["seconds"] for own, theirs in zip(ours, runs, strict=True)]
        print(
            f"  against the Trainer, {key}: {median(ratios):.2f} times as fast "
            f"({min(ratios):.2f} to {max(ratios):.2f}), "
            f"{memory / median(run['memory_mb'] for run in runs):.2f} of its memory",
            flush=True,
        )


def main(
    works: Annotated[list[str] | None, typer.Argument(help=", ".join(WORKS))] = None,
    data_dir: list[str] | None = None,
    rounds: int = 3,
) -> None:
    os.environ.update(ACCELERATE_USE_CPU="true", CUDA_VISIBLE_DEVICES="")
    for name in works or WORKS:
        compare(name, replace(WORKS[name], data_dirs=data_dir or ()), rounds)


if __name__ == "__main__":
    typer.run(main)
