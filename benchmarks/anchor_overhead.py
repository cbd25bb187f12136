"""The training time of `anchor`, sampling included, over that of `cpt`, taking turns in one run.

python benchmarks/anchor_overhead.py [--stream STREAM] [--tasks A,B] [--rounds N]
"""

import tempfile

import typer

import clbench
from clbench.config.allocator import reuse_freed_memory


def training_seconds(strategy: str, stream: str, tasks: str | None) -> float:
    with tempfile.TemporaryDirectory() as out:
        result = clbench.run(strategy, stream, tasks=tasks, settings={"eval_size": 1}, out=out, quiet=True)
    return result.cost.train_seconds


def main(stream: str = "domains", tasks: str | None = None, rounds: int = 1) -> None:
    reuse_freed_memory()
    for _ in range(rounds):
        cpt, anchor = (training_seconds(name, stream, tasks) for name in ("cpt", "anchor"))
        print(f"cpt {cpt:.0f} s, anchor {anchor:.0f} s: {anchor / cpt:.2f} times")


if __name__ == "__main__":
    typer.run(main)
