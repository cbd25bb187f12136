"""Builds a trained learner again from what was stored about it, without its data."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from clbench.config.errors import UserError
from clbench.config.settings import RunSettings, validated
from clbench.data.examples import NO_EXAMPLES, TaskInfo
from clbench.kinds import Kind
from clbench.kinds.base import Task
from clbench.runs.plan.registry import available, find
from clbench.strategy.base import Strategy
from clbench.strategy.combination import Combination
from clbench.training.learner import Learner

OwnStrategies = str | type[Strategy] | Sequence[str | type[Strategy]]


def plain_settings(stored: Mapping[str, Any]) -> RunSettings:
    """A run's settings, less those that only serve training. An exported model is never quantised."""
    plain = {"shard": False, "gradient_checkpointing": False, "quantize": "none", "optimizer": "adamw"}
    return validated(RunSettings, {**stored, **plain})


def stored_strategies(
    settings: Mapping[str, Mapping[str, Any]], code: Mapping[str, str], own: OwnStrategies
) -> dict[str, Strategy]:
    """A stored name finds only installed code. A strategy from a file has to be given in `own`."""
    listed = own.split("+") if isinstance(own, str) else own
    given = {found.name: found for found in map(find, listed if isinstance(listed, Sequence) else [listed])}
    parts = {}
    for name, values in settings.items():
        installed = name in available() or name.startswith("avalanche:")
        found = given.get(name) or (find(name) if installed else None)
        # A stored strategy of a user's may have the name of a built-in one. Its long hash tells it apart.
        if found is None or (name not in given and found.code.version and len(code.get(name, "")) > 8):
            raise UserError(
                f"The strategy '{name}' is not installed, and clbench runs no code that a stored file names. "
                "Give it as the strategy: file.py:Class."
            )
        # Only a strategy from a file must be unchanged. An installed one may have been upgraded.
        if name in given and code.get(name, "") != found.code.key:
            raise UserError(f"The code of '{name}' has changed since it was trained. Give it as it was then.")
        cls = found.cls
        # Defaults are left out: some strategies refuse a setting that has no effect with their others.
        defaults = cls.Settings.model_construct().model_dump(mode="json")
        changed = {
            key: value for key, value in values.items() if key not in defaults or value != defaults[key]
        }
        parts[name] = cls(validated(cls.Settings, changed, f"{name}."))
    return parts


def grown_learner(
    kind: Kind, parts: Mapping[str, Strategy], tasks: Sequence[TaskInfo], device: torch.device
) -> Learner:
    kind.tasks = [Task(info, NO_EXAMPLES, NO_EXAMPLES) for info in tasks]
    learner = Learner(kind, Combination(parts or {"": Strategy()}), device, "fp32")
    learner.model.cached = None  # A user's texts to classify must not be left in the cache.
    learner.grow_to(len(tasks), seed=0)
    return learner
