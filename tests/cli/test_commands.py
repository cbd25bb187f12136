import json
import multiprocessing
import shlex
import shutil
import signal
import sys

import pytest

from clbench import cli
from helpers import SMALL, set_flags

KILLER = """
import multiprocessing, os, signal
from clbench import Strategy

class Killer(Strategy):
    def batch(self, rows, ctx):
        print("chatter")
        if (ctx.task.index, ctx.step) == (1, 2) and multiprocessing.parent_process():
            os.kill(os.getpid(), signal.SIGKILL)
        return rows
"""


@pytest.fixture
def clbench(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, and returns its status and two outputs."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["clbench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return call


def test_a_run_killed_in_task_2_continues_to_the_same_numbers(clbench, corpora, tiny, tmp_path, run_language):
    (tmp_path / "killer.py").write_text(KILLER)
    arguments = ["run", "--strategy", "killer.py:Killer+cacpt+replay", "--stream", corpora, "--json"]
    arguments += ["--model", tiny("gpt2"), *set_flags(SMALL), "--no-keep-checkpoint"]
    # A fork has torch imported already, which takes a new process longer than all the rest.
    doomed = multiprocessing.get_context("fork").Process(target=clbench, args=arguments)
    doomed.start()
    doomed.join()
    assert doomed.exitcode == -signal.SIGKILL
    _, out, _ = clbench(*arguments)
    (folder,) = (tmp_path / "runs").iterdir()
    assert out == (folder / "result.json").read_text()
    assert not (folder / "checkpoint").exists()
    result = json.loads(out)
    assert result["resumed_from_task"] == 1
    assert result["matrices"] == run_language("cacpt+replay").matrices


def test_run_shows_plan_matrix_and_cost_and_its_command_repeats_it(clbench, corpora, tiny, tmp_path):
    settings = set_flags(SMALL | {"cacpt.rules": "70/30,metadata", "eval_size": "all"})
    status, out, err = clbench(
        "run", "--strategy", "cacpt", "--stream", corpora, "--model", tiny("gpt2"), *settings
    )
    (file,) = tmp_path.rglob("result.json")
    result = json.loads(file.read_text())
    assert status == 0
    assert all(words in err for words in ("Device: cpu", "train tokens", "train sky"))
    assert all(
        words in out
        for words in ("base model", "general (general text)", "tokens processed", file.parent.name)
    )
    assert f"{result['metrics']['general_ppl']:,.1f}" in out
    _, again, _ = clbench(*shlex.split(result["command"])[1:], "--json", "--out", "other")
    assert json.loads(again)["scores"] == result["scores"]


def test_topics_runs_with_no_data_set(clbench, tiny):
    arguments = [
        "--stream",
        "topics",
        "--model",
        tiny("bert"),
        *set_flags({"max_length": 32, "train_size": 30}),
    ]
    status, out, _ = clbench("run", "--strategy", "lda", *arguments)
    assert status == 0
    assert all(words in out for words in ("task-agnostic", "task-aware", "after topics-3", "AvgAcc", "BWT"))


def test_names_stay_text_in_the_terminal(clbench, run_language, corpora, tmp_path):
    stream = shutil.copytree(corpora, tmp_path / "data")
    (stream / "sea.jsonl").rename(stream / "[bold]\x1b[2J:smile:.jsonl")
    run_language("cpt", stream=stream)
    run_language("cacpt", stream=stream)
    status, out, _ = clbench("compare", "runs")
    assert status == 0 and "Examples where A is worse" in out
    assert "[bold]\\x1b[2J:smile:" in out and "\x1b" not in out


def test_list_shows_strategies_settings_and_streams(clbench):
    status, out, _ = clbench("list")
    assert status == 0
    assert all(words in out for words in ("cacpt.materialize", "dlepm.literal", "train_size", "government"))


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--strategy", "cpt", "--stream", "domains", "--set", "lr"],
        ["run", "--strategy", "nothing", "--stream", "domains"],
        ["compare", "nowhere"],
        ["compare", "."],
    ],
)
def test_a_fault_is_one_line_and_status_2(clbench, arguments):
    status, out, err = clbench(*arguments)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
