"""Times the scoring of a loaded language model, beside a plain loop over batches of similar length.

Each timing is a process of its own, and the contenders take turns. Use a machine that is otherwise idle.

    python benchmarks/scoring.py [--rounds N] [MODEL...]
"""

import math
import os
import time
from statistics import median
from typing import Annotated

import typer
from against_plain_scoring import plain_perplexity
from measuring import in_own_process, load

from clbench.config.allocator import reuse_freed_memory
from clbench.config.request import Request

WINDOWS = {"distilbert/distilgpt2": 64, "EleutherAI/pythia-14m": 256}


def time_clbench(model: str) -> tuple[float, float, list[list[int]]]:
    settings = {"eval_size": WINDOWS.get(model, 64)}
    learner = load(Request(["cpt"], "domains", model=model, tasks=["government"], settings=settings))
    kind, (task,) = learner.kind, learner.kind.tasks
    start = time.perf_counter()
    with learner.scoring():
        (scores,) = kind.score(learner, [task], lambda _: None).values()
    seconds = time.perf_counter() - start
    return seconds, scores.perplexity(), [[kind.model.start_token, *row.tokens] for row in task.eval]


def time_plain(name: str, windows: list[list[int]], allocator: bool) -> tuple[float, float]:
    import transformers

    if allocator:
        reuse_freed_memory()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    plain_perplexity(model, windows[:1])  # clbench too has made a pass, to try its shortcuts.
    start = time.perf_counter()
    perplexity = plain_perplexity(model, windows)
    return time.perf_counter() - start, perplexity


def main(models: Annotated[list[str] | None, typer.Argument()] = None, rounds: int = 3) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for model in models or WINDOWS:
        ratios = {False: [], True: []}
        for _ in range(rounds):
            ours, perplexity, windows = in_own_process(time_clbench, model)
            for allocator, found in ratios.items():
                theirs, plain = in_own_process(time_plain, model, windows, allocator)
                if not math.isclose(perplexity, plain, rel_tol=1e-4):
                    raise SystemExit(f"The perplexities differ: {perplexity} and {plain}.")
                found.append(theirs / ours)
        for allocator, found in ratios.items():
            print(
                f"{model}, against a plain loop{' with our allocator' if allocator else ''}: "
                f"{median(found):.2f} times as fast ({min(found):.2f} to {max(found):.2f})"
            )


if __name__ == "__main__":
    typer.run(main)
