"""Runs one strategy over one stream and stores the result."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from .errors import UserError
from .plan import Plan, Request, make_plan
from .progress import Reporter
from .provenance import describe, identity
from .results.schema import Result
from .results.store import RESULT_FILE, claimed, folder_name, load_result, save_result
from .results.table import Table, number
from .strategy.base import Strategy
from .training.checkpoint import Checkpoint
from .training.learner import Learner
from .training.trainer import StreamTrainer


def run(
    strategy: str | type[Strategy] | Sequence[str | type[Strategy]],
    stream: str | Path,
    *,
    model: str | Path | None = None,
    preset: str = "quick",
    seed: int = 42,
    tasks: str | Sequence[str] | None = None,
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    out: str | Path = "runs",
    keep_checkpoint: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> Result:
    """Does what `clbench run` does, and returns the result. `settings` holds what `--set` would.

    A run that was interrupted continues. One that has finished is returned as it is, unless `overwrite`.
    Raises `UserError` for anything that the caller can fix.
    """
    strategies = strategy.split("+") if isinstance(strategy, str) else strategy
    request = Request(
        strategies=strategies if isinstance(strategies, Sequence) else [strategies],
        stream=str(stream),
        model=str(model) if model else None,
        preset=preset,
        seed=int(seed),
        tasks=[name for name in tasks.split(",") if name.strip()] if isinstance(tasks, str) else tasks,
        data_dirs=[data_dir] if isinstance(data_dir, str | Path) else data_dir,
        settings=settings or {},
    )
    reporter = Reporter(quiet)
    accelerator = Accelerator()
    if accelerator.num_processes > 1:
        raise UserError("clbench trains in one process. Start it without a distributed launcher.")
    plan = make_plan(request)
    precision = _precision(plan.kind.settings.precision, accelerator.device)
    described = describe(plan, accelerator.device, precision)
    name = folder_name(described["stream"], described["strategy"], request.seed, identity(plan, described))
    folder = Path(out).expanduser() / name
    with claimed(folder):
        finished = (folder / RESULT_FILE).exists()
        if finished and not overwrite:
            reporter.say("This run has finished before, so its result is shown. --overwrite trains it again.")
        else:
            _announce(plan, described, reporter, keep_checkpoint)
            checkpoint = Checkpoint(folder)
            if finished and checkpoint.read().tasks_done == len(plan.kind.tasks):
                checkpoint.remove()  # It was kept from the run that is now to be repeated.
            state = checkpoint.read()
            resumed_from_task = state.tasks_done
            learner = Learner(plan.kind, plan.strategy, accelerator.device, precision)
            StreamTrainer(learner, request.seed, reporter).finish(state, checkpoint, keep_checkpoint)
            result = plan.kind.result_type.from_scores(
                **described,
                **plan.kind.describe(),
                **state.model_dump(include={"scores", "training_loss", "cost"}),
                resumed_from_task=resumed_from_task,
                finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
            )
            save_result(result, folder)
            if not keep_checkpoint:
                checkpoint.remove()
        return load_result(folder)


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
    reporter.say(
        f"{plan.strategy_name} on {described['stream']}, "
        f"preset {plan.request.preset}, seed {plan.request.seed}\n"
        f"Model: {plan.model.name} ({plan.model.parameters / 1e6:,.1f}M parameters)\n"
        f"Device: {hardware['device']}, {settings['precision']}, {hardware['threads']} threads\n"
        f"Training: lr {settings['lr']:g}, batches of {settings['batch_size']}, epochs {settings['epochs']}; "
        f"scored on the {settings['eval_split']} split\n"
        f"Weights: {'kept' if keep_checkpoint else 'removed at the end (--keep-checkpoint keeps them)'}"
    )
    sizes = [
        [name, *(number(n, 0) for n in size.model_dump().values())]
        for name, size in described["data"].items()
    ]
    reporter.table(
        Table("Plan", ["", f"train {unit}", "train tokens", f"scored {unit}", "scored tokens"], sizes)
    )
    reporter.say("".join(f"\nNote: {note}" for note in plan.notes) + ("\n" if plan.notes else ""))
