"""What a result records about where it came from."""

import hashlib
import json
import platform
import shlex
from dataclasses import asdict
from importlib import metadata
from typing import Any

import torch

from .kinds.base import Task
from .plan import Plan
from .results.schema import TaskSize
from .training.meter import hardware

_PACKAGES = ("clbench", "torch", "transformers", "tokenizers", "accelerate", "peft", "datasets", "numpy")


def describe(plan: Plan, device: torch.device, precision: str, processes: int = 1) -> dict[str, Any]:
    """The fields of the result that are known before training."""
    kind, request = plan.kind, plan.request
    traits = {
        key: value for key, value in asdict(plan.strategy.traits).items() if key not in ("kinds", "shardable")
    }
    traits["uses_general_data"] &= kind.has_probe
    traits["stores_examples"] |= traits["rereads_tasks"]
    return {
        "kind": kind.name,
        "strategy": plan.strategy_name,
        "stream": plan.stream.spec.name,
        "stream_version": plan.stream.spec.version,
        "headline_view": plan.stream.spec.headline,
        "preset": request.preset,
        "seed": request.seed,
        "tasks": [task.info.name for task in kind.tasks],
        "overrides": plan.overrides,
        "settings": kind.settings.model_dump(mode="json") | {"precision": precision},
        "strategy_settings": {
            name: part.settings.model_dump(mode="json") for name, part in plan.strategy.by_name.items()
        },
        "traits": traits,
        "command": _command(plan),
        "model": plan.model,
        "data_fingerprint": plan.data_fingerprint_of(len(kind.tasks)),
        "data": {task.info.name: _size(task) for task in kind.scored_after(len(kind.tasks))},
        "data_origins": {task.name: task.origin for task in plan.selections}
        | {probe.name: probe.origin for probe in plan.probes},
        "probe_fingerprints": {probe.name: probe.fingerprint for probe in plan.probes},
        "notes": plan.notes,
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in (*_PACKAGES, *["lm_eval"] * bool(plan.probes))},
        "hardware": hardware(device) | {"processes": processes},
    }


def identity(plan: Plan, described: dict[str, Any]) -> str:
    """The same only for runs that must give the same numbers, so that one may continue the other.

    It names the run's folder, so whatever changes it orphans the checkpoints of earlier versions.
    """
    keys = ("strategy", "seed", "tasks", "settings", "strategy_settings", "data_fingerprint")
    parts = [
        *(described[key] for key in keys),
        described["probe_fingerprints"],
        plan.model.fingerprint,
        plan.code,
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _size(task: Task) -> TaskSize:
    return TaskSize(
        train_examples=len(task.train),
        train_tokens=sum(len(example.tokens) for example in task.train),
        eval_examples=len(task.eval),
        eval_tokens=sum(len(example.tokens) for example in task.eval),
    )


def _command(plan: Plan) -> str:
    request = plan.request
    words = ["clbench", "run", "--strategy", "+".join(part.source for part in plan.found)]
    words += ["--stream", request.stream, "--preset", request.preset, "--seed", str(request.seed)]
    words += ["--model", request.model] if request.model else []
    words += ["--tasks", ",".join(request.tasks)] if request.tasks else []
    words += ["--probes", ",".join(request.probes)] if request.probes else []
    words += [word for folder in request.data_dirs for word in ("--data-dir", str(folder))]
    for key, value in plan.overrides.items():
        words += ["--set", f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"]
    return shlex.join(words)
