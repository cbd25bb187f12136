import os
import sys
from pathlib import Path

import pytest

from clbench import cli


@pytest.fixture
def sweep(monkeypatch, capsys, tmp_path):
    """Runs `clbench sweep` in this process, and returns its status and two outputs."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["clbench", "sweep", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return call


@pytest.fixture
def small(corpora, tiny):
    """The flags that match the `run_language` fixture, but for `lr`."""
    sizes = ["--set=max_length=24", "--set=train_size=16", "--set=eval_size=6"]
    return [f"--stream={corpora}", f"--model={tiny('gpt2')}", *sizes]


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Puts the stand-in's commands on the PATH, and returns the folder where it keeps its jobs."""
    folder = tmp_path / "slurm"
    folder.mkdir()
    source = Path(__file__).with_name("stand_in_slurm.py").read_text()
    for name in ("sbatch", "squeue", "srun"):
        (folder / name).write_text(f"#!{sys.executable} -S\n{source}")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder
