"""How a run's time and memory grow at ten times the documents, and at ten times the tasks.

The model is tiny, so that the harness is what is measured. Each run is a process of its own. Its time and
peak memory are counted from the end of a first, minimal run, which pays for imports.

    python benchmarks/growth.py
"""

import json
import os
import random
import tempfile
import time
from pathlib import Path

from measuring import in_own_process, peak_memory_mb

import clbench
from clbench.kinds import kind_class
from clbench.runs.check.toys import Toy

CAPPED = {"max_length": 16, "train_size": 48, "eval_size": 20}
SPARSE = CAPPED | {"score_after": "last"}
UNCAPPED = {"max_length": 16, "train_size": "all"}
# Strategy, kind, settings, and the sizes to compare as (tasks, documents in each).
CASES = {
    "documents, capped run": ("cpt", "language_modelling", CAPPED, [(1, 50_000), (1, 500_000)]),
    "documents, all trained": ("cpt", "language_modelling", UNCAPPED, [(1, 1_000), (1, 10_000)]),
    "tasks, cacpt+replay": ("cacpt+replay", "language_modelling", CAPPED, [(4, 100), (40, 100)]),
    "tasks, ewc": ("ewc", "classification", CAPPED, [(4, 100), (40, 100)]),
    "tasks, score_after=last": ("cpt", "language_modelling", SPARSE, [(10, 100), (100, 100)]),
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


def measure(strategy: str, kind: str, settings: dict, tasks: int, documents: int) -> tuple[float, float]:
    def run(stream: Path) -> tuple[float, float]:
        start = time.perf_counter()
        clbench.run(strategy, stream, model=toy.model(), settings=settings, out=folder, quiet=True)
        return time.perf_counter() - start, peak_memory_mb()

    with tempfile.TemporaryDirectory() as folder:
        toy = Toy(kind_class(kind), Path(folder))
        _, memory_before = run(write_stream(toy.folder / "first", toy, 2, 50))
        seconds, memory = run(write_stream(toy.folder / "measured", toy, tasks, documents))
    return seconds, memory - memory_before


def main() -> None:
    os.environ.update(CLBENCH_CACHE_DIR="off", OMP_NUM_THREADS="1")
    for name, (strategy, kind, settings, sizes) in CASES.items():
        for tasks, documents in sizes:
            seconds, memory = in_own_process(measure, strategy, kind, settings, tasks, documents)
            print(f"{name}: {tasks} x {documents:,} documents, {seconds:.1f} s, {memory:+.0f} MB", flush=True)


if __name__ == "__main__":
    main()
