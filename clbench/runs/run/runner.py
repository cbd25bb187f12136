"""Runs one strategy over one stream and stores the result."""

import platform
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Any, TypedDict

from clbench.config.disk import reporting_full_disk
from clbench.config.errors import UserError
from clbench.config.identity import flat_settings, folder_name
from clbench.config.request import Request, RunOptions
from clbench.reporting.progress import Reporter
from clbench.reporting.run_notes import setbacks, share_text
from clbench.reporting.table import MOST_LINES, Table, number
from clbench.results.schema import Draft, ModelRecord, RateTrial, Result
from clbench.results.stages import Stage
from clbench.results.store import load_result, locked
from clbench.runs.plan.planner import Plan, make_plan
from clbench.runs.plan.provenance import PlannedFields, describe
from clbench.runs.run.continuing import earlier_checkpoint
from clbench.runs.run.folder import RunFolder
from clbench.runs.run.rate import with_fitted_rate
from clbench.runs.run.shown import FINISHED_BEFORE
from clbench.training.checkpoint import Checkpoint, RunState
from clbench.training.learner import Learner
from clbench.training.meter import hardware
from clbench.training.processes import Processes, resolve_precision
from clbench.training.trackers import check_trackers, trackers_for
from clbench.training.trainer import StreamTrainer

_PACKAGES = ("clbench", "torch", "transformers", "tokenizers", "accelerate", "peft", "datasets", "numpy")


class Environment(TypedDict):
    versions: dict[str, str]
    hardware: dict[str, Any]


class PreparedFields(PlannedFields, Environment):
    """The fields of a result that are known before training."""

    model: ModelRecord
    rate_trials: list[RateTrial]


@reporting_full_disk()
def execute(request: Request, options: RunOptions) -> Result:
    """Trains the run that `request` asks for, continues it, or returns its finished result."""
    processes = Processes()
    reporter = Reporter(options.quiet or processes.rank > 0)
    check_trackers(options.log_to)
    plan, described = prepare(request, processes)
    earlier = None
    if request.continue_from is not None:
        earlier = earlier_checkpoint(request.continue_from, plan, described)
    name = folder_name(described, plan.kind.record.fingerprint)
    if len(set(processes.gather(name))) > 1:
        raise UserError("The processes of this run do not see the same data, model and settings.")
    folder, tasks = RunFolder(options.out.expanduser() / name), len(plan.kind.tasks)

    with ExitStack() as held:
        if processes.on_main(lambda: _claim(folder, tasks, options, reporter, held)):
            if plan.fits_rate:
                plan, rate_trials = with_fitted_rate(plan, described, folder.path, processes, reporter)
                plan, described = _loaded(plan, processes)
                described["rate_trials"] = rate_trials
            checkpoint = processes.on_main(lambda: _starting_point(folder, tasks, earlier))
            # Weights that were kept are replaced by training again, never just lost.
            is_own = not plan.stream.built_in or bool(request.earlier_streams)
            is_wanted = is_own if options.keep_checkpoint is None else options.keep_checkpoint
            keep_checkpoint = is_wanted or processes.on_main(
                lambda: folder.finished and folder.has_kept(tasks)
            )
            if not options.quiet:
                _announce(plan, described, reporter, keep_checkpoint)
            state = checkpoint.read()
            state.code, resumed_from_task = [code.key for code in plan.code.values()], state.tasks_done
            learner = Learner(plan.kind, plan.strategy, processes.device, described["settings"]["precision"])
            settings = flat_settings(described["settings"], described["strategy_settings"])
            trackers = held.enter_context(trackers_for(options.log_to, folder.path, settings))
            trainer = StreamTrainer(
                learner, request.seed, reporter, plan.data.probes, options.checkpoint_minutes, trackers
            )
            trainer.finish(state, checkpoint, keep_checkpoint)
            result = result_of(plan, described, learner, state, trainer.stages(state), resumed_from_task)
            result.notes = [*result.notes, *setbacks(result)]
            files = plan.kind.files(trainer.stages(state), state.model_dump(include={"scores"})["scores"])
            processes.on_main(lambda: folder.store(result, files, keep_checkpoint))
        return processes.on_main(lambda: load_result(folder.path))


def prepare(request: Request, processes: Processes) -> tuple[Plan, PreparedFields]:
    """The plan for `request` on these `processes`, with its weights loaded, and the known fields."""
    return _loaded(make_plan(request, processes.size), processes)


def _loaded(plan: Plan, processes: Processes) -> tuple[Plan, PreparedFields]:
    precision = resolve_precision(plan.kind.settings.precision, processes.device)
    plan.load_weights()
    machine = environment(processes, bool(plan.data.probes))
    return plan, {**describe(plan, precision), **machine, "model": plan.kind.record, "rate_trials": []}


