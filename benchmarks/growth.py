"""How a run's time and memory grow at ten times the documents, and at ten times the tasks.

The model is tiny, so that the harness is what is measured. Each run is a process of its own. Its time and
peak memory are counted from the end of a first, minimal run, which pays for imports.

    python benchmarks/growth.py
"""

import json
import multiprocessing
import os
import random
import resource
import tempfile
import time
from pathlib import Path

import clbench
from clbench.kinds import kind_class
from clbench.workflows.check.toys import Toy

CAPPED = {"train_size": 48, "eval_size": 20}
# Strategy, kind, tasks, documents in each, settings, and which of the two numbers grows.
CASES = {
    "documents, capped run": ("cpt", "language_modelling", 1, 50_000, CAPPED, "documents"),
    "documents, all trained": ("cpt", "language_modelling", 1, 1_000, {"train_size": "all"}, "documents"),
    "tasks, cacpt+replay": ("cacpt+replay", "language_modelling", 4, 100, CAPPED, "tasks"),
    "tasks, ewc": ("ewc", "classification", 4, 100, CAPPED, "tasks"),
}


def write_stream(folder: Path, toy: Toy, tasks: int, documents: int) -> Path:
    folder.mkdir()
    labelled = "label" in toy.kind.description.columns
    rng, words = random.Random(0), [f"w{number}" for number in range(150)]
    sizes = {f"task{task}": documents for task in range(tasks)} | ({} if labelled else {"general": 100})
    for name, size in sizes.items():
        with (folder / f"{name}.jsonl").open("w") as file:
            for number in range(size):
                label = {"label": number % 2} if labelled else {}
                print(json.dumps({"text": " ".join(rng.choices(words, k=15)), **label}), file=file)
    return folder


def measure(strategy: str, kind: str, tasks: int, documents: int, settings: dict) -> tuple[float, float]:
    def run(stream: Path) -> tuple[float, float]:
        start = time.perf_counter()
        clbench.run(
            strategy,
            stream,
            model=toy.model(),
            settings=settings | {"max_length": 16},
            out=folder,
            quiet=True,
        )
        return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    with tempfile.TemporaryDirectory() as folder:
        toy = Toy(kind_class(kind), Path(folder))
        _, memory_before = run(write_stream(toy.folder / "first", toy, 2, 50))
        seconds, memory = run(write_stream(toy.folder / "measured", toy, tasks, documents))
    return seconds, memory - memory_before


def main() -> None:
    os.environ.update(CLBENCH_CACHE_DIR="off", OMP_NUM_THREADS="1")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, (strategy, kind, tasks, documents, settings, growing) in CASES.items():
            for factor in (1, 10):
                size = (tasks * factor, documents) if growing == "tasks" else (tasks, documents * factor)
                seconds, memory = pool.apply(measure, (strategy, kind, *size, settings))
                print(
                    f"{name}: {size[0]} x {size[1]:,} documents, {seconds:.1f} s, {memory:+.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
