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
UNEVEN = {"batch_size": 5, "micro_batch_size": 2}
FISHER = {"ewc.fisher_examples": 3}
# Strategy, model, and settings. Batches of 5 in pieces of 2 leave one process without a last turn.
CASES = {
    "growing": ("llama_pro", "llama", {"llama_pro.growth": "add"} | UNEVEN),
    "ewc": ("ewc", "gpt2", {"ewc.strength": 100} | FISHER | UNEVEN),
    "refitted": ("dlepm", "bert", {"dlepm.calibration_steps": 10}),
    "routed": ("experts", "bert", {}),
    "paced": ("anchor", "gpt2", {"anchor.budget": 0.5}),
    "two phases": ("adapter_fusion", "bert", {}),
    "adapters on a frozen base": ("olora+replay", "bert", {}),
    "prompts": ("l2p", "bert", {}),
    "projected": ("agem+mofo", "gpt2", {}),
    "merged and resumed": ("lwf+magmax", "gpt2", {}),
    "no steps": ("lda", "bert", {}),
    "sharded replay": ("cacpt+replay", "gpt_neox", SHARDED | UNEVEN),
    "sharded growth": ("llama_pro", "llama", SHARDED | {"gradient_checkpointing": True}),
    "sharded in bf16": ("cpt", "llama", SHARDED | {"precision": "bf16"}),
    "sharded frozen base in bf16": ("anchor+lora", "llama", SHARDED | {"precision": "bf16", "train_size": 8}),
    "sharded frozen base, resumed": (
        "ewc+lora",
        "llama",
        SHARDED | FISHER | {"gradient_checkpointing": True},
    ),
    "sharded penalty, resumed": ("ewc", "gpt2", SHARDED | FISHER | UNEVEN),
    "sharded samples, resumed": ("anchor", "llama", SHARDED | {"anchor.budget": 0.02, "anchor.length": 4}),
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
            "model": str(tiny(family, dtype=torch.bfloat16) if "frozen" in name else tiny(family)),
            "tasks": tasks,
            "settings": small | {"dropout": False, "lr": 0.002, "epochs": 1} | settings,
            "checkpoint_minutes": 0 if "resumed" in name else 30,
            "keep_checkpoint": True,
        }

    return {name: job(name, *case) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def launched(jobs, corpora, tiny, tmp_path_factory):
    """The folder in which the two processes made every job and then ran a command, and what they printed."""
    folder = tmp_path_factory.mktemp("processes")
    per_task = {"strategy": "lora", "settings": SMALL | SHARDED | {"lora.per_task": True}}
    refused = {"refused": jobs["sharded replay"] | per_task}
    (folder / "jobs.json").write_text(json.dumps(jobs | refused))
    command = ["run", "--strategy", "cpt", "--stream", corpora, "--tasks", "farm", "--model", tiny("gpt2")]
    script = Path(__file__).with_name("two_processes.py")
    return folder, launch(script, folder / "jobs.json", *command, *set_flags(SMALL), "--json", cwd=folder)


@pytest.fixture(scope="module")
def ranks(launched):
    folder, _ = launched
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
    assert two.cost.stored_bytes == one.cost.stored_bytes
    for task, curves in one.curves.items():
        for curve, points in curves.items():
            assert two.curves[task][curve] == pytest.approx(points, abs=tolerance, rel=10 * tolerance)
    assert first["trained in"] == ["torch.float32"] or name == "no steps"
    assert ("torch.bfloat16" in first["held in"]) == ("frozen" in name)
    if "sharded" in name:
        # Each holds half of the weights, and of the copies that a strategy keeps or a checkpoint restores.
        assert [first["share"], second["share"]] == pytest.approx([0.5, 0.5], abs=0.01)
    else:
        assert first["state"] == second["state"]
        assert "buffers sent" not in first  # Those of EWC are twice the size of the model.


def test_only_the_first_process_writes(ranks):
    assert any("result.json" in path for path in ranks[0]["writes"])
    assert ranks[1]["writes"] == []


@pytest.mark.parametrize("job", ["sharded growth", "sharded frozen base, resumed"])
def test_a_sharded_run_exports_whole(jobs, ranks, tmp_path, job):
    runs = {"two": ranks[0]["runs"][job]["result"], "one": alone(jobs[job], tmp_path).path}
    for name, result in runs.items():
        export(Path(result).parent, tmp_path / name)
    models = [transformers.AutoModelForCausalLM.from_pretrained(tmp_path / name) for name in runs]
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=1e-3)


def test_what_cannot_be_sharded_is_refused(jobs, ranks, tmp_path):
    assert all("'lora' cannot be sharded" in rank["runs"]["refused"]["error"] for rank in ranks)
    with pytest.raises(clbench.UserError, match="needs several processes"):
        clbench.run(**jobs["sharded replay"], out=tmp_path)


def test_the_command_prints_once(launched):
    _, done = launched
    assert json.loads(done.stdout)["hardware"]["processes"] == 2
    assert done.stderr.count("Weights:") == 1


def test_a_mac_trains_on_its_cpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: torch.device("mps"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: True)
    monkeypatch.setattr(accelerate.PartialState, "_shared_state", {})
    monkeypatch.setattr(accelerate.state.AcceleratorState, "_shared_state", {})
    assert Processes().device.type == "cpu"
