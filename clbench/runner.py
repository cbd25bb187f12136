"""Runs one strategy over one stream and stores the result."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from .configuration import Request
from .continuing import earlier_checkpoint
from .errors import UserError
from .plan import Plan, make_plan
from .progress import Reporter
from .provenance import describe, identity
from .results.schema import Result
from .results.store import RESULT_FILE, claimed, folder_name, load_result, save_result
from .results.table import Table, number
from .strategy.base import Strategy
from .strategy.registry import split_names
from .team import Team
from .training.checkpoint import Checkpoint
from .training.learner import Learner
from .training.trainer import CHECKPOINT_MINUTES, StreamTrainer


def run(
    strategy: str | type[Strategy] | Sequence[str | type[Strategy]],
    stream: str | Path,
    *,
    model: str | Path | None = None,
    preset: str = "quick",
    seed: int = 42,
    tasks: str | Sequence[str] | None = None,
    probes: str | Sequence[str] = (),
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    out: str | Path = "runs",
    keep_checkpoint: bool = False,
    checkpoint_minutes: float = CHECKPOINT_MINUTES,
    continue_from: str | Path | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Does what `clbench run` does, and returns the result. `settings` holds what `--set` would.

    A run that was interrupted continues. One that has finished is returned as it is, unless `overwrite`.
    Raises `UserError` for anything that the caller can fix.
    """
    strategies = split_names(strategy) if isinstance(strategy, str) else strategy
    request = Request(
        strategies=strategies if isinstance(strategies, Sequence) else [strategies],
        stream=str(stream),
        model=str(model) if model else None,
        preset=preset,
        seed=int(seed),
        tasks=None if tasks is None else _listed(tasks),
        probes=_listed(probes),
        data_dirs=[data_dir] if isinstance(data_dir, str | Path) else data_dir,
        settings=settings or {},
    )
    team = Team()
    reporter = Reporter(quiet or team.rank > 0)
    plan = make_plan(request, team.size)
    precision = _precision(plan.kind.settings.precision, team.device)
    described = describe(plan, team.device, precision, team.size)
    earlier = None if continue_from is None else earlier_checkpoint(continue_from, plan, described)
    if continue_from is not None:
        described["command"] += f" --continue-from {shlex.quote(str(continue_from))}"
    name = folder_name(described["stream"], described["strategy"], request.seed, identity(plan, described))
    if len(set(team.gather(name))) > 1:
        raise UserError("The processes of this run do not see the same data, model and settings.")
    folder = Path(out).expanduser() / name
    checkpoint = Checkpoint(folder)
    if overwrite:  # Weights that were kept are replaced by training again, never just lost.
        keep_checkpoint |= team.first_does(lambda: checkpoint.read().tasks_done == len(plan.kind.tasks))

    def claim(held: ExitStack) -> bool:
        """Whether there is training to do. If so, the checkpoint is what it starts from."""
        held.enter_context(claimed(folder))
        finished, stored = (folder / RESULT_FILE).exists(), checkpoint.read()
        has_weights = stored.tasks_done == len(plan.kind.tasks)
        if finished and not overwrite:
            if has_weights or not keep_checkpoint:
                reporter.say(
                    "This run has finished before, so its result is shown. --overwrite trains it again."
                )
                return False
            reporter.say("This run has finished before, but without keeping its weights, so it trains again.")
        if finished and has_weights:
            checkpoint.remove()  # It was kept from the run that is now to be repeated.
        if earlier and checkpoint.read().tasks_done < earlier.read().tasks_done:
            checkpoint.copy_from(earlier)
        return True

    def store(result: Result) -> None:
        save_result(result, folder)
        if not keep_checkpoint:
            checkpoint.remove()

    with ExitStack() as held:
        if team.first_does(lambda: claim(held)):
            _announce(plan, described, reporter, keep_checkpoint)
            state = checkpoint.read()
            state.code, resumed_from_task = plan.code, state.tasks_done
            learner = Learner(plan.kind, plan.strategy, team.device, precision)
            trainer = StreamTrainer(learner, request.seed, reporter, plan.probes, checkpoint_minutes)
            trainer.finish(state, checkpoint, keep_checkpoint)
            result = plan.kind.result_type.from_scores(
                **described,
                **plan.kind.describe(),
                **state.model_dump(include={"scores", "probes", "training_loss", "cost"}),
                resumed_from_task=resumed_from_task,
                finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
            )
            team.first_does(lambda: store(result))
        return team.first_does(lambda: load_result(folder))


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [name for name in names.split(",") if name.strip()] if isinstance(names, str) else names


def _precision(asked: str, device: torch.device) -> str:
    """On CPU `auto` stays fp32, so that CPU results do not depend on the processor's generation."""
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if asked == "bf16" and device.type == "cuda" and not native_bf16:
        raise UserError("This GPU has no bf16. Use --set precision=fp32.")
    if asked == "auto":
        return "bf16" if native_bf16 else "fp32"
    return asked


def _announce(plan: Plan, described: dict[str, Any], reporter: Reporter, keep_checkpoint: bool) -> None:
    settings, hardware, unit = described["settings"], described["hardware"], plan.kind.unit
    processes = f", in each of {hardware['processes']} processes" * (hardware["processes"] > 1)
    probes = f"Probes: {', '.join(probe.name for probe in plan.probes)}\n" * bool(plan.probes)
    weights = "kept, for `clbench export` and --continue-from"
    if not keep_checkpoint:
        weights = "removed at the end. To export or continue this run, stop it and add --keep-checkpoint."
    reporter.say(
        f"{plan.strategy_name} on {described['stream']}, "
        f"preset {plan.request.preset}, seed {plan.request.seed}\n"
        f"Model: {plan.model.name} ({plan.model.parameters / 1e6:,.1f}M parameters)\n"
        f"Device: {hardware['device']}, {settings['precision']}, {hardware['threads']} threads{processes}\n"
        f"Training: lr {settings['lr']:g}, batches of {settings['batch_size']}, epochs {settings['epochs']}; "
        f"scored on the {settings['eval_split']} split\n"
        f"{probes}Weights: {weights}"
    )
    sizes = [
        [name, *(number(n, 0) for n in size.model_dump().values())]
        for name, size in described["data"].items()
    ]
    reporter.table(
        Table("Plan", ["", f"train {unit}", "train tokens", f"scored {unit}", "scored tokens"], sizes)
    )
    reporter.say("".join(f"\nNote: {note}" for note in plan.notes) + ("\n" if plan.notes else ""))
