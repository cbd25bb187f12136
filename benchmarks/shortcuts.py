"""The share of the training time that each shortcut saves, on top of those before it; then `torch.compile`.

The settings take turns in one process, and each counts at its best. Use a machine that is otherwise idle.

    python benchmarks/shortcuts.py [--data-dir DIR] [--rounds N] [WORK...]
"""

from dataclasses import replace
from typing import Annotated

import typer
from against_trainer import WORKS
from measuring import load, train_task

from clbench.config.request import Request

SIZES = {"cpt-128": 12, "cpt-pythia": 32, "lora-ag-news": 96}


def compare(request: Request, rounds: int) -> str:
    learner = load(request)
    (task,), shortcuts = learner.kind.tasks, learner.shortcuts
    learner.grow(task.info)

    def with_first(count: int) -> float:
        learner.shortcuts = shortcuts[:count]
        for shortcut in shortcuts:
            shortcut.switch(learner.model, shortcut in learner.shortcuts)
        return train_task(learner, task)

    timings = [[with_first(count) for count in range(len(shortcuts) + 1)] for _ in range(rounds)]
    best = list(map(min, zip(*timings, strict=True)))
    saved = {shortcut.name: 1 - best[n + 1] / best[n] for n, shortcut in enumerate(shortcuts)}

    # Packed attention loops over the texts' lengths, so it would be compiled anew for each batch.
    for name, module in learner.model.backbone.named_modules():
        if name.endswith((".mlp", ".intermediate", ".output")):
            module.compile(dynamic=True)
    first, *later = (train_task(learner, task) for _ in range(1 + rounds))
    saved[f"compiled feed-forward layers (after {first - best[-1]:.0f} s)"] = 1 - min(later) / best[-1]
    return ", ".join(f"{name} {share:.0%}" for name, share in saved.items())


def main(
    works: Annotated[list[str] | None, typer.Argument(help=", ".join(SIZES))] = None,
    data_dir: list[str] | None = None,
    rounds: int = 4,
) -> None:
    for name in works or SIZES:
        request = replace(WORKS[name], settings={"train_size": SIZES[name]}, data_dirs=data_dir or ())
        print(f"{name}: {compare(request, rounds)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
