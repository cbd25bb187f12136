"""Starts a run from the kept weights of a finished one that had fewer tasks."""

from pathlib import Path
from typing import Any

from .errors import UserError
from .plan import Plan
from .results.schema import Result
from .results.store import load_result
from .training.checkpoint import Checkpoint


def kept_run(path: str | Path) -> tuple[Result, Checkpoint]:
    """A finished run and its weights."""
    result = load_result(Path(path).expanduser())
    assert result.path is not None
    checkpoint = Checkpoint(result.path.parent)
    if checkpoint.read().tasks_done != len(result.tasks):
        raise UserError(
            f"The weights of {path} were not kept. Train it again: {result.command} --keep-checkpoint"
        )
    return result, checkpoint


def earlier_checkpoint(path: str | Path, plan: Plan, described: dict[str, Any]) -> Checkpoint:
    """Its checkpoint, if the run at `path` did just what `plan` would do with its first tasks."""
    if plan.strategy.foreign_loop:
        raise UserError(f"'{plan.strategy_name}' cannot continue a run: its state is in another library.")
    earlier, checkpoint = kept_run(path)
    done = len(earlier.tasks)
    if described["tasks"][:done] != earlier.tasks or len(described["tasks"]) == done:
        raise UserError(
            f"To continue {path}, list its tasks and then the new ones: --tasks {','.join(earlier.tasks)},NEW"
        )
    settings = earlier.settings | _flat(earlier.strategy_settings)
    asked = described["settings"] | _flat(described["strategy_settings"])
    probes = {probe.name: probe.fingerprint for probe in plan.probes}
    same = {
        "strategy": earlier.strategy == plan.strategy_name and checkpoint.read().code == plan.code,
        "seed": earlier.seed == plan.request.seed,
        "model": earlier.model.fingerprint == plan.model.fingerprint,
        **{key: asked.get(key, value) == value for key, value in settings.items()},
        "data": earlier.data_fingerprint == plan.data_fingerprint_of(done),
        "probes": earlier.probe_fingerprints.items() <= probes.items(),
    }
    if differing := [what for what, is_same in same.items() if not is_same]:
        raise UserError(
            f"Cannot continue {path}: it differs in {', '.join(differing)}. It was run as: {earlier.command}"
        )
    return checkpoint


def _flat(strategy_settings: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{name}.{key}": value for name, own in strategy_settings.items() for key, value in own.items()}
