"""The two sides of the timings in `gpu.py`. Each is called in a process of its own.

Both train LoRA of rank 8 on the query and value projections, under bf16, with gradient checkpointing. The
clock runs from the end of the first step, which warms up, to the end of the last but one.
"""

import io
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import torch
from contenders import trainer_rows
from measuring import peak_memory_mb

from clbench.config.request import Request

STEPS, BATCH_SIZE, RATE = 6, 2, 1e-4


def time_clbench(stream: Path, model: Path, length: int, quantize: str, tiny: bool) -> dict:
    from clbench.config.errors import OutOfMemory, reporting_memory
    from clbench.models import freezing
    from clbench.training.learner import Learner
    from clbench.training.processes import Processes
    from clbench.training.trial import TrialRunner

    if tiny:
        freezing.LARGE = 0  # So that a tiny model is held as a large one is.
    plan, moments = plan_for(stream, model, length, quantize), []
    try:
        with reporting_memory():
            plan.load_weights()
            learner = Learner(plan.kind, plan.strategy, Processes().device, "bf16")
            TrialRunner(learner, 0, between_steps=lambda *_: moments.append(_now())).run()
    except OutOfMemory:
        return {}
    shortcuts = [shortcut.name for shortcut in learner.shortcuts]
    return _measured(moments, trainer_rows(plan.kind)) | {
        "estimate": plan.memory.peak,
        "shortcuts": shortcuts,
    }


def plan_for(stream: Path, model: Path, length: int, quantize: str = "none"):
    from clbench.runs.plan.planner import make_plan

    settings = {
        "max_length": length,
        "train_size": STEPS * BATCH_SIZE,
        "eval_size": 1,
        "batch_size": BATCH_SIZE,
        "micro_batch_size": 1,
        "lr": RATE,
        "gradient_checkpointing": True,
        "precision": "bf16",
        "quantize": quantize,
    }
    return make_plan(Request(["lora"], str(stream), str(model), tasks=["kitchen"], settings=settings))


def time_trainer(rows: list[dict], model: Path, quantize: str) -> dict:
    import peft
    import transformers

    on_gpu, moments, options = torch.cuda.is_available(), [], {}
    if quantize == "4bit":
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
        )

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            moments.append(_now())

    try:
        backbone = transformers.AutoModelForCausalLM.from_pretrained(
            model, dtype=torch.bfloat16, device_map="cuda:0" if on_gpu else "cpu", **options
        )
        adapters = peft.LoraConfig(r=8, lora_alpha=16, lora_dropout=0.1, task_type="CAUSAL_LM")
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            arguments = transformers.TrainingArguments(
                folder,
                use_cpu=not on_gpu,
                bf16=True,
                save_strategy="no",
                disable_tqdm=True,
                num_train_epochs=1,
                optim="adamw_torch_fused",
                per_device_train_batch_size=1,
                gradient_accumulation_steps=BATCH_SIZE,
                activation_checkpointing=True,
                learning_rate=RATE,
            )
            adapted = peft.get_peft_model(backbone, adapters)
            transformers.Trainer(adapted, arguments, train_dataset=rows, callbacks=[Clock]).train()
    except torch.OutOfMemoryError:
        return {}
    return _measured(moments[:-1], rows)


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def _measured(moments: list[float], rows: list[dict]) -> dict:
    """On a GPU the peak is that of torch's allocator, and on a CPU that of the process."""
    tokens_per_step = sum(len(row["input_ids"]) - 1 for row in rows) / STEPS
    return {
        "speed": tokens_per_step * (len(moments) - 1) / (moments[-1] - moments[0]),
        "peak": torch.cuda.max_memory_allocated() if torch.cuda.is_available() else peak_memory_mb() * 2**20,
    }
