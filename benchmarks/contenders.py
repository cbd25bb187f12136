"""The two sides of `against_trainer.py`. Each imports what it needs itself, so that its memory is its own.

The clock covers one epoch, from the first step to the last, without loading. A compiled Trainer has an epoch
before it, so it alone is timed warm, and compiling is not counted.
"""

import io
import tempfile
import time
from contextlib import redirect_stdout

import torch
from measuring import peak_memory_mb, train

from clbench.config.allocator import reuse_freed_memory
from clbench.config.request import Request


def time_clbench(request: Request) -> tuple[dict, dict]:
    """Returns the measurements, and the arguments with which `time_trainer` does the same work."""
    from clbench.models.shortcuts.products import product

    learner, seconds = train(request)
    kind, (strategy,) = learner.kind, request.strategies
    tokens = sum(len(example.tokens) for example in kind.tasks[0].train)
    measured = {"seconds": seconds, "memory_mb": peak_memory_mb(), "tokens": tokens}
    if strategy == "cpt":
        peaks = {"torch.mm": matrix_multiply_peak(torch.mm), "own product": matrix_multiply_peak(product)}
        measured |= {"flop": training_flop(kind), "peaks": peaks}
    rows = trainer_rows(kind)
    return measured, {"strategy": strategy, "name": kind.record.name, "settings": kind.settings, "rows": rows}


def trainer_rows(kind) -> list[dict]:
    examples = kind.tasks[0].train
    if kind.description.name == "classification":
        return [{"input_ids": list(example.tokens), "labels": example.classes[0]} for example in examples]
    start = kind.model.start_token
    return [{"input_ids": [start, *window.tokens], "labels": [-100, *window.tokens]} for window in examples]


def training_flop(kind) -> float:
    """Six operations per weight and token (two forward, four backward), plus causal attention."""
    model = kind.model
    layers = (layer for layer in model.backbone.modules() if not isinstance(layer, torch.nn.Embedding))
    matrices = (weight for layer in layers for weight in layer.parameters(False) if weight.ndim == 2)
    weights = sum(matrix.numel() for matrix in matrices)
    attention = model.backbone.config.num_hidden_layers * model.width
    lengths = [len(window.tokens) for window in kind.tasks[0].train]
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


def time_trainer(
    strategy: str, name: str, settings, rows: list, allocator=False, grouped=False, compiled=False
) -> dict:
    import transformers

    if allocator:
        reuse_freed_memory()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if strategy == "lora":
        model = MeanPooledLora(name, 1 + max(row["labels"] for row in rows))
        collator = transformers.DataCollatorWithPadding(tokenizer)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    moments = []

    class Clock(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            moments.append(time.perf_counter())

        on_epoch_end = on_epoch_begin

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        arguments = transformers.TrainingArguments(
            folder,
            use_cpu=True,
            save_strategy="no",
            num_train_epochs=1 + compiled,
            optim="adamw_torch_fused",
            torch_compile=compiled,
            per_device_train_batch_size=settings.batch_size,
            learning_rate=settings.lr,
            weight_decay=settings.weight_decay,
            lr_scheduler_type=settings.schedule,
            warmup_steps=settings.warmup,
            train_sampling_strategy="group_by_length" if grouped else "random",
        )
        transformers.Trainer(model, arguments, collator, rows, callbacks=[Clock]).train()
    return {"seconds": moments[-1] - moments[-2], "memory_mb": peak_memory_mb()}
