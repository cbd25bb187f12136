import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from clbench import UserError, load_result
from clbench.config.request import make_request
from clbench.results.store import locked
from clbench.runs.run.many import Attempt, Slot, run_many, share_out
from clbench.runs.sweep import slurm as slurm_module
from helpers import SMALL

STALLER = """
import os, pathlib, time, torch
from clbench import Strategy

class Staller(Strategy):
    def begin_task(self, model, data, ctx):
        with open("begun", "a") as file:
            print(ctx.task.index, torch.get_num_threads(), file=file)
        if ctx.task.index == 1 and os.environ.get("STALL"):
            pathlib.Path("stalled").touch()
            time.sleep(600)
"""


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_threads_and_gpus_are_shared_out():
    def shares(*arguments):
        return [(str(slot.threads), slot.gpu) for slot in share_out(*arguments)]

    assert shares(None, None, 8, []) == [("8", "")]
    assert shares(3, None, 2, []) == [("1", "")] * 3
    assert shares(None, None, 9, ["4", "GPU-ab"]) == [("4", "4"), ("4", "GPU-ab")]
    assert shares(3, 5, 8, ["4", "6"]) == [("5", "4"), ("5", "6"), ("5", "4")]


def test_a_killed_sweep_stops_its_run_and_continues_it(sweep, small, tmp_path, run_language):
    (tmp_path / "staller.py").write_text(STALLER)
    flags = ["--strategy=staller.py:Staller", *small, "--set=lr=0.01", "--threads=1", "--out=my runs"]
    words = [sys.executable, "-m", "clbench", "sweep", *flags]
    with subprocess.Popen(words, env=os.environ | {"STALL": "1", "OMP_NUM_THREADS": "2"}) as first:
        try:
            until(lambda: (tmp_path / "stalled").exists() or first.poll() is not None)
            processes = psutil.Process(first.pid).children(recursive=True)
        finally:
            first.kill()
    assert sweep(*flags)[0] == 0
    assert len(processes) > 1
    until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes))
    assert (tmp_path / "begun").read_text().splitlines() == ["0 1", "1 1", "1 1", "2 1"]
    (folder,) = (tmp_path / "my runs").glob("*staller*")
    assert load_result(folder).matrices == run_language("cpt").matrices
    status, _, err = sweep(*flags)
    assert (status, err) == (0, "Runs: 1. Finished before: 1. To do: 0.\n")


