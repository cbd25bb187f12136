"""`clbench.ForgettingCallback`."""

import hashlib
import inspect
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import transformers
from accelerate.utils import broadcast_object_list
from transformers.integrations import is_deepspeed_zero3_enabled

from clbench.config.errors import UserError
from clbench.config.kinds import GENERATION
from clbench.evaluation.chatting import chat_answers
from clbench.evaluation.probes.isolation import same_random_state
from clbench.evaluation.scoring import BareModel, evaluate
from clbench.kinds import Kind
from clbench.models.shortcuts import enable_head_shortcuts
from clbench.reporting.measurement import standing_words
from clbench.reporting.progress import Reporter
from clbench.results.baseline import Baseline
from clbench.results.budget import Standing, standing
from clbench.results.change import ALL_GENERAL, Change, Scores
from clbench.results.chat_checks import CheckedAnswer
from clbench.results.generation import STAGES
from clbench.results.probes import ProbeScore
from clbench.runs.measure.borrowed import InMemory, borrowed
from clbench.runs.measure.kept_weights import KeptWeights
from clbench.runs.measure.request import make_scoring_request
from clbench.runs.measure.texts import choose_texts, read_for_base, score_rows_singly
from clbench.training.processes import resolve_precision

_RISE = "forgetting/general_rise"
_STATE_KEY = "clbench"
_CHECKS_KEY = "chat checks"
_EVERY = 0.1


