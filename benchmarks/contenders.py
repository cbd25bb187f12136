"""One timing for `against_trainer.py`: reads a job from standard input, and prints what it measured.

The clock covers one epoch, from the first step to the last, without loading.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch

from clbench.workflows.run.allocator import reuse_freed_memory


def time_clbench(job: dict) -> dict:
    from clbench.console.progress import Reporter
    from clbench.models.shortcuts.products import product
    from clbench.protocol.request import Request
    from clbench.results.schema import Cost
    from clbench.training.learner import Learner
    from clbench.training.loop import Loop
    from clbench.workflows.plan.planner import make_plan

    reuse_freed_memory()
    request = Request(
        [job["strategy"]],
        job["stream"],
        tasks=[job["task"]],
        data_dirs=job["data_dirs"],
        settings=job["settings"],
    )
    plan = make_plan(request)
    plan.load_weights()
    (task,), cost = plan.kind.tasks, Cost()
    learner = Learner(plan.kind, plan.strategy, torch.device("cpu"), "fp32")
    learner.grow(task.info)
    start = time.perf_counter()
    Loop(learner, 0, Reporter(quiet=True)).train_task(task, cost)
    measured = {"seconds": time.perf_counter() - start, "memory_mb": peak_memory_mb()}

    shared = {
        "model": plan.kind.record.name,
        "settings": plan.kind.settings.model_dump(),
        "rows": trainer_rows(plan),
    }
    Path(job["rows_file"]).write_text(json.dumps(shared))
    measured["tokens"] = sum(len(example.tokens) for example in task.train)
    if job["strategy"] == "cpt":
        peaks = {"torch.mm": matrix_multiply_peak(torch.mm), "own product": matrix_multiply_peak(product)}
        measured |= {"flop": training_flop(plan), "peaks": peaks}
    return measured


def trainer_rows(plan) -> list[dict]:
    from clbench.strategies.cacpt import CaCpt, CaCptSettings

    examples = plan.kind.tasks[0].train
    if plan.kind.description.name == "classification":
        return [{"input_ids": example.tokens, "labels": example.classes[0]} for example in examples]
    if plan.strategy_name == "cacpt":
        examples = CaCpt(CaCptSettings(materialize=True)).examples(examples, None)
    rows = []
    for window in examples:
        opening = [plan.kind.model.tokenizer.bos_token_id, *window.context]
        weights = window.weights or [1] * len(window.tokens)
        targets = [token if weight else -100 for token, weight in zip(window.tokens, weights, strict=True)]
        rows.append({"input_ids": [*opening, *window.tokens], "labels": [-100] * len(opening) + targets})
    return rows


def training_flop(plan) -> float:
    """Three passes of two operations per weight and real token, and the causal half of attention."""
    model = plan.kind.model
    in_blocks = [weight for weight in model.backbone.base_model.h.parameters() if weight.ndim == 2]
    weights = sum(weight.numel() for weight in (*in_blocks, model.head.weight))
    attention = model.backbone.config.num_hidden_layers * model.width
    lengths = [len(window.tokens) for window in plan.kind.tasks[0].train]
    return sum(6 * length * (weights + attention * length) for length in lengths)


def matrix_multiply_peak(multiply) -> float:
    """The best rate on square fp32 matrices."""
    rates = []
    for size in (1024, 2048, 3072) * 3:
        left, right = torch.randn(2, size, size)
        start = time.perf_counter()
        multiply(left, right)
        rates.append(2 * size**3 / (time.perf_counter() - start))
    return max(rates)


class MeanPooledLora(torch.nn.Module):
    """What `lora` trains, as a user of peft would write it."""

    def __init__(self, name: str, classes: int) -> None:
        import peft
        import transformers

        super().__init__()
        encoder = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)
        self.encoder = peft.get_peft_model(encoder, peft.LoraConfig(r=8, lora_alpha=16, lora_dropout=0.1))
        self.head = torch.nn.Linear(encoder.config.hidden_size, classes)

    def forward(self, input_ids, attention_mask, labels):
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        real = attention_mask[..., None]
        logits = self.head((states * real).sum(1) / real.sum(1))
        return {"loss": torch.nn.functional.cross_entropy(logits, labels)}


def time_trainer(job: dict) -> dict:
    import transformers

    if job.get("allocator"):
        reuse_freed_memory()
    shared = json.loads(Path(job["rows_file"]).read_text())
    rows, settings = shared["rows"], shared["settings"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(shared["model"])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if job["strategy"] == "lora":
        model = MeanPooledLora(shared["model"], 1 + max(row["labels"] for row in rows))
        collator = transformers.DataCollatorWithPadding(tokenizer)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(shared["model"], dtype=torch.float32)
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    moments = []

    class Clock(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            moments.append(time.perf_counter())

        on_epoch_end = on_epoch_begin

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            use_cpu=True,
            save_strategy="no",
            num_train_epochs=1,
            per_device_train_batch_size=settings["batch_size"],
            learning_rate=settings["lr"],
            weight_decay=settings["weight_decay"],
            lr_scheduler_type=settings["schedule"],
            warmup_steps=settings["warmup"],
            train_sampling_strategy="group_by_length" if job.get("grouped") else "random",
        )
        transformers.Trainer(model, arguments, collator, rows, callbacks=[Clock]).train()
    return {"seconds": moments[1] - moments[0], "memory_mb": peak_memory_mb()}


def peak_memory_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    contender = {"clbench": time_clbench, "trainer": time_trainer}[sys.argv[1]]
    print("\n" + json.dumps(contender(json.load(sys.stdin))))
