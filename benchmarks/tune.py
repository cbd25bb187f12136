"""The search behind the classification defaults of the `quick` preset. It scores on validation data only.

The best value has the highest mean of task-agnostic and task-aware FA, which ends each line. The first
alone would not tell apart the settings of a method that predicts only the last task's classes.

    python benchmarks/tune.py [--data-dir DIR] [STRATEGY...]
"""

import argparse

import clbench
from clbench.cli.run import reuse_freed_memory

# The two tasks of `mixed` with short texts: as many steps per task as a real run, at a third of the tokens.
TASKS = ["sst2", "trec"]
VALIDATION = {"eval_split": "validation", "eval_size": 300}

# Three values, and a fourth where the best was at an edge and led by more than a point.
# Each strategy's most sensitive setting. A regulariser keeps the learning rate of its base method.
SEARCH = {
    "dlepm": ("lr", [1e-3, 3e-3, 1e-2]),
    "lda": ("lda.shrinkage", [0.1, 0.3, 0.7]),
    "finetune": ("lr", [5e-5, 1.5e-4, 5e-4]),
    "replay": ("lr", [5e-5, 1.5e-4, 5e-4]),
    "joint": ("lr", [5e-5, 1.5e-4, 5e-4]),
    "lora": ("lr", [1e-3, 3e-3, 1e-2]),
    "l2p": ("lr", [3e-3, 1e-2, 3e-2, 1e-1]),
    "adapter_fusion": ("lr", [1e-3, 3e-3, 1e-2]),
    "ewc": ("ewc.strength", [1e2, 1e4, 1e6]),
    "olora": ("olora.strength", [0.005, 0.05, 0.5]),
    "ella": ("ella.strength", [1e0, 1e2, 1e4]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategies", nargs="*", default=list(SEARCH))
    parser.add_argument("--data-dir", action="append", default=[])
    parser.add_argument("--out", default="runs/tuning")
    arguments = parser.parse_args()
    reuse_freed_memory()
    for strategy in arguments.strategies:
        key, values = SEARCH[strategy]
        for value in values:
            settings = VALIDATION | {key: value}
            result = clbench.run(
                strategy,
                "mixed",
                tasks=TASKS,
                settings=settings,
                data_dir=arguments.data_dir,
                out=arguments.out,
                quiet=True,
            )
            metrics, aware = result.metrics, result.metrics.task_aware.fa
            print(
                f"{strategy} {key}={value:g}: FA {metrics.fa:.1f}, AvgAcc {metrics.avg_acc:.1f}, "
                f"task-aware FA {aware:.1f} -> {(metrics.fa + aware) / 2:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
