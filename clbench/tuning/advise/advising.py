"""Runs trials until the time is up, and reports the best on test rows. Each trial is stored as it ends."""

import gc
import hashlib
import math
import re
import shutil
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

from torch import Tensor

from clbench.config.disk import reporting_full_disk
from clbench.config.errors import UserError, reporting_memory
from clbench.config.kinds import GENERATION
from clbench.config.request import Request
from clbench.reporting.progress import Reporter
from clbench.reporting.table import MOST_LINES, percent
from clbench.results.advice import ADVICE_FILE, Advice, Choice, Trial, load_advice, save_advice
from clbench.results.store import check_writable, locked
from clbench.runs.plan.registry import find
from clbench.runs.run.runner import environment
from clbench.training.processes import Processes
from clbench.training.tensor_files import read_tensors, write_tensors
from clbench.tuning.advise.clock import Clock
from clbench.tuning.advise.proposals import next_trial
from clbench.tuning.advise.scoring import TestRows, Validation, load_learner
from clbench.tuning.advise.space import Space
from clbench.tuning.advise.trial import OutOfTime, Trials

MOST_TRIALS = 60
"""The most in one call. More trials of so few settings would only fit the noise of the validation rows."""
_FIRST_SIZE = 32
"""Enough examples to check the data and to see how long they are."""
_WEIGHTS = ".weights"


@reporting_full_disk()
def execute(
    request: Request,
    started: float,
    minutes: float,
    no_old_data: bool,
    adapters_only: bool,
    out: Path,
    quiet: bool,
) -> Advice:
    """`started` is when the call began, by `time.monotonic`. The rest is as for `clbench.advise`."""
    if Processes().size > 1:
        raise UserError("clbench advise runs in one process. Start it without `torchrun`.")
    switches = {"--no-old-data": no_old_data, "--adapters-only": adapters_only}
    options = ["--minutes", f"{minutes:g}", *(flag for flag, is_on in switches.items() if is_on)]
    command = request.command("advise", options=options)
    assert request.budget is not None
    with reporting_memory("Lower micro_batch_size or max_length, or set gradient_checkpointing=true."):
        space = Space(request, _FIRST_SIZE, no_old_data, adapters_only)
        search = _Search(space, request.budget, command, Clock(started, 60 * minutes), out, Reporter(quiet))
        with locked(search.folder):
            search.open()
            search.run_trials()
            search.report()
            return load_advice(search.folder)


