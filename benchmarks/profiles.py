"""Where the time of training goes, as shares of one epoch after a first.

python benchmarks/profiles.py [--data-dir DIR] [WORK...]
"""

import re
from collections import Counter
from dataclasses import replace
from typing import Annotated

import torch
import typer
from against_trainer import WORKS
from measuring import train, train_task

PARTS = {
    "matrix products": r"aten::(b?mm|addmm_?|\w*convolution|_scaled_dot_product\w*)$",
    "AdamW": r"aten::_fused_adamw_",
    "other tensor operations": r"aten::",
}


def main(
    works: Annotated[list[str] | None, typer.Argument(help=", ".join(WORKS))] = None,
    data_dir: list[str] | None = None,
) -> None:
    for name in works or WORKS:
        learner, _ = train(replace(WORKS[name], data_dirs=data_dir or ()))
        with torch.profiler.profile() as profile:
            seconds = train_task(learner, learner.kind.tasks[0])
        shares = Counter(dict.fromkeys(PARTS, 0.0))
        for event in profile.key_averages():
            if part := next((part for part, keys in PARTS.items() if re.match(keys, event.key)), None):
                shares[part] += event.self_cpu_time_total / 1e6 / seconds
        shares["Python, autograd and the profiler"] = 1 - shares.total()
        print(f"{name}:", ", ".join(f"{part} {share:.0%}" for part, share in shares.items()), flush=True)


if __name__ == "__main__":
    typer.run(main)
