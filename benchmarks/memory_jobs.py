"""The jobs of `memory.py`. Each imports what it needs itself, so that its memory is its own."""

import io
import json
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from measuring import peak_memory_mb

import clbench
from clbench.config.allocator import reuse_freed_memory

TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
VOCABULARY = 128_256


def peak_gb() -> float:
    return peak_memory_mb() * 2**20 / 1e9


def write_random_model(
    folder: Path, width: int, inner: int, blocks: int, heads: int, key_heads: int, tied: bool
) -> None:
    """A Llama in bf16, with a file for each block, so that writing it takes little memory."""
    import torch
    import transformers
    from more_itertools import map_reduce
    from safetensors.torch import save_file

    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=blocks,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        tie_word_embeddings=tied,
        max_position_embeddings=8192,
    )
    with torch.device("meta"):
        shapes = {
            name: weight.shape for name, weight in transformers.LlamaForCausalLM(config).named_parameters()
        }
    torch.manual_seed(0)
    noise = (0.02 * torch.randn(2**24 - 1)).bfloat16()  # Drawing every weight afresh would take minutes.

    def values(shape: torch.Size) -> torch.Tensor:
        if len(shape) == 1:
            return noise.new_ones(shape)
        drawn = noise.roll(int(torch.randint(len(noise), ()))).repeat(shape.numel() // len(noise) + 1)
        return drawn[: shape.numel()].view(shape)

    folder.mkdir(parents=True, exist_ok=True)
    files = {name: "-".join(name.split(".")[:3]) + ".safetensors" for name in shapes}
    for file, names in map_reduce(files, files.get).items():
        save_file({name: values(shapes[name]) for name in names}, folder / file, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    transformers.AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder)
    config.save_pretrained(folder)


def run(strategy: str, stream: str, out: Path, stop_after_steps: int = -1, **given: Any) -> dict[str, Any]:
    """`clbench run`, which is interrupted before the step after `stop_after_steps`."""
    from clbench.runs.plan.planner import Plan
    from clbench.training.loop import Loop

    reuse_freed_memory()
    found: dict[str, Any] = {"steps": 0}
    load_weights, step = Plan.load_weights, Loop._step

    def estimating(plan: Plan) -> None:
        found.update(estimate=plan.memory.peak / 1e9, model=plan.kind.pretrained.name)
        start = plan.kind.model.start_token
        found["windows"] = [[start, *window.tokens] for window in plan.kind.tasks[0].eval]
        load_weights(plan)

    def counting(*arguments: Any) -> float:
        if found["steps"] == stop_after_steps:
            raise KeyboardInterrupt
        found["steps"] += 1
        return step(*arguments)

    Plan.load_weights, Loop._step = estimating, counting
    with suppress(KeyboardInterrupt):
        result = clbench.run(strategy, stream, out=out, keep_checkpoint=True, quiet=True, **given)
        found["perplexities"] = [row[0] for row in result.matrices.get("perplexity", [])]
    (checkpoint,) = out.glob("*/checkpoint")
    size = sum(file.stat().st_size for file in checkpoint.rglob("*") if file.is_file())
    return found | {"peak": peak_gb(), "folder": checkpoint.parent, "checkpoint_mb": size / 1e6}


def export_adapter(run: Path, folder: Path) -> float:
    from clbench.runs.export.exporter import export

    reuse_freed_memory()
    export(run, folder, form="adapter")
    return peak_gb()


def measure(model: str, adapter: Path, stream: str, settings: dict[str, Any], out: Path) -> float:
    reuse_freed_memory()
    clbench.measure(model, [adapter], stream=stream, settings=settings, out=out / "measured", quiet=True)
    return peak_gb()


def quick_bf16() -> Any:
    """Makes bf16 products through fp32 in small tiles. That takes a few MB more, and minutes where a
    processor without bf16 would take hours."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_map_only

    def product(left: torch.Tensor, right: torch.Tensor, side: int = 1024) -> torch.Tensor:
        result = left.new_empty(len(left), right.shape[1])
        for rows, results in zip(left.split(side), result.split(side), strict=True):
            for columns, tile in zip(right.split(side, 1), results.split(side, 1), strict=True):
                pairs = zip(rows.split(side, 1), columns.split(side), strict=True)
                tile.copy_(sum(one.float() @ other.float() for one, other in pairs))
        return result

    class Widening(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is torch.ops.aten.mm.default and args[0].dtype == torch.bfloat16:
                return product(*args)
            if "flash_attention" in func.__name__ and args[0].dtype == torch.bfloat16:
                args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs or {}))
                return tuple(each.bfloat16() if each.ndim == 4 else each for each in func(*args, **kwargs))
            return func(*args, **kwargs or {})

    return Widening()


def train_in_peft(name: str, length: int, steps: int) -> float:
    import peft
    import torch
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, lora_dropout=0.1))
    tokens = torch.randint(VOCABULARY, (steps, length)).tolist()
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), quick_bf16():
        arguments = transformers.TrainingArguments(
            folder, use_cpu=True, num_train_epochs=1, per_device_train_batch_size=1, disable_tqdm=True
        )
        transformers.Trainer(model, arguments, train_dataset=rows).train()
    return peak_gb()


def score_in_peft(
    name: str, adapter: Path, windows: list[list[int]], dtype: str = "bfloat16", four_bit: bool = False
) -> dict[str, float]:
    """The mean loss of the tokens of `windows`, and the peak."""
    import peft
    import torch
    import transformers

    transformers.AutoTokenizer.from_pretrained(name)
    if four_bit:
        config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        given = {"quantization_config": config, "device_map": "cpu"}
    else:
        given = {}
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, **given)
    model, total = peft.PeftModel.from_pretrained(base, adapter), 0.0
    with torch.no_grad(), quick_bf16():
        for tokens in map(torch.tensor, windows):
            total += model(tokens[None], labels=tokens[None]).loss.item() * (len(tokens) - 1)
    return {"loss": total / sum(len(window) - 1 for window in windows), "peak": peak_gb()}
