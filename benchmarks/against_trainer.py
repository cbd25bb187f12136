"""Times clbench's training beside `transformers.Trainer`, and beside the machine's matrix-multiply peak.

Both get the same model, examples, batch size, loss, AdamW and clipping. Each timing is a process of its own,
so that its peak memory is its own, and the contenders take turns. Use a machine that is otherwise idle.

    python benchmarks/against_trainer.py [--data-dir DIR] [--rounds N] [WORK...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

WORKS = {
    "cpt-128": {"strategy": "cpt", "stream": "domains", "task": "government", "settings": {"train_size": 48}},
    "cpt-512": {
        "strategy": "cpt",
        "stream": "domains",
        "task": "government",
        "settings": {"train_size": 12, "max_length": 512},
    },
    "cacpt": {"strategy": "cacpt", "stream": "domains", "task": "government", "settings": {"train_size": 12}},
    "lora-sst2": {"strategy": "lora", "stream": "mixed", "task": "sst2", "settings": {"train_size": 640}},
    "lora-ag-news": {
        "strategy": "lora",
        "stream": "mixed",
        "task": "ag-news",
        "settings": {"train_size": 320},
    },
}
TRAINERS = {
    "Trainer": {},
    "Trainer, same allocator": {"allocator": True},
    "Trainer, grouped by length": {"grouped": True},
    "Trainer, grouped, same allocator": {"grouped": True, "allocator": True},
}


def contend(contender: str, job: dict) -> dict:
    script = Path(__file__).with_name("contenders.py")
    done = subprocess.run(
        [sys.executable, script, contender], input=json.dumps(job), text=True, capture_output=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def compare(name: str, data_dirs: list[str], rounds: int, rows_file: Path) -> None:
    job = WORKS[name] | {"data_dirs": data_dirs, "rows_file": str(rows_file)}
    trainers = {key: options for key, options in TRAINERS.items() if "grouped" not in key or "lora" in name}
    timings: dict[str, list[dict]] = {key: [] for key in ("clbench", *trainers)}
    for _ in range(rounds):
        # First, because it writes the rows for the others.
        timings["clbench"].append(contend("clbench", job))
        for key, options in trainers.items():
            timings[key].append(contend("trainer", job | options))
    ours = timings.pop("clbench")
    seconds, memory = (median(run[key] for run in ours) for key in ("seconds", "memory_mb"))
    line = f"{name}: clbench {ours[0]['tokens'] / seconds:,.0f} tokens/s, {memory:,.0f} MB"
    if flop := ours[0].get("flop"):
        line += f", {flop / seconds / 1e9:.0f} GFLOP/s"
        for way in ours[0]["peaks"]:
            peak = max(run["peaks"][way] for run in ours)
            line += f"; {flop / seconds / peak:.0%} of the {way} peak of {peak / 1e9:.0f}"
    print(line)
    for key, runs in timings.items():
        ratios = [theirs["seconds"] / own["seconds"] for own, theirs in zip(ours, runs, strict=True)]
        print(
            f"  against {key}: {median(ratios):.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f}), "
            f"{memory / median(run['memory_mb'] for run in runs):.2f} of its memory",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", default=list(WORKS), help=", ".join(WORKS))
    parser.add_argument("--data-dir", action="append", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ.update(ACCELERATE_USE_CPU="true", CUDA_VISIBLE_DEVICES="")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.works:
            compare(name, arguments.data_dir, arguments.rounds, Path(folder, "rows.json"))


if __name__ == "__main__":
    main()