def result_of(
    plan: Plan,
    described: PreparedFields,
    learner: Learner,
    state: RunState,
    stages: list[Stage],
    resumed_from_task: int = 0,
) -> Result:
    """The result of `learner`, whose final `state` has scores at these `stages`.

    `prepare` gives `plan` and `described`. `resumed_from_task` counts the tasks of earlier calls.
    """
    draft = Draft(
        **described,
        stages=stages,
        scores=state.model_dump(include={"scores"})["scores"],
        probes=state.probes,
        chat_checks=state.chat_checks,
        training_loss=state.training_loss,
        curves=state.curves,
        cost=state.cost,
        shortcuts=[shortcut.name for shortcut in learner.shortcuts],
        resumed_from_task=resumed_from_task,
        finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    return plan.kind.result(draft, plan.stream.spec.headline)


def _claim(folder: RunFolder, tasks: int, options: RunOptions, reporter: Reporter, held: ExitStack) -> bool:
    """Whether there is training to do. If so, `held` has the folder's lock."""

    def is_done() -> bool:
        return folder.finished and (not options.keep_checkpoint or folder.has_kept(tasks))

    repeat = options.overwrite
    if repeat or not is_done():  # Showing a result writes nothing, not even a lock.
        waiting = partial(reporter.say, "Waiting for another process that has this run under way.")
        held.enter_context(locked(folder.path, waiting if options.wait else None))
        if folder.commit_new_result():
            repeat = False  # The repeat had finished, and only moving its files was left.
    if is_done() and not repeat:
        reporter.say(FINISHED_BEFORE)
        try:
            folder.kept().read()
        except UserError as error:
            reporter.say(f"Note: {error}")
        return False
    if folder.finished and not repeat:
        reporter.say("This run has finished before, but without keeping its weights, so it trains again.")
    return True


def _starting_point(folder: RunFolder, tasks: int, earlier: Checkpoint | None) -> Checkpoint:
    """The checkpoint to train from, verified."""
    folder.prepare(tasks)
    checkpoint = folder.working()
    if earlier and checkpoint.read().tasks_done < earlier.read().tasks_done:
        earlier.verify()
        checkpoint.copy_from(earlier)
    else:
        checkpoint.verify()
    return checkpoint


def environment(processes: Processes, with_probes: bool) -> Environment:
    packages = (*_PACKAGES, "lm_eval") if with_probes else _PACKAGES
    return {
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in packages},
        "hardware": hardware(processes.device) | {"processes": processes.size},
    }


def _announce(plan: Plan, described: PreparedFields, reporter: Reporter, keep_checkpoint: bool) -> None:
    settings, hardware, unit = described["settings"], described["hardware"], plan.kind.description.unit
    processes = f", in each of {hardware['processes']} processes" if hardware["processes"] > 1 else ""
    probes = f"Probes: {', '.join(probe.name for probe in plan.data.probes)}\n" if plan.data.probes else ""
    cap = f", train_size {settings['train_size']} (`all` lifts this cap)" if settings["train_size"] else ""
    weights = "kept, for `clbench export` and --continue-from"
    if not keep_checkpoint:
        weights = "removed at the end. To export or continue this run, stop it and add --keep-checkpoint."
    reporter.say(
        f"{plan.strategy_name} on {described['stream']}, "
        f"preset {plan.request.preset}, seed {plan.request.seed}\n"
        f"Model: {plan.kind.record.name} ({plan.kind.record.parameters / 1e6:,.1f}M parameters)\n"
        f"Device: {hardware['device']}, {settings['precision']}, {hardware['threads']} threads{processes}\n"
        f"Memory: {plan.memory}\n"
        f"Training: lr {settings['lr']:g}, batches of {settings['batch_size']}, epochs {settings['epochs']}"
        f"{cap}; scored on the {settings['eval_split']} split\n"
        f"{probes}Weights: {weights}"
    )
    sizes = [
        [
            name,
            *(number(n, 0) for n in (size.train_examples, size.train_tokens)),
            share_text(size.train_share),
            *(number(n, 0) for n in (size.eval_examples, size.eval_tokens)),
        ]
        for name, size in described["data"].items()
    ]
    header = ["", f"train {unit}", "train tokens", "share of the data", f"scored {unit}", "scored tokens"]
    if questions := described["questions"]:
        header.append("questions")
        for row in sizes:
            row.append(number(len(questions[row[0]].roles), 0) if row[0] in questions else "")
    reporter.table(Table("Plan", header, sizes), "result.json will list every task under `data`.")
    notes = [f"Note: {note}" for note in plan.notes[:MOST_LINES]]
    if more := len(plan.notes) - len(notes):
        notes.append(f"And {more} more, which result.json will list under `notes`.")
    reporter.say("\n".join(["", *notes, ""]) if notes else "")
