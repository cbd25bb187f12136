"""Tables too large to read, and output that cannot be written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from clbench.reporting.table import Table
from clbench.reporting.terminal import show
from helpers import ROOT, call


def matrix(size):
    rows = [[f"row{i}", *(f"{i}.{j}" for j in range(size))] for i in range(size)]
    return Table("Matrix", ["", *(f"task{j}" for j in range(size))], rows, {(i, i + 1) for i in range(size)})


def test_an_abridged_table_keeps_its_corners_under_their_names():
    short = matrix(200).abridged()
    assert short.header == ["", "task0", "task1", "task2", "…", *(f"task{j}" for j in range(195, 200))]
    assert [row[0] for row in short.rows] == [
        "row0",
        "row1",
        "row2",
        "…",
        *(f"row{i}" for i in range(183, 200)),
    ]
    assert short.rows[1] == ["row1", "1.0", "1.1", "1.2", "…", "1.195", "1.196", "1.197", "1.198", "1.199"]
    stressed = {short.rows[row][column] for row, column in short.highlighted}
    assert stressed == {f"{i}.{i}" for i in (0, 1, 2, 195, 196, 197, 198, 199)}
    assert matrix(40).abridged() == matrix(40)


def test_a_table_is_abridged_only_if_the_rest_is_somewhere(capsys):
    long = Table("List", ["", "n"], [[f"row{i}", "1"] for i in range(41)])
    show([long], [])
    assert "row20" in capsys.readouterr().out
    show([long], [], "See the file.")
    assert "row20" not in (out := capsys.readouterr().out) and out.endswith("See the file.\n")
    show([matrix(3)], [], "See the file.")
    assert "See the file." not in capsys.readouterr().out


def test_plan_result_and_comparison_say_where_the_rest_is(capsys, monkeypatch, labelled, tiny, tmp_path):
    monkeypatch.setattr(Table, "is_large", True)
    flags = ["--stream", labelled, "--model", tiny("bert"), "--out", tmp_path, "--set=max_length=24"]
    _, out, err = call(capsys, "run", "--strategy", "lda", "--tasks", "a", *flags)
    assert "under `data`" in err and "the full `matrices`" in out
    call(capsys, "run", "--strategy", "finetune", "--tasks", "a", *flags)
    assert "--pair A B lists every task" in call(capsys, "compare", tmp_path)[1]


def compare_into(stdout):
    """The CSV is so short that it waits in Python's buffer until the command has returned."""
    result = ROOT / "tests/results/schema1/language.json"
    words = [sys.executable, "-m", "clbench", "compare", result, "--format=csv"]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment)
    return done.returncode, done.stderr


def test_a_closed_pipe_ends_the_command_silently():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert compare_into(pipe) == (1, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_message():
    with Path("/dev/full").open("w") as full:
        status, err = compare_into(full)
    assert (status, len(err.splitlines())) == (2, 1) and "No space left on device" in err


def test_a_table_that_is_too_wide_wraps_between_words(capsys):
    header = ["Tuned", *(f"some figure{i}" for i in range(12))]
    show([Table("Board", header, [["lr=0.0003 strength=100000", *["1.5 ± 0.1"] * 12]])], [])
    printed = capsys.readouterr().out
    assert "strength=100000" in printed.split() and max(map(len, printed.splitlines())) <= 160
    assert printed.count("1.5 ± 0.1") == 12
