"""Chooses the learning rate for a user's own stream, by short trials that are scored on validation rows.

No one rate suits all models: the preset's would ruin pythia-14m. The trials do not depend on the run's seed
or order, nor on strategies that leave the choice of weights and rate to others. So runs that are to be
compared get the same rate, and share their trials.
"""

import gc
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import TypeAdapter, ValidationError

from clbench.config.errors import Diverged, UserError, explain
from clbench.config.identity import folder_name
from clbench.config.request import Request
from clbench.evaluation.scoring import evaluate
from clbench.reporting.progress import Reporter
from clbench.results.change import perplexities
from clbench.results.schema import RateTrial
from clbench.results.store import locked, read_json, save_lines
from clbench.runs.plan.planner import Plan, make_plan
from clbench.runs.plan.provenance import PlannedFields, describe
from clbench.strategy.hooks import overrides
from clbench.training.learner import Learner
from clbench.training.processes import Processes
from clbench.training.trial import TrialRunner

SHARED_FOLDER = ".rates"
_FILE = "rates.json"
_TRIALS = TypeAdapter(list[RateTrial])
_MOST_TRIALS = 7
_MOST_TASKS = 3
_FEWEST_STEPS, _MOST_STEPS = 12, 48
"""Of one trial, over all its tasks. Between these, it takes a twentieth of the run's steps."""
_SCORED_WINDOWS = 8


def with_fitted_rate(
    plan: Plan, described: PlannedFields, folder: Path, processes: Processes, reporter: Reporter
) -> tuple[Plan, list[RateTrial]]:
    """`plan` at the best rate and without weights, and the trials. `folder` is the run's own."""
    start, fingerprint = plan.kind.settings.lr, plan.kind.record.fingerprint
    plan.kind.model = plan.data.kind.model  # This one has no weights, which leaves the memory to the trials.
    # The run keeps a copy, so that it resumes at the same rate wherever its folder is moved.
    trials = processes.on_main(lambda: _read(folder))
    if not trials:
        try:
            rehearsal = _Rehearsal(plan, described["settings"]["precision"], processes)
        except UserError as error:
            return plan.at_rate(start, f"lr {start:g} is the default, and could not be tried: {error}"), []
        trials = _search(rehearsal, folder.parent / SHARED_FOLDER / rehearsal.name(fingerprint), reporter)
        processes.on_main(lambda: _save(trials, folder))
    best = min(trials, key=_loss)
    if _loss(best) == math.inf:
        raise Diverged(f"Training diverged at every rate from {start:g} down to {trials[-1].lr:g}.")
    tried = ", ".join(f"{trial.lr:g}" for trial in trials)
    note = f"lr {best.lr:g} did best on validation rows, in short trials of {tried}. --set lr=... skips them."
    if _loss(best) >= 0:
        note += " None of them improved the model, so there may be little for it to learn here."
    return plan.at_rate(best.lr, note), trials


def next_rate(start: float, trials: list[RateTrial]) -> float | None:
    """Goes down from `start` in thirds, until a rate that improves the model is better than the next."""
    if not trials:
        return start
    best = min(trials, key=_loss)
    if len(trials) == _MOST_TRIALS or (best is not trials[-1] and _loss(best) <= 0):
        return None
    return float(f"{trials[-1].lr / 3:.1g}")


def _loss(trial: RateTrial) -> float:
    """The domains and the general text count equally, as they do in a board's ranking."""
    if trial.domains is None or trial.general is None:
        return math.inf
    return trial.domains + trial.general


def _search(rehearsal: "_Rehearsal", folder: Path, reporter: Reporter) -> list[RateTrial]:
    """Goes on from the trials that `folder` holds."""
    on_main = rehearsal.processes.on_main
    with ExitStack() as held:

        def claim() -> list[RateTrial]:
            held.enter_context(
                locked(folder, lambda: reporter.say("Waiting for another run's trials of lr."))
            )
            return _read(folder)

        trials = on_main(claim)
        while rate := next_rate(rehearsal.start, trials):
            if not trials:
                reporter.say("Choosing lr by short trials on validation rows. --set lr=... skips them.")
            trials.append(rehearsal.run(rate))
            on_main(lambda: _save(trials, folder))
            reporter.say(_outcome(trials[-1]))
    return trials


