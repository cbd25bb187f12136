"""Times chat fine-tuning beside TRL's `SFTTrainer`, which is not a dependency: `pip install trl`.

Both get the same model, tokens, batch size and loss. Each timing is one epoch in a process of its own.
Use a machine that is otherwise idle.

    python benchmarks/against_trl.py [--rounds N] [--bf16]
"""

import io
import tempfile
import time
from contextlib import redirect_stdout
from statistics import median

import typer
from measuring import in_own_process, train

from clbench.config.allocator import reuse_freed_memory
from clbench.config.request import Request

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = {"train_size": 96, "batch_size": 8, "micro_batch_size": 8, "max_length": 128, "lr": 1e-4}
TUNED = {"gradient_checkpointing": False, "train_sampling_strategy": "group_by_length"}


def time_clbench(precision: str) -> tuple[float, list[dict]]:
    settings = SETTINGS | {"precision": precision}
    learner, seconds = train(Request(["finetune"], "skills", MODEL, tasks=["fields"], settings=settings))
    rows = [
        {"input_ids": [*row.context, *row.tokens], "labels": [-100] * len(row.context) + list(row.tokens)}
        for row in learner.kind.tasks[0].train
    ]
    return seconds, rows


def time_trl(rows: list[dict], bf16: bool) -> float:
    import datasets
    import transformers
    import trl

    reuse_freed_memory()
    datasets.disable_progress_bars()
    moments = []

    class Clock(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            moments.append(time.perf_counter())

        on_epoch_end = on_epoch_begin

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        arguments = trl.SFTConfig(
            folder,
            use_cpu=True,
            bf16=bf16,
            disable_tqdm=True,
            save_strategy="no",
            num_train_epochs=1,
            per_device_train_batch_size=SETTINGS["batch_size"],
            learning_rate=SETTINGS["lr"],
            **TUNED,
        )
        data = datasets.Dataset.from_list(rows)
        trl.SFTTrainer(model, arguments, train_dataset=data, callbacks=[Clock]).train()
    return moments[1] - moments[0]


def main(rounds: int = 2, bf16: bool = False) -> None:
    """--bf16 also times both in bf16, which takes very long on a processor without it."""
    for precision in ["fp32", "bf16"] if bf16 else ["fp32"]:
        ratios = []
        for _ in range(rounds):
            seconds, rows = in_own_process(time_clbench, precision)
            ratios.append(in_own_process(time_trl, rows, precision == "bf16") / seconds)
        print(
            f"In {precision}, clbench ({seconds:.1f} s) is {median(ratios):.2f} times as fast as TRL "
            f"({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    typer.run(main)
