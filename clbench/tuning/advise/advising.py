"""Runs trials until the time is up, and reports the best on test rows. Each trial is stored as it ends."""

import gc
import hashlib
import re
import shutil
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

from torch import Tensor

from clbench.config.disk import reporting_full_disk
from clbench.config.errors import UserError, reporting_memory
from clbench.config.kinds import GENERATION
from clbench.config.request import Request
from clbench.reporting.measurement import standing_words
from clbench.reporting.progress import Reporter
from clbench.reporting.table import MOST_LINES, percent
from clbench.results.advice import ADVICE_FILE, Advice, Choice, Trial, load_advice, save_advice
from clbench.results.store import check_writable, locked
from clbench.runs.plan.registry import find
from clbench.runs.run.runner import environment
from clbench.training.processes import Processes
from clbench.training.tensor_files import read_tensors, write_tensors
from clbench.tuning.advise.clock import Clock, OutOfTime
from clbench.tuning.advise.proposals import next_trial
from clbench.tuning.advise.scoring import TestRows, count_tokens, learning, load_learner
from clbench.tuning.advise.space import Space
from clbench.tuning.advise.trial import run_trial
from clbench.tuning.search import two_digits

MOST_TRIALS = 60
"""The most in one call. More trials of so few settings would only fit the noise of the validation rows."""
_FIRST_SIZE = 32
"""Enough examples to check the data and to see how long they are."""
_WEIGHTS = ".weights"
_MOST_TESTS = 3
"""A choice that exceeds the budget on test rows is trained again with a lower limit, up to twice."""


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
    with reporting_memory():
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
            with base.meter.timing("eval"):
                base.begin_steering()
                base_domain_ppl, base_right_answers = learning(base)
        except FloatingPointError as error:
            raise UserError(f"{plan.kind.record.name} cannot be scored: {error}.") from error
        if on_test.kind.question_sets() and base_right_answers is None:
            space.notes.append("No question is kept for validation, so the search goes by perplexity.")
        # The meter counts the time that cached scores first took.
        clock.scoring = base.meter.cost.eval_seconds
        clock.per_token = clock.scoring / count_tokens([*plan.kind.steering_texts(), *plan.kind.tasks])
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
            base_domain_ppl=base_domain_ppl,
            base_right_answers=base_right_answers,
            notes=space.notes,
            **environment(base.processes, with_probes=False),
        )
        self._earlier_seconds = 0.0
        self._choices: dict[int, Choice] = {}
        questions = {
            f"{name} {each.kind.settings.eval_split} questions": of.fingerprint
            for each in (plan, on_test)
            for name, of in each.kind.question_sets().items()
        }
        self.folder = out / self._folder_name(plan.kind.settings.model_dump() | questions)

    def _folder_name(self, shared: object) -> str:
        """The same for the same request, however many minutes it is given."""
        advice, space = self._advice, self._space
        parts = sorted({part for name in space.strategies for part in name.split("+")})
        asked = [advice.model.fingerprint, advice.data_fingerprint, advice.budget, advice.strategies, shared]
        asked += [sorted(map(str, space.request("+".join(parts), {}, 0, space.full_size).settings.items()))]
        asked += [[find(part).code.key for part in (*parts, "budget")]]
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
        advice = self._advice
        for _ in range(MOST_TRIALS):
            shortest = min((trial.seconds for trial in advice.trials if trial.points), default=0)
            proposal = next_trial(advice.trials, self._space.ranges)
            if self._clock.left <= shortest or not proposal:
                return
            limit = min((trial.limit for trial in advice.trials if trial.limit), default=advice.budget)
            try:
                self._try(*proposal, limit, self._clock.check)
            except OutOfTime:
                return

    def _try(
        self, strategy: str, settings: dict[str, float], limit: float, check_time: Callable[[], None]
    ) -> Mapping[str, Tensor]:
        """Runs and stores a trial, and returns its weights."""
        gc.collect()  # A model's hooks make reference cycles, which would keep it in memory.
        trial, weights = run_trial(self._space, strategy, settings, limit, check_time)
        self._advice.trials.append(trial)
        self._keep(weights)
        self._save(finished=False)
        self._reporter.say(f"[{len(self._advice.trials)}] {trial.label}: {self._outcome(trial)}")
        return weights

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
            right = "" if held.right_answers is None else f"{held.right_answers:.0f}% of questions right, "
            return (
                f"at scale {held.scale:.2f}, {right}domain {learned} and general {percent(held.general_rise)}"
            )
        return "no scale kept the budget" if trial.state == "finished" else trial.state

    def report(self) -> None:
        advice = self._advice
        self._choices = {choice.trial: choice for choice in advice.choices()}
        best, plain = self._choose(plain=False), self._choose(plain=True)
        if plain and (not best or advice.trials[best.trial].learned_less_than(advice.trials[plain.trial])):
            best = plain
        advice.recommended, advice.plain = best, plain
        self._save(finished=True)
        shutil.rmtree(self.folder / _WEIGHTS, ignore_errors=True)

    def _choose(self, plain: bool) -> Choice | None:
        """The best trial, if it keeps the budget on test rows. Otherwise, it is tried with a lower limit."""
        advice, weights = self._advice, None
        if (number := advice.best_trial(plain)) is None:
            return None
        for tests_left in reversed(range(_MOST_TESTS)):
            trial, choice = advice.trials[number], self._choices.get(number) or self._test(number, weights)
            if choice.standing.is_within(advice.budget):
                self._choices[number] = choice
                return choice
            trial.state = "over"
            self._reporter.say(
                f"[{number + 1}] is over the budget on test rows: {standing_words(choice.standing)}."
            )
            if not tests_left:
                break
            # Test rows only ever lower the limit. They never choose among the trials that keep it.
            assert trial.limit is not None
            share = 0.5 if choice.standing.lost_answers else 0.9 * advice.budget / choice.standing.rise
            weights = self._try(trial.strategy, trial.settings, two_digits(share * trial.limit), lambda: None)
            number = len(advice.trials) - 1
            if not advice.learns(advice.trials[number]):
                break
        return None

    @cached_property
    def _test_rows(self) -> TestRows:
        return TestRows(self._space.plan(self._space.plain, on_test=True), self._space.general_chats)

    def _test(self, number: int, weights: Mapping[str, Tensor] | None) -> Choice:
        space, trial, rows = self._space, self._advice.trials[number], self._test_rows
        assert trial.limit is not None
        asked = trial.strategy, trial.settings, trial.limit
        gc.collect()
        # An interrupted search may have lost the weights, which are then trained again.
        weights = (
            weights
            or dict(read_tensors(self._weights_of(number)))
            or run_trial(space, *asked, lambda: None)[1]
        )
        request = space.request(*asked, space.full_size)
        return Choice(
            trial=number,
            strategy=request.strategy,
            settings=request.settings,
            command=request.command(options=["--keep-checkpoint"]),
            scale=trial.scale,
            **rows.report(space.plan(*asked, on_test=True), weights, trial.label),
        )

    def _save(self, finished: bool) -> None:
        self._advice.finished = finished
        self._advice.seconds = round(self._earlier_seconds + self._clock.elapsed, 1)
        save_advice(self._advice, self.folder)
