"""Stands in for sbatch and squeue. It keeps its jobs in its own folder, where files also steer it.

Each squeue runs the first waiting task to its end, after answering. `busy` makes the next squeue with a
waiting task fail, `cancel` drops tasks in place of running them, and `hold` keeps them waiting.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(sys.argv[0]).parent


def options(script):
    words = [shlex.split(line)[1] for line in script.read_text().splitlines() if line.startswith("#SBATCH")]
    return dict(word.removeprefix("--").partition("=")[::2] for word in words)


def sbatch(script):
    given = options(script)
    if given.get("partition", "main") != "main":
        sys.exit("sbatch: error: invalid partition specified")
    number = len(list(HERE.glob("*.sh"))) + 1
    (HERE / f"{number}.sh").write_text(script.read_text())
    array = re.fullmatch(r"0-(\d+)%\d+", given.get("array", ""))
    for task in [f"{number}_{index}" for index in range(int(array[1]) + 1)] if array else [number]:
        (HERE / f"{task}.waiting").touch()
    print(f"Submitted batch job {number}")


def squeue():
    tasks = [path.stem.partition("_")[::2] for path in sorted(HERE.glob("*.waiting"))]
    if tasks and (HERE / "busy").exists():
        (HERE / "busy").unlink()
        sys.exit("slurm_load_jobs error: Socket timed out")
    print("N/A another job of this user\n3 clbench-with-another-out")
    for number, index in tasks:
        print(index or "N/A", options(HERE / f"{number}.sh")["job-name"])
    if tasks and not (HERE / "hold").exists():
        start(*tasks[0])


def start(number, index):
    task = f"{number}_{index}" if index else number
    array = {"SLURM_ARRAY_JOB_ID": number, "SLURM_ARRAY_TASK_ID": index} if index else {}
    if not (HERE / "cancel").exists():
        environment = os.environ | {"SLURM_JOB_ID": number} | array
        subprocess.run(["bash", HERE / f"{number}.sh"], env=environment, capture_output=True)
    (HERE / f"{task}.waiting").unlink()


if Path(sys.argv[0]).name == "sbatch":
    sbatch(Path(sys.argv[1]))
else:
    squeue()
