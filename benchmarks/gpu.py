"""Tries clbench on a GPU, with random models of real shapes and no network. It exits with 1 if a check fails.

It runs each strategy on each kind of task in bf16 and in fp32, and resumes some interrupted runs. Then it
gives the speed and memory of `lora` beside those of the Trainer with PEFT, at 1B and 8B, in bf16 and 4 bits.
The 8B model takes 16 GB of the temporary folder, and as much of the host's memory while it is written.

    python benchmarks/gpu.py [--tiny] [--only STRATEGY] [--no-checks] [--no-timings]
"""

import os

# The libraries read these when they are imported. The cache would hand one run's scores to the next.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1", CLBENCH_CACHE_DIR="off")
# With several in sight, the Trainer would use them all.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]

import shutil
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import torch
import typer
from contenders import trainer_rows
from gpu_checks import check_kind
from gpu_contenders import plan_for, time_clbench, time_trainer
from measuring import in_own_process
from random_models import save_model, save_stream

CHECKED = {"classification": "MiniLM-L6", "language_modelling": "pythia-14m", "generation": "SmolLM2-135M"}
TIMED = ("Llama-3.2-1B", "Llama-3.1-8B")


def run_checks(folder: Path, device: torch.device, tiny: bool, only: list[str]) -> int:
    """Returns the number of failures. Such small models leave a GPU idle, so there the kinds run at once."""
    workers = len(CHECKED) if device.type == "cuda" else 1
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        pending = []
        for kind, name in CHECKED.items():
            stream = save_stream(kind, folder / kind, words=100 if kind == "language_modelling" else 12)
            model = save_model(name, folder / name, device, tiny, chats=kind == "generation")
            pending.append(pool.submit(check_kind, kind, stream, model, only))
        return sum(failures.result() for failures in pending)


def run_timings(folder: Path, device: torch.device, tiny: bool) -> int:
    """Returns the number of failures. A model that does not fit the device is not one."""
    length, failures = 64 if tiny else 2048, 0
    stream = save_stream("language_modelling", folder / "long texts", words=4 * length)
    for name in TIMED[:1] if tiny else TIMED:
        model = save_model(name, folder / name, device, tiny)
        torch.cuda.empty_cache()
        rows = trainer_rows(plan_for(stream, model, length).kind)
        for quantize, base in {"none": "bf16", "4bit": "4 bits"}.items():
            print(f"\n{'A tiny ' if tiny else ''}{name} in {base}, LoRA, windows of {length}", flush=True)
            if quantize == "4bit" and not find_spec("bitsandbytes"):
                print("  Skipped, because it needs bitsandbytes: pip install 'clbench[quantize]'")
                continue
            try:
                ours = in_own_process(time_clbench, stream, model, length, quantize, tiny)
                show(ours, in_own_process(time_trainer, rows, model, quantize))
            except Exception:  # One fault must not hide the others.
                print(f"FAILED   {traceback.format_exc()}")
                failures += 1
        shutil.rmtree(model)
    return failures


def show(ours: dict, theirs: dict) -> None:
    for side, found in {"clbench": ours, "Trainer": theirs}.items():
        figures = f"{found['speed']:,.0f} tokens/s, {found['peak'] / 1e9:.2f} GB" if found else "does not fit"
        print(f"  {side}: {figures}")
    if ours:
        print(
            f"  The plan estimated {ours['estimate'] / 1e9:.2f} GB. Shortcuts: {', '.join(ours['shortcuts'])}"
        )
    if ours and theirs:
        speed, memory = (ours[key] / theirs[key] for key in ("speed", "peak"))
        print(f"  clbench is {speed:.2f} times as fast, in {memory:.2f} times the memory.", flush=True)


def main(
    tiny: Annotated[bool, typer.Option(help="Tiny shapes, to try this script without a GPU.")] = False,
    only: Annotated[list[str] | None, typer.Option(help="Check only this strategy; may be repeated.")] = None,
    checks: bool = True,
    timings: bool = True,
) -> None:
    has_gpu = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    if not (has_gpu or tiny):
        raise SystemExit("This needs a GPU with bf16. To try the script on the CPU, add --tiny.")
    device, start, failures = torch.device("cuda" if has_gpu else "cpu"), time.perf_counter(), 0
    print(f"{torch.cuda.get_device_name() if has_gpu else 'CPU'}, torch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if checks:
            failures += run_checks(Path(folder), device, tiny, only or [])
        if timings:
            failures += run_timings(Path(folder), device, tiny)
    print(f"\n{failures} failed, in {(time.perf_counter() - start) / 60:.1f} minutes.")
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    typer.run(main)