FAULTY = """
import os, signal
from clbench import Strategy, UserError

class Refuses(Strategy):
    def grow(self, model, task):
        raise UserError("Too big.")

class Crashes(Strategy):
    def grow(self, model, task):
        {}[1]

class Dies(Strategy):
    def grow(self, model, task):
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def attempt(corpora, tiny, tmp_path):
    def make(strategy):
        request = make_request(strategy, corpora, tiny("gpt2"), settings=SMALL)
        return Attempt(request, tmp_path / "runs", tmp_path, tmp_path / f"{strategy.rpartition(':')[2]}.log")

    return make


def test_a_failure_costs_one_run_and_names_its_reason(attempt, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    *faulty, sound = map(attempt, ["faulty.py:Refuses", "faulty.py:Crashes", "faulty.py:Dies", "cpt"])
    assert len(list(run_many([*faulty, sound], [Slot(1, "")] * 2))) == 4
    assert [each.failure() for each in faulty] == ["Too big.", "KeyError: 1", "Stopped by a signal: Killed."]
    assert [each.result() for each in faulty] == [None] * 3
    assert "Traceback" in faulty[1].log.read_text()
    assert sound.result().strategy == "cpt"


def test_a_spawned_run_needs_no_fork_and_leaves_the_callers_environment(attempt, run_language, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    job, before = attempt("cpt"), dict(os.environ)
    monkeypatch.chdir(job.home)
    (job.home / "signal.py").write_text("raise SystemExit('This passed for a library.')")
    with ThreadPoolExecutor() as pool:
        done = pool.submit(list, run_many([job], [Slot(1)]))  # A slot that may see a GPU cannot fork.
        until(multiprocessing.active_children)
        (process,) = multiprocessing.active_children()
        assert isinstance(process, multiprocessing.context.SpawnProcess)
        while not done.done():  # Ctrl-C reaches every process of a terminal, at any moment of its life.
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGINT)
            wait([done], timeout=0.02)
    assert dict(os.environ) == before
    assert job.result().matrices == run_language("cpt", out=job.home / "here").matrices


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_log_on_a_full_disk_ends_the_sweep(attempt, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    first, second, before = attempt("cpt"), attempt("replay"), dict(os.environ)
    first.log.symlink_to("/dev/full")
    first.log.with_suffix(".json").symlink_to("/dev/full")
    monkeypatch.setattr(Attempt, "_outcome", lambda _: {})  # Reading that device never ends.
    with pytest.raises(UserError, match="runs is full"):
        list(run_many([first, second], [Slot(1, "")]))
    assert not second.log.exists() and dict(os.environ) == before


def test_slurm_is_refused_on_windows(monkeypatch):
    monkeypatch.setattr(slurm_module, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(UserError, match="does not work on Windows"):
        slurm_module.check_slurm({})


def test_a_job_waits_for_whoever_has_its_run(attempt, tmp_path, run_language):
    elsewhere, job = run_language("cpt", out=tmp_path / "elsewhere").path, attempt("cpt")
    folder = tmp_path / "runs" / elsewhere.parent.name
    with ThreadPoolExecutor() as pool, locked(folder):
        done = pool.submit(list, run_many([job], [Slot(1, "")]))
        until(lambda: done.done() or (job.log.exists() and "Waiting" in job.log.read_text()))
        shutil.copy(elsewhere, folder)
    assert done.result() == [job]
    assert job.result().cost == load_result(elsewhere).cost


def interrupt(_):
    raise KeyboardInterrupt


@pytest.fixture
def pause(monkeypatch):
    """Sets what happens between two looks at the queue."""
    return lambda action: monkeypatch.setattr(slurm_module, "time", SimpleNamespace(sleep=action))


def test_an_array_is_taken_up_again_and_goes_on_past_a_failure(sweep, small, slurm, pause, run_language):
    out = "it's $(touch x) [b]"
    known = run_language("cpt", {"lr": 1e-7, "eval_split": "validation"}, out=out)
    flags = ["--strategy=cpt", *small, "--set=lr=1e-7", "--set=lr=1e30", "--set=lr=1e-3", "--tune", "--slurm"]
    flags += [f"--out={out}", "--jobs=1", "--sbatch=mem=2G", "--sbatch=comment=a; b", "--sbatch=exclusive"]
    pause(interrupt)
    assert sweep(*flags)[0] == 130
    script = (slurm / "1.sh").read_text().splitlines()
    assert {f"#SBATCH --{o}" for o in ("array=0-1%1", "mem=2G", "comment='a; b'", "exclusive")} < set(script)
    assert not any("--time" in line for line in script)

    (slurm / "hold").touch()
    pause(lambda _: (slurm / "hold").exists() and (slurm / "hold").rename(slurm / "busy"))
    status, printed, err = sweep(*flags)
    assert status == 1
    assert [script.name for script in slurm.glob("*.sh")] == ["1.sh"]
    assert "Already in Slurm's queue: 2." in err
    assert "Socket timed out. Trying again." in err
    scores = {
        r.settings["lr"]: r.metrics.rank_bpb
        for r in map(load_result, known.path.parents[1].glob("*-cpt-*/*.json"))
    }
    assert scores[1e-3] < scores[1e-7]
    assert f": --set lr=1e-3 (Bits/byte {scores[1e-3]:.3f})" in printed
    assert "1 of 3 runs failed" in printed
    assert "lr=1e30, eval_split=validation\n  Training diverged" in printed


def test_only_runs_that_are_not_queued_are_submitted(sweep, small, slurm, pause):
    (slurm / "hold").touch()
    pause(interrupt)
    assert sweep("--strategy=cpt", *small, "--slurm", "--seed=2")[0] == 130
    (slurm / "cancel").touch()
    pause(lambda _: (slurm / "hold").unlink(missing_ok=True))
    status, out, err = sweep("--strategy=cpt", *small, "--slurm", "--seed=1,2,3")
    assert "Already in Slurm's queue: 1.\nSubmitted as Slurm job 2: 2." in err
    assert (status, out.count("It was cancelled")) == (1, 3)


def test_slurms_refusal_is_one_message(sweep, small, slurm, monkeypatch):
    status, _, err = sweep("--strategy=cpt", *small, "--slurm", "--sbatch=partition=none")
    assert status == 2
    assert err.endswith("Error: Slurm refused the jobs: sbatch: error: invalid partition specified\n")
    assert err.count("invalid partition") == 1
    monkeypatch.setenv("PATH", "")
    assert "sbatch is not on the PATH" in sweep("--strategy=cpt", *small, "--slurm")[2]
