"""DLEPM's size and inference time on `mixed`, beside the plain classifier's, interleaved in one run.

python benchmarks/dlepm_overhead.py [--data-dir DIR] [--model HUB_ID]
"""

import argparse
import time
from collections import Counter

import torch

from clbench.console.progress import Reporter
from clbench.protocol.request import Request
from clbench.results.schema import Cost
from clbench.training.learner import Learner
from clbench.training.loop import Loop
from clbench.workflows.plan.planner import make_plan
from clbench.workflows.run.allocator import reuse_freed_memory

# Neither size nor speed depends on how well the experts are trained.
SETTINGS = {"train_size": 16, "eval_size": 96, "micro_batch_size": 16, "dlepm.calibration_steps": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", action="append", default=[])
    parser.add_argument("--model")
    arguments = parser.parse_args()
    reuse_freed_memory()
    plan = make_plan(
        Request(["dlepm"], "mixed", arguments.model, data_dirs=arguments.data_dir, settings=SETTINGS)
    )
    learner = Learner(plan.kind, plan.strategy, torch.device("cpu"), "fp32")
    for task in plan.kind.tasks:
        learner.grow(task.info)
        Loop(learner, 0, Reporter(quiet=True)).train_task(task, Cost())
    learner.model.cached = None  # New texts are in no cache.
    dlepm = plan.strategy.by_name["dlepm"]

    def plain(inputs):
        dlepm.bank.use([])
        return learner.model(inputs)

    forms = {"plain": plain, "dlepm": lambda inputs: learner.predict(inputs, None)}
    seconds = Counter()
    with torch.no_grad():
        for _, batch in plan.kind.batches(row for task in plan.kind.tasks for row in task.eval):
            for name in ("plain", "dlepm", "dlepm", "plain"):
                start = time.perf_counter()
                forms[name](batch.inputs)
                seconds[name] += time.perf_counter() - start

    record = plan.kind.record
    expert = sum(weight.numel() for weight in dlepm.bank.newest_parameters())
    print(f"one expert: {expert:,} parameters, {expert / record.parameters:.2%} of {record.name}")
    print(f"prototypes: {sum(task.means.nbytes for task in dlepm.frozen):,} bytes")
    print(f"covariances: {sum(task.scatter.nbytes for task in (*dlepm.frozen, *dlepm.adapted)):,} bytes")
    print(f"inference overhead: {seconds['dlepm'] / seconds['plain'] - 1:+.0%}")


if __name__ == "__main__":
    main()
