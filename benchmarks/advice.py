"""Whether `clbench advise` holds its budget on test rows, and how far it is ahead of plain training.

Minutes are the processor's, so on one thread a busy machine makes as many trials as a free one.

    OMP_NUM_THREADS=1 python benchmarks/advice.py [--model NAME] [--minutes N] [--set KEY=VALUE]...
"""

import tempfile
import time
from typing import Annotated
from unittest import mock

import typer

from clbench.cli.run import assignment
from clbench.config.allocator import reuse_freed_memory
from clbench.reporting.advice import advice_sentences, named_choices
from clbench.reporting.table import percent


def main(
    model: str = "EleutherAI/pythia-14m",
    minutes: float = 3,
    budget: str = "3%",
    task: list[str] | None = None,
    assignments: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE")] = None,
    data_dir: list[str] | None = None,
) -> None:
    import clbench.tuning.advise.advising  # Or the first search alone would pay for importing torch.

    reuse_freed_memory()
    asked = {"model": model, "minutes": minutes, "budget": budget, "data_dir": data_dir or ()}
    settings = dict(map(assignment, assignments or []))
    for name in task or ["basque", "maths", "biomedicine"]:
        with tempfile.TemporaryDirectory() as out, mock.patch("time.monotonic", time.process_time):
            advice = clbench.advise("shift", tasks=name, settings=settings, out=out, **asked)
        print(f"{name}:", *advice_sentences(advice), sep="\n  ")
        for role, choice in named_choices(advice).items():
            interval = " to ".join(map(percent, choice.changes[-1].interval or ()))
            print(
                f"  {role}: {advice.trials[choice.trial].label}, scale {choice.scale:.2f}; general {interval}"
            )


if __name__ == "__main__":
    typer.run(main)
