"""Peak memory on a CPU: beside PEFT, at 8B, and beside the plan's estimate.

Each job is a process of its own, and its peak is that of its resident memory, with the mapped weights.

    python benchmarks/memory.py peers       # a random 0.5B model in bf16, beside PEFT with the Trainer
    python benchmarks/memory.py 8b [--4bit] # a random model of Llama-3.1-8B's shape; 16 GB of disk
    python benchmarks/memory.py real        # LoRA and QLoRA on SmolLM2-360M-Instruct, also scored in PEFT
    python benchmarks/memory.py estimates   # the plan's estimate for other strategies and models
"""

import json
import math
import random
import shutil
from pathlib import Path
from typing import Annotated, Any

import memory_jobs as jobs
import typer
from measuring import in_own_process

OUT = Path("runs/memory")
HALF_BILLION = {"width": 896, "inner": 4864, "blocks": 28, "heads": 14, "key_heads": 2, "tied": True}
LLAMA_8B = {"width": 4096, "inner": 14336, "blocks": 32, "heads": 32, "key_heads": 8, "tied": False}
REAL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL = {"train_size": 8, "eval_size": 4}
TWO_DOMAINS = {"stream": "domains", "tasks": "government,code"}
ESTIMATED: list[dict[str, Any]] = [
    {"strategy": "cpt", **TWO_DOMAINS},
    {"strategy": "ewc", **TWO_DOMAINS, "settings": {"ewc.fisher_examples": 2}},
    {"strategy": "lwf", **TWO_DOMAINS},
    {"strategy": "anchor", **TWO_DOMAINS},
    {"strategy": "llama_pro", **TWO_DOMAINS},
    {"strategy": "cpt", **TWO_DOMAINS, "model": "EleutherAI/pythia-14m"},
    {"strategy": "cpt", **TWO_DOMAINS, "model": REAL, "settings": {"optimizer": "adamw8bit"}},
    {"strategy": "lora", "stream": "skills", "tasks": "cipher"},
    {"strategy": "finetune", "stream": "topics", "settings": {"train_size": 32}},
]

app = typer.Typer(add_completion=False)


def random_model(name: str, shape: dict[str, Any]) -> str:
    if not (OUT / name / "config.json").exists():
        in_own_process(jobs.write_random_model, OUT / name, **shape)
    return str(OUT / name)


def stream(tokens: int) -> str:
    """Training documents that fill a window of `tokens`, and a few short ones to score."""
    folder, rng = OUT / f"words-{tokens}", random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    words = ["the", "river", "mill", "turns", "slowly", "in", "spring", "and", "stops", "at", "night"]
    for name, length in {"train": tokens, "test": 8, "general": 8}.items():
        texts = (" ".join(rng.choices(words, k=length)) for _ in range(20))
        (folder / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    tasks = [{"name": "words", "train": "train.jsonl", "test": "test.jsonl"}]
    tasks.append({"name": "general", "train": "general.jsonl"})
    (folder / "words.yaml").write_text(json.dumps({"embedded_general": False, "tasks": tasks}))
    return str(folder / "words.yaml")


def emptied(name: str) -> Path:
    shutil.rmtree(OUT / name, ignore_errors=True)
    return OUT / name


def against_estimate(run: dict[str, Any]) -> str:
    error = run["estimate"] / run["peak"] - 1
    return f"{run['peak']:.2f} GB; estimated {run['estimate']:.2f} ({error:+.0%})"


@app.command()
def peers(tokens: list[int] | None = None) -> None:
    model = random_model("0.5b", HALF_BILLION)
    for length in tokens or (128, 2048):
        out, steps = emptied("peers"), 2 if length < 1000 else 1
        scoring = {"max_length": length, "eval_size": 1}
        settings = scoring | {"train_size": steps, "batch_size": 1, "lr": 1e-4}
        ours = in_own_process(jobs.run, "lora", stream(length), model=model, settings=settings, out=out)
        theirs = in_own_process(jobs.train_in_peft, model, length, steps)
        ratio = ours["peak"] / theirs
        print(
            f"lora, {length} tokens: {against_estimate(ours)}. PEFT {theirs:.2f} GB; ratio {ratio:.2f}",
            flush=True,
        )
        in_own_process(jobs.export_adapter, ours["folder"], out / "adapter")
        texts = str(Path(stream(length)).with_name("train.jsonl"))
        peak = in_own_process(jobs.measure, model, out / "adapter", texts, scoring, out)
        theirs = in_own_process(jobs.score_in_peft, model, out / "adapter", [[1] * length])["peak"]
        print(
            f"measure, {length} tokens: {peak:.2f} GB. PEFT {theirs:.2f} GB; ratio {peak / theirs:.2f}",
            flush=True,
        )


@app.command("8b")
def eight_billion(four_bit: Annotated[bool, typer.Option("--4bit")] = False) -> None:
    model, out = random_model("8b", LLAMA_8B), emptied("8b-runs")
    scoring = {"max_length": 16, "eval_size": 1} | ({"quantize": "4bit"} if four_bit else {})
    settings = scoring | {"train_size": 3, "batch_size": 1, "lr": 1e-4}
    given = {"model": model, "settings": settings, "out": out, "checkpoint_minutes": 0}
    first = in_own_process(jobs.run, "lora", stream(16), stop_after_steps=2, **given)
    print(f"two steps, each with a checkpoint: {against_estimate(first)}", flush=True)
    print(f"the checkpoint, with the optimiser's state: {first['checkpoint_mb']:.0f} MB", flush=True)
    resumed = in_own_process(jobs.run, "lora", stream(16), **given)
    print(f"resumed for {resumed['steps']} step: {against_estimate(resumed)}", flush=True)
    print(f"the kept checkpoint: {resumed['checkpoint_mb']:.0f} MB", flush=True)
    print(
        f"export: {in_own_process(jobs.export_adapter, resumed['folder'], out / 'adapter'):.2f} GB",
        flush=True,
    )
    print(f"measure: {in_own_process(jobs.measure, model, out / 'adapter', stream(16), scoring, out):.2f} GB")


@app.command()
def real() -> None:
    for quantize in ("none", "4bit"):
        out, settings = emptied("real"), {"train_size": 24, "eval_size": 6, "quantize": quantize}
        run = in_own_process(
            jobs.run, "lora", "domains", tasks="government", model=REAL, settings=settings, out=out
        )
        in_own_process(jobs.export_adapter, run["folder"], out / "adapter")
        plain = in_own_process(
            jobs.score_in_peft, REAL, out / "adapter", run["windows"], "float32", quantize == "4bit"
        )
        base, final = run["perplexities"]
        print(
            f"quantize={quantize}: perplexity {base:.3f} to {final:.3f}; in plain PEFT "
            f"{math.exp(plain['loss']):.3f}. {against_estimate(run)}",
            flush=True,
        )


@app.command()
def estimates() -> None:
    for case in ESTIMATED:
        given = case | {"settings": SMALL | case.get("settings", {}), "out": emptied("estimates")}
        run = in_own_process(jobs.run, **given)
        print(f"{case['strategy']} on {run['model']}: {against_estimate(run)}", flush=True)


if __name__ == "__main__":
    app()