class ForgettingCallback(transformers.TrainerCallback):
    """Logs what `clbench measure` would show, against the model as it is when a Trainer starts to train it.

    It scores at regular steps, before each save, and at the end.

    Args:
        stream: The user's own texts. Without it, only the embedded general texts are scored.
        budget: How far the perplexity of any general text may rise, such as "3%". Beyond that, the training
            is stopped, and the model gets back the last weights that were within the budget.
        every: The steps between scorings or, below 1, their share of all steps. By default it is a tenth,
            and with a budget there are some earlier scorings too.
        tasks: The tasks of `stream` to score, if not all.
        probes: The lm-eval tasks to score as well.
        data_dir: Folders with local copies of data sets.
        settings: What `--set` would give to `clbench measure`.
        tokenizer: The model's tokenizer, which is needed only if the Trainer has none.
    """

    def __init__(
        self,
        stream: str | Path | None = None,
        *,
        budget: str | float | None = None,
        every: float | None = None,
        tasks: str | Sequence[str] | None = None,
        probes: str | Sequence[str] = (),
        data_dir: str | Path | Sequence[str | Path] = (),
        settings: Mapping[str, Any] | None = None,
        tokenizer: Any = None,
    ) -> None:
        is_valid = isinstance(every, int | float) and (0 < every < 1 or (every >= 1 and every % 1 == 0))
        if every is not None and not is_valid:
            raise UserError(f"`every` is a number of steps, or a share of all steps below 1, not {every!r}.")
        self._every, self._tokenizer = every, tokenizer
        with same_random_state():
            self._request = make_scoring_request(stream, tasks, probes, data_dir, settings, budget)
            self._chosen = choose_texts(self._request)
        self.changes: list[Change] = []
        """The changes found at each stage of the latest training."""
        self.stopped_at: int | None = None
        """The step at which the budget was exceeded."""
        self.restored_step: int | None = None
        """The step whose weights the model then got back."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        trainer = _trainer_of(state)
        if trainer.is_fsdp_enabled or is_deepspeed_zero3_enabled():
            raise UserError(
                "ForgettingCallback cannot score sharded weights. Use `clbench measure` afterwards."
            )
        self.changes, self._scored_at = [], state.global_step
        self.stopped_at = self.restored_step = None
        self._model, self._reporter = given["model"], Reporter(quiet=not state.is_world_process_zero)
        tokenizer = given["processing_class"] if self._tokenizer is None else self._tokenizer
        with same_random_state():
            self._loaded = InMemory(self._model, tokenizer, self._chosen.kind is GENERATION)
        with borrowed(self._model, self._loaded.inner):
            self._kind, self._texts = read_for_base(
                self._loaded, self._chosen, self._request, self._loaded.virtual_tokens
            )
        if self._loaded.virtual_tokens:
            score_rows_singly(self._kind)
        self._precision = resolve_precision(self._texts.settings.precision, self._loaded.backbone.device)
        for note in dict.fromkeys(self._texts.notes):
            self._reporter.say(f"Note: {note}")
        self._base = self._baseline(state)
        if self._request.budget is not None:
            self._kept = KeptWeights(self._model, given["optimizer"], state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._is_due(state) or _may_be_kept(args, control):
            self._measure(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # The flag to stop is also up here if a later callback, such as early stopping, raised it.
        if _may_be_kept(args, control):
            self._measure(args, state, control)

    def _is_due(self, state: Any) -> bool:
        every = self._every or _EVERY
        steps = every if every >= 1 else math.ceil(every * state.max_steps)
        # If the first scoring were over the budget, the user would get back an untrained model.
        starts_early = self._every is None and self._request.budget is not None
        early = (steps // 64, steps // 16, steps // 4) if starts_early else ()
        return state.global_step % steps == 0 or state.global_step in early

    def _baseline(self, state: Any) -> Baseline:
        """The base model's scores go into the Trainer's checkpoints, for a resumed training to use."""
        texts = self._texts
        scored = [self._kind.scoring_key(task) for task in self._kind.scored_after(0)]
        key = hashlib.sha256(
            repr([scored, [probe.fingerprint for probe in texts.probes]]).encode()
        ).hexdigest()
        kept = state.stateful_callbacks.setdefault(_STATE_KEY, {})
        if not state.global_step:
            # A learned prompt starts as noise, so the model to compare with is the one without it.
            loaded = self._loaded
            scores, probes, checks = self._score(loaded.inner if loaded.virtual_tokens else loaded.backbone)
            kept[key] = [
                {name: of.model_dump(exclude={"answers", "calls"}) for name, of in part.items()}
                for part in (scores, probes)
            ]
            kept[_CHECKS_KEY] = [answer.model_dump() for answer in checks]
        elif key not in kept:
            raise UserError(
                "This training began without a ForgettingCallback on these texts, so its checkpoint lacks "
                "the base model's scores. Resume without the callback, and use `clbench measure` afterwards."
            )
        scores, probes = kept[key]
        return Baseline(
            STAGES.validate_python([scores])[0],
            {name: ProbeScore.model_validate(of) for name, of in probes.items()},
            texts.general_names,
            self._kind.headlines(),
            [CheckedAnswer.model_validate(answer) for answer in kept.get(_CHECKS_KEY, [])],
            self._kind.question_sets(),
        )

    def _score(self, backbone: Any) -> tuple[Scores, dict[str, ProbeScore], list[CheckedAnswer]]:
        kind: Kind = self._kind
        with borrowed(self._model, self._loaded.inner):
            kind.model = kind.wrap(backbone)
            if kind.settings.shortcuts:
                enable_head_shortcuts(kind.model, self._precision)
            subject = BareModel(kind.model, self._precision)
            scores, probes = evaluate(kind, subject, kind.scored_after(0), self._texts.probes)
            return scores, probes, chat_answers(subject, singly=bool(self._loaded.virtual_tokens))

    def _measure(self, args: Any, state: Any, control: Any) -> None:
        if state.global_step == self._scored_at:
            return
        self._scored_at = state.global_step
        try:
            found = list(self._base.compare(f"step {state.global_step}", *self._score(self._loaded.backbone)))
        except FloatingPointError:  # Whether a diverged training goes on is up to the budget.
            found = []
        # Processes may differ in the last digits, and one that stopped alone would leave the rest waiting.
        (found,) = broadcast_object_list([found])
        self.changes += found
        now = standing(found) if found else Standing({ALL_GENERAL: math.inf}, [])
        should_log = control.should_log
        # Logging in training mode would make TRL reset the averages of its training metrics.
        with borrowed(self._model, self._loaded.inner):
            _trainer_of(state).log(({_RISE: now.rise} if now.rises else {}) | _logs(found))
        control.should_log = should_log  # Logging clears it, and the step's own loss is still to be logged.
        if (budget := self._request.budget) is None:
            return
        if now.is_within(budget):
            self._kept.update(state.global_step)
            return
        self._kept.restore()
        self.stopped_at, self.restored_step = state.global_step, self._kept.step
        control.should_training_stop = True
        if args.save_strategy != "no":
            control.should_save = True
        self._reporter.say(
            f"Stopping at step {state.global_step}, over the budget of {100 * budget:g}%: "
            f"{standing_words(now) if found else 'the training has diverged'}. "
            + (
                f"The model has its weights of step {self._kept.step} again, the last that were within it."
                if self._kept.step
                else "No scoring was within it, so the model is as it was before training. Lower the "
                "learning rate, or ask `clbench advise`."
            )
        )


def _may_be_kept(args: Any, control: Any) -> bool:
    """Whether the model may be saved as it is now, or is the final one."""
    may_be_best = control.should_evaluate and args.save_strategy == "best"
    return bool(control.should_save or control.should_training_stop or may_be_best)


def _logs(changes: Sequence[Change]) -> dict[str, float]:
    logs: dict[str, float] = {}
    for change in changes:
        low, high = change.interval or (None, None)
        values = {"score": change.after, "change": change.change, "low": low, "high": high}
        values |= {"lost": change.lost, "gained": change.gained}
        name = "general_all" if change.role == "overall" else change.name
        logs |= {f"forgetting/{name}/{key}": value for key, value in values.items() if value is not None}
    return logs


def _trainer_of(state: Any) -> Any:
    """A callback is not given its Trainer, and changing the logs in `on_log` is too late for the trackers."""
    frame = inspect.currentframe()
    while frame:
        caller = frame.f_locals.get("self")
        if isinstance(caller, transformers.Trainer) and caller.state is state:
            return caller
        frame = frame.f_back
    raise UserError("ForgettingCallback works only among the callbacks of a transformers.Trainer.")
