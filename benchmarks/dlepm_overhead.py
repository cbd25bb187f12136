"""DLEPM's size and inference time on `mixed-pinned`, beside the plain classifier's, interleaved in one run.

python benchmarks/dlepm_overhead.py [--data-dir DIR] [--model HUB_ID]
"""

import time
from collections import Counter

import torch
import typer
from measuring import train

from clbench.config.request import Request

# Neither size nor speed depends on how well the experts are trained.
SETTINGS = {"train_size": 16, "eval_size": 96, "micro_batch_size": 16, "dlepm.calibration_steps": 1}


def main(data_dir: list[str] | None = None, model: str | None = None) -> None:
    request = Request(["dlepm"], "mixed-pinned", model, data_dirs=data_dir or (), settings=SETTINGS)
    learner, _ = train(request)
    learner.model.cached = None  # Cached features would hide the time that a new text takes.
    dlepm = learner.strategy.by_name["dlepm"]

    def plain(inputs):
        dlepm.bank.use([])
        return learner.model(inputs)

    forms = {"plain": plain, "dlepm": lambda inputs: learner.predict(inputs, None)}
    seconds = Counter()
    with torch.no_grad():
        for _, batch in learner.kind.batches(row for task in learner.kind.tasks for row in task.eval):
            for name in ("plain", "dlepm", "dlepm", "plain"):
                start = time.perf_counter()
                forms[name](batch.inputs)
                seconds[name] += time.perf_counter() - start

    record = learner.kind.record
    expert = sum(weight.numel() for weight in dlepm.bank.newest_parameters())
    print(f"one expert: {expert:,} parameters, {expert / record.parameters:.2%} of {record.name}")
    print(f"prototypes: {sum(task.means.nbytes for task in dlepm.frozen):,} bytes")
    print(f"covariances: {sum(task.scatter.nbytes for task in (*dlepm.frozen, *dlepm.adapted)):,} bytes")
    print(f"inference overhead: {seconds['dlepm'] / seconds['plain'] - 1:+.0%}")


if __name__ == "__main__":
    typer.run(main)
