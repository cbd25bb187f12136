"""The share of the time that each shortcut saves, against the same work with all the other shortcuts on.

Each round times the work with and without the shortcut, back to back. The clock counts the processor's time
on one thread, so other work on the machine moves it little. The figure is the median, with the quartiles.

    python benchmarks/shortcuts.py [--data-dir DIR] [--rounds N] [--only SHORTCUT] [WORK...]
"""

import time
from dataclasses import replace
from statistics import quantiles
from typing import Annotated

import torch
import typer
from against_trainer import WORKS
from measuring import load, train_task

from clbench.config.request import Request

CHATS = Request(["finetune"], "skills", model="HuggingFaceTB/SmolLM2-135M-Instruct", tasks=["dates"])
TRAINING = {
    "cpt-128": replace(WORKS["cpt-128"], settings={"train_size": 8}),
    "cpt-pythia": replace(WORKS["cpt-pythia"], settings={"train_size": 32}),
    "lora-ag-news": replace(WORKS["lora-ag-news"], settings={"train_size": 96}),
    "chat-training": replace(CHATS, settings={"train_size": 8, "lr": 1e-5}),
}
SCORING = {
    "text-scoring": replace(WORKS["cpt-128"], settings={"eval_size": 12}),
    "chat-scoring": replace(CHATS, settings={"eval_size": 8}),
}


def savings(request: Request, is_scoring: bool, rounds: int, only: list[str]) -> str:
    learner = load(request)
    (task,), shortcuts = learner.kind.tasks, learner.shortcuts
    learner.grow(task.info)

    def seconds(left_out) -> float:
        learner.shortcuts = [shortcut for shortcut in shortcuts if shortcut is not left_out]
        for shortcut in shortcuts:
            shortcut.switch(learner.model, shortcut is not left_out)
        start = time.process_time()
        if is_scoring:
            with learner.scoring():
                learner.kind.score(learner, [task], lambda _: None)
        else:
            train_task(learner, task)
        return time.process_time() - start

    seconds(None)  # The first pass pays for allocating memory.
    found = []
    for shortcut in shortcuts:
        if not only or shortcut.name in only:
            low, median, high = quantiles([1 - seconds(None) / seconds(shortcut) for _ in range(rounds)])
            found.append(f"{shortcut.name} {median:.0%} ({low:.0%} to {high:.0%})")
    return ", ".join(found)


def main(
    works: Annotated[list[str] | None, typer.Argument(help=", ".join([*TRAINING, *SCORING]))] = None,
    data_dir: list[str] | None = None,
    rounds: int = 7,
    only: list[str] | None = None,
) -> None:
    torch.set_num_threads(1)
    requests = TRAINING | SCORING
    for name in works or requests:
        request = replace(requests[name], data_dirs=data_dir or ())
        print(f"{name}: {savings(request, name in SCORING, rounds, only or [])}", flush=True)


if __name__ == "__main__":
    typer.run(main)
