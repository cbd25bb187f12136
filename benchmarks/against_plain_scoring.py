"""Sets the time and memory of `clbench measure` against a plain scoring loop on the same windows.

Each timing is a process of its own, from its first import of torch, and the two take turns. Time is the
processor's, so other work on the machine hardly counts. The checkpoints are copies of the model.

    python benchmarks/against_plain_scoring.py [--model NAME] [--checkpoints N] [--windows N] [--rounds N]
"""

import gc
import math
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import typer
from measuring import in_own_process, peak_memory_mb

from clbench.config.allocator import reuse_freed_memory

BATCH_SIZE = 4


def prepare(model: str, folders: list[Path], windows: int) -> dict[str, list[list[int]]]:
    """Saves the checkpoints, and returns `measure`'s windows, so that the plain loop reads no text."""
    import transformers

    from clbench.kinds.language_modelling.kind import LanguageModelling
    from clbench.runs.measure.request import make_scoring_request
    from clbench.runs.measure.texts import choose_texts, read_for_base

    for folder in folders:
        transformers.AutoModelForCausalLM.from_pretrained(model).save_pretrained(folder)
    request = make_scoring_request(None, None, (), (), {"eval_size": windows}, None)
    kind, _ = read_for_base(LanguageModelling.open_model(model), choose_texts(request), request)
    start = kind.model.start_token
    return {text.info.name: [[start, *row.tokens] for row in text.eval] for text in kind.scored_after(0)}


def plain_perplexity(model, windows: list[list[int]]) -> float:
    import torch
    from more_itertools import sliced
    from torch.nn.utils.rnn import pad_sequence

    loss = targets = 0
    for rows in sliced(sorted(windows, key=len), BATCH_SIZE):
        labels = pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=-100)
        count = int((labels[:, 1:] >= 0).sum())
        with torch.no_grad():
            loss += count * model(labels.clamp(min=0), labels=labels, use_cache=False).loss.item()
        targets += count
    return math.exp(loss / targets)


def plain(models: list[str], texts: dict[str, list[list[int]]]) -> tuple[float, float, list[float]]:
    started = time.process_time()
    import torch
    import transformers

    for name in models:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        perplexities = [plain_perplexity(model, windows) for windows in texts.values()]
        del model
        gc.collect()
    return time.process_time() - started, peak_memory_mb(), perplexities


def measured(models: list[str], windows: int, out: Path) -> tuple[float, float, list[float]]:
    started = time.process_time()
    import clbench

    reuse_freed_memory()  # As the command does.
    result = clbench.measure(models[0], models[1:], settings={"eval_size": windows}, out=out, quiet=True)
    return time.process_time() - started, peak_memory_mb(), result.matrices["perplexity"][-1]


def main(
    model: str = "distilbert/distilgpt2", checkpoints: int = 1, windows: int = 100, rounds: int = 3
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        folders = [Path(folder, f"checkpoint-{step}") for step in range(checkpoints)]
        texts, models = in_own_process(prepare, model, folders, windows), [model, *map(str, folders)]
        times, memories = [], []
        for number in range(rounds):
            os.environ["CLBENCH_CACHE_DIR"] = f"{folder}/cache-{number}"  # As on a first use.
            ours = in_own_process(measured, models, windows, Path(folder, "out"))
            theirs = in_own_process(plain, models, texts)
            if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(ours[2], theirs[2], strict=True)):
                raise SystemExit(f"The perplexities differ: {ours[2]} and {theirs[2]}.")
            times.append(ours[0] / theirs[0])
            memories.append(ours[1] / theirs[1])
    for name, ratios in (("time", times), ("memory", memories)):
        print(f"{name}: {median(ratios):.2f} of the plain loop's ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    typer.run(main)
