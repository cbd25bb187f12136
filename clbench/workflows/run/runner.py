"""Runs one strategy over one stream and stores the result."""

import platform
import shlex
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Any

import torch

from clbench.console.progress import Reporter
from clbench.protocol.errors import UserError
from clbench.protocol.identity import folder_name
from clbench.protocol.request import Request, RunOptions
from clbench.results.schema import Result
from clbench.results.store import RESULT_FILE, load_result, locked, result_class, save_result
from clbench.results.table import Table, number
from clbench.training.checkpoint import Checkpoint
from clbench.training.learner import Learner
from clbench.training.meter import hardware
from clbench.training.processes import Processes
from clbench.training.trainer import StreamTrainer
from clbench.workflows.plan.planner import Plan, make_plan
from clbench.workflows.plan.provenance import describe
from clbench.workflows.run.continuing import earlier_checkpoint

_PACKAGES = ("clbench", "torch", "transformers", "tokenizers", "accelerate", "peft", "datasets", "numpy")


def execute(request: Request, options: RunOptions) -> Result:
    processes = Processes()
    reporter = Reporter(options.quiet or processes.rank > 0)
    plan = make_plan(request, processes.size)
    precision = _precision(plan.kind.settings.precision, processes.device)
    plan.load_weights()
    described = describe(plan, precision) | _environment(plan, processes)
    earlier, overwrite, keep_checkpoint = None, options.overwrite, options.keep_checkpoint
    if options.continue_from is not None:
        earlier = earlier_checkpoint(options.continue_from, plan, described)
        described["command"] += f" --continue-from {shlex.quote(str(options.continue_from))}"
    name = folder_name(described, plan.kind.record.fingerprint)
    if len(set(processes.gather(name))) > 1:
        raise UserError("The processes of this run do not see the same data, model and settings.")
    folder = options.out.expanduser() / name
    checkpoint = Checkpoint(folder)
    if overwrite:  # Weights that were kept are replaced by training again, never just lost.
        keep_checkpoint |= processes.on_main(lambda: checkpoint.read().tasks_done == len(plan.kind.tasks))

    def claim(held: ExitStack) -> bool:
        """Whether there is training to do. If so, the checkpoint is what it starts from."""
        waiting = partial(reporter.say, "Waiting for another process that has this run under way.")
        held.enter_context(locked(folder, waiting if options.wait else None))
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
        if processes.on_main(lambda: claim(held)):
            _announce(plan, described, reporter, keep_checkpoint)
            state = checkpoint.read()
            state.code, resumed_from_task = [code.key for code in plan.code.values()], state.tasks_done
            learner = Learner(plan.kind, plan.strategy, processes.device, precision)
            trainer = StreamTrainer(
                learner, request.seed, reporter, plan.data.probes, options.checkpoint_minutes
            )
            trainer.finish(state, checkpoint, keep_checkpoint)
            result = result_class(described["kind"]).from_scores(
                **described,
                **plan.kind.describe(),
                **state.model_dump(include={"scores", "probes", "training_loss", "cost"}),
                stages=trainer.stages(),
                shortcuts=[shortcut.name for shortcut in learner.shortcuts],
                resumed_from_task=resumed_from_task,
                finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
            )
            processes.on_main(lambda: store(result))
        return processes.on_main(lambda: load_result(folder))


def _environment(plan: Plan, processes: Processes) -> dict[str, Any]:
    packages = (*_PACKAGES, *["lm_eval"] * bool(plan.data.probes))
    return {
        "model": plan.kind.record,
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in packages},
        "hardware": hardware(processes.device) | {"processes": processes.size},
    }


def _precision(asked: str, device: torch.device) -> str:
    """On CPU `auto` stays fp32, so that CPU results do not depend on the processor's generation."""
    native_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if asked == "bf16" and device.type == "cuda" and not native_bf16:
        raise UserError("This GPU has no bf16. Use --set precision=fp32.")
    if asked == "auto":
        return "bf16" if native_bf16 else "fp32"
    return asked


def _announce(plan: Plan, described: dict[str, Any], reporter: Reporter, keep_checkpoint: bool) -> None:
    settings, hardware, unit = described["settings"], described["hardware"], plan.kind.description.unit
    processes = f", in each of {hardware['processes']} processes" * (hardware["processes"] > 1)
    probes = f"Probes: {', '.join(probe.name for probe in plan.data.probes)}\n" * bool(plan.data.probes)
    weights = "kept, for `clbench export` and --continue-from"
    if not keep_checkpoint:
        weights = "removed at the end. To export or continue this run, stop it and add --keep-checkpoint."
    reporter.say(
        f"{plan.strategy_name} on {described['stream']}, "
        f"preset {plan.request.preset}, seed {plan.request.seed}\n"
        f"Model: {plan.kind.record.name} ({plan.kind.record.parameters / 1e6:,.1f}M parameters)\n"
        f"Device: {hardware['device']}, {settings['precision']}, {hardware['threads']} threads{processes}\n"
        f"Training: lr {settings['lr']:g}, batches of {settings['batch_size']}, epochs {settings['epochs']}; "
        f"scored on the {settings['eval_split']} split\n"
        f"{probes}Weights: {weights}"
    )
    sizes = [
        [name, *(number(n, 0) for n in size.model_dump(exclude={"fingerprint"}).values())]
        for name, size in described["data"].items()
    ]
    reporter.table(
        Table("Plan", ["", f"train {unit}", "train tokens", f"scored {unit}", "scored tokens"], sizes)
    )
    reporter.say("".join(f"\nNote: {note}" for note in plan.notes) + ("\n" if plan.notes else ""))
