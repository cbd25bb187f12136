"""One run in two real processes on the loopback interface, against the same run in one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import accelerate
import pytest
import torch
import transformers

import clbench
from clbench.evaluation.chat_checks.asking import run_checks
from clbench.runs.export.exporter import export
from clbench.training.processes import Processes
from helpers import SMALL, SMALL_LABELLED, set_flags

pytestmark = pytest.mark.xdist_group("processes")  # They share one launch.

SHARDED = {"shard": True}
# Strategy, model, and settings. Batches of 5 in pieces of 2 leave one process without a last turn.
CASES = {
    "growing": ("llama_pro", "llama", {"llama_pro.growth": "add", "batch_size": 5, "micro_batch_size": 2}),
    "ewc": ("ewc", "gpt2", {"ewc.strength": 100}),
    "refitted": ("dlepm", "bert", {"dlepm.calibration_steps": 10}),
    "routed": ("experts", "bert", {}),
    "sampled": ("anchor", "gpt2", {}),
    "paced": ("anchor", "gpt2", {"anchor.budget": 0.5}),
    "two phases": ("adapter_fusion", "bert", {}),
    "adapters": ("olora+replay", "bert", {}),
    "prompts": ("l2p", "bert", {}),
    "projected": ("agem+mofo", "gpt2", {}),
    "merged and resumed": ("lwf+magmax", "gpt2", {}),
    "no steps": ("lda", "bert", {}),
    "sharded": ("cpt", "gpt2", SHARDED),
    "sharded replay": ("cacpt+replay", "gpt_neox", SHARDED | {"batch_size": 5, "micro_batch_size": 2}),
    "sharded growth": ("llama_pro", "llama", SHARDED | {"gradient_checkpointing": True}),
    "sharded in bf16": ("cpt", "llama", SHARDED | {"precision": "bf16"}),
    "resumed": ("cpt", "gpt2", {}),
    "sharded and resumed": ("cacpt", "llama", SHARDED),
}


def launch(*arguments, cwd):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    done = subprocess.run(
        [sys.executable, *launcher, f"--master-port={port}", *map(str, arguments)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CLBENCH_CACHE_DIR": str(cwd / "cache")},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def jobs(own_general, labelled, tiny):
    def job(name, strategy, family, settings):
        stream, small, tasks = (
            (labelled, SMALL_LABELLED, "a,b") if family == "bert" else (own_general, SMALL, "farm,sea")
        )
        return {
            "strategy": strategy,
            "stream": str(stream),
            "model": str(tiny(family)),
            "tasks": tasks,
            "settings": small | {"dropout": False, "lr": 0.002} | settings,
            "checkpoint_minutes": 0 if "resumed" in name else 30,
            "keep_checkpoint": True,
        }

    return {name: job(name, *case) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def ranks(jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    refused = {"refused": jobs["sharded"] | {"strategy": "ewc"}}
    (folder / "jobs.json").write_text(json.dumps(jobs | refused))
    launch(Path(__file__).with_name("two_processes.py"), folder / "jobs.json", cwd=folder)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


def alone(job, out):
    return clbench.run(**job | {"settings": job["settings"] | {"shard": False}}, out=out, quiet=True)


@pytest.mark.parametrize("name", CASES)
def test_two_processes_train_as_one_does(jobs, ranks, tmp_path, name, monkeypatch):
    monkeypatch.setattr("clbench.evaluation.chatting.run_checks", run_checks)  # The two processes ask them.
    first, second = (rank["runs"][name] for rank in ranks)
    one, two = alone(jobs[name], tmp_path), clbench.load_result(first["result"])
    assert (two.hardware["processes"], first.get("interrupted", False)) == (2, "resumed" in name)
    tolerance = 0.02 if "bf16" in name else 1e-4
    for task, losses in one.training_loss.items():
        assert two.training_loss[task] == pytest.approx(losses, abs=tolerance)
    torch.testing.assert_close(
        *(torch.tensor(r.matrix().values) for r in (two, one)), rtol=tolerance, atol=0, equal_nan=True
    )
    assert (two.cost.tokens_processed, two.cost.tokens_scored) == (
        one.cost.tokens_processed,
        one.cost.tokens_scored,
    )
    if "sharded" in name:
        assert [first["share"], second["share"]] == pytest.approx([0.5, 0.5], abs=0.01)
    else:
        assert first["state"] == second["state"]
        assert "buffers sent" not in first  # Those of EWC are twice the size of the model.


def test_only_the_first_process_writes(ranks):
    assert any("result.json" in path for path in ranks[0]["writes"])
    assert ranks[1]["writes"] == []


def test_a_sharded_run_exports_whole(jobs, ranks, tmp_path):
    runs = {
        "two": ranks[0]["runs"]["sharded growth"]["result"],
        "one": alone(jobs["sharded growth"], tmp_path).path,
    }
    for name, result in runs.items():
        export(Path(result).parent, tmp_path / name)
    models = [transformers.AutoModelForCausalLM.from_pretrained(tmp_path / name) for name in runs]
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=1e-3)


def test_what_cannot_be_sharded_is_refused(jobs, ranks, tmp_path):
    assert all("'ewc' cannot be sharded" in rank["runs"]["refused"]["error"] for rank in ranks)
    with pytest.raises(clbench.UserError, match="needs several processes"):
        clbench.run(**jobs["sharded"], out=tmp_path)


def test_the_command_prints_once(corpora, tiny, tmp_path):
    arguments = [
        "--strategy",
        "cpt",
        "--stream",
        corpora,
        "--model",
        tiny("gpt2"),
        *set_flags(SMALL),
        "--json",
    ]
    done = launch("-m", "clbench", "run", *arguments, cwd=tmp_path)
    assert json.loads(done.stdout)["hardware"]["processes"] == 2
    assert done.stderr.count("Weights:") == 1


def test_a_mac_trains_on_its_cpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: torch.device("mps"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: True)
    monkeypatch.setattr(accelerate.PartialState, "_shared_state", {})
    monkeypatch.setattr(accelerate.state.AcceleratorState, "_shared_state", {})
    assert Processes().device.type == "cpu"
