"""An export's folder ends up with one whole export, or with nothing."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from clbench import UserError
from clbench.runs.export.exporter import export
from clbench.runs.export.target import drafting

WRITE_AND_WAIT = """
import pathlib, sys
from clbench.runs.export.target import drafting
with drafting(pathlib.Path(sys.argv[1])) as draft:
    draft.mkdir()
    (draft / "model.safetensors").write_text("weights")
    print(flush=True)
    sys.stdin.read()
"""


def names(folder):
    return sorted(path.name for path in folder.rglob("*"))


def test_an_empty_mount_point_takes_an_export(run_language, tmp_path, monkeypatch):
    run, disk, replace = (
        run_language("cpt", tasks="farm", keep_checkpoint=True),
        tmp_path / "disk",
        os.replace,
    )
    (disk / "lost+found").mkdir(parents=True)

    def within_one_disk(source, target):
        if str(source).startswith(f"{disk}/") != str(target).startswith(f"{disk}/"):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        replace(source, target)

    monkeypatch.setattr(os, "replace", within_one_disk)
    export(run.path, disk)
    assert {"model.safetensors", "lost+found"} < set(names(disk))
    assert not list(disk.glob(".*"))


def test_a_second_export_at_once_is_refused_and_disturbs_nothing(tmp_path):
    with drafting(tmp_path / "out") as draft:
        draft.mkdir()
        (draft / "first").touch()
        with pytest.raises(UserError, match=r"Another export .* is under way"):
            export(tmp_path / "any-run", tmp_path / "out")
    assert names(tmp_path) == ["first", "out"]


def test_a_killed_export_leaves_nothing(tmp_path):
    command = [sys.executable, "-c", WRITE_AND_WAIT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as process:
        process.stdout.readline()
        assert "model.safetensors" in names(tmp_path)
        os.killpg(process.pid, signal.SIGKILL)
        process.stdout.read()  # The process that cleans up shares this output, and closes it last.
    assert names(tmp_path) == []


def test_what_a_power_cut_left_is_removed_by_the_next_export(tmp_path):
    (tmp_path / ".clbench-export-1234").mkdir()
    (tmp_path / ".clbench-export-1234/model.safetensors").touch()
    with drafting(tmp_path) as draft:
        draft.mkdir()
        (draft / "new").touch()
    assert names(tmp_path) == ["new"]