def _outcome(trial: RateTrial) -> str:
    if trial.domains is None or trial.general is None:
        return f"  lr {trial.lr:g}: diverged"
    domains, general = math.expm1(trial.domains), math.expm1(trial.general)
    return f"  lr {trial.lr:g}: perplexity {domains:+.1%} on the domains, {general:+.1%} on general text"


def _read(folder: Path) -> list[RateTrial]:
    file = folder / _FILE
    try:
        return _TRIALS.validate_python(read_json(file)) if file.exists() else []
    except ValidationError as error:
        raise UserError(f"{file} is damaged ({explain(error)}). Delete it to try the rates again.") from error


def _save(trials: list[RateTrial], folder: Path) -> None:
    save_lines([_TRIALS.dump_json(trials).decode()], folder / _FILE)


class _Rehearsal:
    """A short version of a run, which can be trained at one rate after another."""

    def __init__(self, plan: Plan, precision: str, processes: Processes) -> None:
        self.start, self.processes, self._precision = plan.kind.settings.lr, processes, precision
        self._request = _short_request(plan)
        self._shared: dict[str, Any] = {}
        self._first = self._plan(self.start)
        self._base: dict[str, float] = {}

    def name(self, model_fingerprint: str) -> str:
        return folder_name(describe(self._first, self._precision), model_fingerprint)

    def run(self, rate: float) -> RateTrial:
        self._base = self._base or self._train_and_score(rate, train=False)
        try:
            after = self._train_and_score(rate, train=True)
        except Diverged:
            return RateTrial(lr=rate, domains=None, general=None)
        domains, general = (
            round(fmean(math.log(after[rows.name] / self._base[rows.name]) for rows in group), 5)
            for group in (self._first.data.tasks, self._first.data.general)
        )
        return RateTrial(lr=rate, domains=domains, general=general)

    def _plan(self, rate: float) -> Plan:
        request = replace(self._request, settings=self._request.settings | {"lr": rate})
        return make_plan(request, self.processes.size, self._shared, is_ranked=False)

    def _train_and_score(self, rate: float, train: bool) -> dict[str, float]:
        """The perplexity of each task and general text. Without `train`, it is the base model's."""
        gc.collect()  # A model's hooks make reference cycles, which would keep it beside the next.
        plan = self._plan(rate)
        plan.load_weights()
        kind = plan.kind
        learner = Learner(kind, plan.strategy, self.processes.device, self._precision)
        if train:
            trial = TrialRunner(learner, self._request.seed)
            trial.run()
            scores = trial.outcome
        else:
            if kind.settings.shard:
                learner.grow_to(1, self._request.seed)
                learner.shard()
            scores = evaluate(kind, learner, kind.scored_after(0)).scores
        return perplexities(scores, list(scores))


def _short_request(plan: Plan) -> Request:
    settings, kind = plan.kind.settings, plan.kind.description.name
    parts = [
        found
        for found in plan.found
        if overrides(found.cls, "phases")
        or "lr" in plan.strategy.by_name[found.name].defaults(kind, plan.request.preset)
    ]
    owners = {part.name for part in parts}
    own = {key: value for key, value in plan.overrides.items() if key.rpartition(".")[0] in owners}
    tasks = sorted(task.info.name for task in plan.kind.tasks)[:_MOST_TASKS]
    run_steps = settings.epochs * sum(len(task.train) for task in plan.kind.tasks) / settings.batch_size
    steps = min(max(run_steps / 20, _FEWEST_STEPS), _MOST_STEPS)
    train_size = math.ceil(steps / len(tasks)) * settings.batch_size
    short = {
        "train_size": min(train_size, settings.train_size or train_size),
        "eval_size": _SCORED_WINDOWS,
        "eval_split": "validation",
        "epochs": 1,
        "eval_every": 0,
        "score_after": "each",
        "withhold": True,
    }
    if plan.kind.question_sets():
        short["probe_size"] = 1  # The trials go by perplexity, so asking more questions would only take time.
    return replace(
        plan.request,
        strategies=parts or ["cpt"],
        seed=0,
        tasks=tasks,
        probes=(),
        settings=settings.model_dump() | own | short,
        continue_from=None,
        inherited={},
    )