class _Search:
    def __init__(
        self, space: Space, budget: float, command: str, clock: Clock, out: Path, reporter: Reporter
    ) -> None:
        """Scores the base model, which also shows how fast this machine is."""
        self._space, self._clock, self._reporter = space, clock, reporter
        on_test = space.plan(space.plain, on_test=True)
        check_writable(out)
        plan, start = space.plan(space.plain), time.monotonic()
        base = load_learner(plan)
        clock.loading = time.monotonic() - start
        try:
            self._validation = Validation(base)
        except FloatingPointError as error:
            raise UserError(f"{plan.kind.record.name} cannot be scored: {error}.") from error
        clock.scoring = time.monotonic() - start - clock.loading
        clock.per_token = clock.scoring / self._validation.tokens
        clock.keep_back(on_test.kind)
        self._affordable = clock.affordable_size(plan.kind)
        self._advice = Advice(
            kind="generation" if plan.kind.description is GENERATION else "language_modelling",
            stream=plan.stream.spec.name,
            model=plan.kind.record,
            tasks=[rows.name for rows in plan.data.tasks],
            general=[rows.name for rows in plan.data.general],
            budget=budget,
            command=command,
            strategies=space.strategies,
            plain_strategy=space.plain,
            trial_size=None,
            data_fingerprint=on_test.data.fingerprint,
            base_domain_ppl=self._validation.base_domain_ppl,
            notes=space.notes,
            **environment(base.processes, with_probes=False),
        )
        self._earlier_seconds = 0.0
        # A search scores no answers, and the folders of stored searches are named without the scorer.
        self.folder = out / self._folder_name(plan.kind.settings.model_dump(exclude={"scorer", "withhold"}))

    def _folder_name(self, shared: object) -> str:
        """The same for the same request, however many minutes it is given."""
        advice, space = self._advice, self._space
        parts = sorted({part for name in space.strategies for part in name.split("+")})
        asked = [advice.model.fingerprint, advice.data_fingerprint, advice.budget, advice.strategies, shared]
        asked += [sorted(map(str, space.settings("+".join(parts), {}, space.full_size).items()))]
        asked += [[find(part).code.key for part in parts]]
        stream = re.sub(r"\W+", "-", advice.stream).strip("-")[:32]
        return "-".join(
            filter(None, [stream, "advice", hashlib.sha256(repr(asked).encode()).hexdigest()[:10]])
        )

    def open(self) -> None:
        """Takes up the trials of earlier calls, unless they were on other rows."""
        space, stored = self._space, None
        if (self.folder / ADVICE_FILE).exists():
            stored = load_advice(self.folder)
        if stored and stored.trials:
            self._use_size(stored.trial_size)
            if stored.data_fingerprint == self._advice.data_fingerprint:
                self._advice.trials, self._earlier_seconds = stored.trials, stored.seconds
                self._advice.recommended, self._advice.plain = stored.recommended, stored.plain
                self._reporter.say(f"Continuing after trial {len(stored.trials)}.")
            else:
                self._reporter.say("The texts have changed since the last search, so it starts again.")
        if not self._advice.trials:
            self._use_size(self._affordable)
        advice = self._advice
        part = f"{advice.trial_size:,} examples of each task" if advice.trial_size else "all the examples"
        lines = [
            f"Advice for {advice.model.name} on {advice.stream}, in {self._clock.seconds / 60:g} minutes",
            f"Searched: {', '.join(space.strategies)}. Trials train on {part}.",
            *(f"Note: {note}" for note in advice.notes[:MOST_LINES]),
        ]
        self._reporter.say("\n".join([*lines, ""]))

    def _use_size(self, size: int | None) -> None:
        self._advice.trial_size = self._space.limit_to(size)
        self._advice.data_fingerprint = self._space.plan(self._space.plain).data.fingerprint

    def run_trials(self) -> None:
        advice, trials = self._advice, Trials(self._validation, self._advice.budget, self._clock.check)
        for _ in range(MOST_TRIALS):
            finished = [trial for trial in advice.trials if trial.state == "finished"]
            shortest = min((trial.seconds for trial in finished), default=0)
            if self._clock.left <= shortest or not (proposal := next_trial(advice, self._space)):
                return
            limit = median(limits) if (limits := [t.limit for t in finished if t.limit]) else None
            best = advice.best_trial()
            held = None if best is None else advice.trials[best].held
            to_beat = held.domain_ppl if held else math.inf
            gc.collect()  # A model's hooks make reference cycles, which would keep it in memory.
            try:
                trial, weights = trials.run(self._space.plan(*proposal), *proposal, limit, to_beat)
            except OutOfTime:
                return
            advice.trials.append(trial)
            self._keep(weights)
            del weights
            self._save(finished=False)
            self._reporter.say(f"[{len(advice.trials)}] {trial.label}: {self._outcome(trial)}")

    def _keep(self, weights: Mapping[str, Tensor]) -> None:
        """The best weights so far wait on disk, so that the test rows need no second training."""
        advice, newest = self._advice, len(self._advice.trials) - 1
        best = {advice.best_trial(), advice.best_trial(plain=True)}
        if newest in best:
            write_tensors(weights, self._weights_of(newest), Processes())
        for beaten in set(range(newest)) - best:
            shutil.rmtree(self._weights_of(beaten), ignore_errors=True)

    def _weights_of(self, trial: int) -> Path:
        return self.folder / _WEIGHTS / f"trial-{trial}"

    def _outcome(self, trial: Trial) -> str:
        if held := trial.held:
            learned = percent(self._advice.domain_change(held))
            return f"at scale {held.scale:.2f}, domain {learned} and general {percent(held.general_rise)}"
        if trial.stopped_rise is not None:
            return f"stopped at general {percent(trial.stopped_rise)}"
        if not trial.points:
            return "diverged"
        least = trial.points[0]
        learned = percent(self._advice.domain_change(least))
        return (
            f"given up at scale {least.scale:.2f}, domain {learned} and general {percent(least.general_rise)}"
        )

    def report(self) -> None:
        advice, space = self._advice, self._space

        @cache
        def test_rows() -> TestRows:
            return TestRows(space.plan(space.plain, on_test=True))

        @cache
        def figures(number: int) -> dict[str, Any]:
            for earlier in advice.choices():
                if earlier.trial == number:
                    return earlier.model_dump(exclude={"trial", "strategy", "settings", "command", "scale"})
            trial, rows = advice.trials[number], test_rows()
            gc.collect()
            weights = dict(read_tensors(self._weights_of(number))) or self._train_again(trial)
            return rows.report(space.plan(trial.strategy, trial.settings, on_test=True), weights, trial.label)

        def choose(plain: bool) -> Choice | None:
            if (number := advice.best_trial(plain)) is None:
                return None
            trial = advice.trials[number]
            # Plain training keeps the trial's size, because it might exceed the budget on more examples.
            strategy, settings = trial.strategy, space.settings(trial.strategy, trial.settings, space.size)
            if not plain:
                strategy += "+budget"
                settings |= {"train_size": space.full_size, "budget.rise": trial.limit}
            return Choice(
                trial=number,
                strategy=strategy,
                settings=settings,
                command=space.request(strategy, settings).command(options=["--keep-checkpoint"]),
                scale=trial.scale,
                **figures(number),
            )

        advice.recommended, advice.plain = choose(plain=False), choose(plain=True)
        self._save(finished=True)
        shutil.rmtree(self.folder / _WEIGHTS, ignore_errors=True)

    def _train_again(self, trial: Trial) -> Mapping[str, Tensor]:
        """For a search that was interrupted, and whose weights were then removed."""
        trials = Trials(self._validation, self._advice.budget, check_time=lambda: None)
        plan = self._space.plan(trial.strategy, trial.settings)
        return trials.run(plan, trial.strategy, trial.settings, trial.limit)[1]

    def _save(self, finished: bool) -> None:
        self._advice.finished = finished
        self._advice.seconds = round(self._earlier_seconds + self._clock.elapsed, 1)
        save_advice(self._advice, self.folder)
