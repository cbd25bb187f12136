"""Whole runs on a simulated GPU, under bf16, so that a tensor on the wrong device is found without one."""

import math

import pytest
import torch

import clbench
from clbench import Strategy
from clbench.runs.plan.registry import available, find
from clbench.training.timed_checkpoints import TimedCheckpoints
from helpers import with_own_general_only
from simulated_gpu import GPU, WrongDevice, is_on_gpu, simulated_gpu

SHORT = {"max_length": 12, "train_size": 4, "eval_size": 2, "batch_size": 2, "lr": 1e-3}
# Each brings in code that the defaults do not run, or shortens a long pass.
SETTINGS = {
    "anchor": {"anchor.budget": 0.5, "anchor.length": 2},
    "dlepm": {"dlepm.calibration_steps": 2},
    "ewc": {"ewc.limit": 1},
    "llama_pro": {"llama_pro.growth": "add"},
}
STRATEGIES = [name for name in available() if not name.startswith("avalanche:")]
CASES = [(name, kind) for name in STRATEGIES for kind in find(name).cls.traits.kinds]


@pytest.fixture
def run_on_gpu(own_general, labelled, chats, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("clbench.kinds.language_modelling.kind.STEERING_WINDOWS", 2)
    streams = {
        "language_modelling": (own_general, "farm,sea", "gpt2", {}),
        "classification": (labelled, "a,b", "bert", {}),
        "generation": (with_own_general_only(chats, tmp_path), "farm,sea", "llama", {"max_new_tokens": 2}),
    }

    def run(strategy, kind, settings=None, **options):
        stream, tasks, family, own = streams[kind]
        options = {
            "model": tiny(family, num_hidden_layers=1),
            "out": tmp_path,
            "keep_checkpoint": False,
        } | options
        with simulated_gpu():
            return clbench.run(
                strategy, stream, tasks=tasks, settings=SHORT | own | (settings or {}), quiet=True, **options
            )

    return run


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_every_strategy_keeps_its_tensors_on_the_gpu(run_on_gpu, name, kind):
    result = run_on_gpu(name, kind, SETTINGS.get(name))
    assert (result.hardware["device"], result.settings["precision"]) == ("simulated GPU", "bf16")
    assert all(map(math.isfinite, result.matrix().iloc[-1]))
