"""The checks. Each raises `Failed` or `Skipped`, or returns what it saw."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from clbench.runs.check.stored_rows import training_rows_held
from clbench.runs.check.toys import GENERAL, MIXED_BATCH, TASKS, TRAIN_ROWS, scored_texts
from clbench.runs.check.trial import Crash, Subject, Trial
from clbench.runs.plan.registry import find
from clbench.strategy.base import Strategy
from clbench.strategy.hooks import overrides

_ROUNDING = 1e-3
"""Predictions that are closer than this differ only by the order of floating-point sums."""
_CAPACITY = 10
_STEPS_TO_CONFLICT = 12
"""Some methods act only when tasks conflict, which the made-up ones do once they are learned."""
_PLAIN = {"cpt", "finetune", "avalanche:naive"}
_REPEATABLE_COSTS = {"tokens_processed", "tokens_supervised", "trainable_parameters", "stored_bytes"}


class Failed(Exception):
    """What is wrong."""


class Skipped(Exception):
    """Why the check does not apply."""


class Plain(Strategy):
    """Plain training, as the baseline."""


class Check(NamedTuple):
    name: str
    test: Callable[[Subject], str]
    advice: str


CHECKS: list[Check] = []


def _check(name: str, advice: str) -> Callable[[Callable[[Subject], str]], None]:
    return lambda test: CHECKS.append(Check(name, test, advice))


@_check(
    "test data",
    "Learn only from a hook's `data` and the public methods of `ctx`, and keep nothing that `forward` sees "
    "while `self.training` is false.",
)
def _no_test_row_or_label_reaches_training(subject: Subject) -> str:
    for task, rows in subject.first.rows_read.items():
        if leaked := sum(row.split == "test" for row in rows):
            raise Failed(f"{leaked} test rows went into the model while {TASKS[task]} was trained.")
    other = subject.trial(test_split="other", stop="before last scoring")
    if difference := _training_difference(subject.first, other):
        _skip_unless_repeatable(subject)
        raise Failed(f"With other test rows and labels, {difference}.")
    return "other test rows and labels change nothing that is learned"


@_check(
    "evaluation",
    "In `forward`, update statistics and buffers, and draw random numbers, only `if self.training`.",
)
def _evaluation_changes_no_state(subject: Subject) -> str:
    trial = subject.first
    for task, before, after in zip(TASKS, trial.after_training, trial.after_scoring, strict=True):
        if name := _first_difference(before, after):
            raise Failed(f"Scoring after {task} changed {name}.")
    before_more = trial.predict(MIXED_BATCH)
    for number in range(len(TASKS)):
        trial.predict(scored_texts(number))
    if (gap := _gap(before_more, trial.predict(MIXED_BATCH))) > 0:
        raise Failed(f"Scoring the same batch again moved its predictions by {gap:.2g}.")
    return "scoring changes no weight, buffer or later prediction"


@_check(
    "batches",
    "Route and normalise each row by itself, and leave padding out with `inputs.attention_mask`. A test "
    "batch comes from one task, so a vote or a mean over it gives that task away.",
)
def _a_prediction_does_not_depend_on_its_batch(subject: Subject) -> str:
    predict = subject.first.predict
    alone = [predict([text])[0] for text in MIXED_BATCH]
    batches = {
        "in a batch of several tasks": predict(MIXED_BATCH),
        "in that batch reversed": predict(MIXED_BATCH[::-1])[::-1],
        "among rows of its own task": predict(MIXED_BATCH[:7]) + alone[7:],
    }
    largest = torch.cat(alone).nan_to_num(0, 0, 0).abs().max().item()
    for where, predictions in batches.items():
        if (gap := _gap(alone, predictions)) > _ROUNDING * max(1, largest / 10):  # Large logits round more.
            raise Failed(f"A row's prediction alone differs by {gap:.2g} from its prediction {where}.")
    return "a prediction is the same alone, in a mixed batch and in another order"


@_check(
    "later tokens",
    "Route, weigh and normalise each position by the tokens up to it. A mean over the whole window sees the "
    "tokens that it is scored on.",
)
def _a_prediction_does_not_depend_on_later_tokens(subject: Subject) -> str:
    trial, words, other = subject.first, scored_texts(0)[0].split(), scored_texts(1)[0].split()
    wanted = trial.inputs([" ".join(words)])[0].predict_at
    if wanted is None:
        raise Skipped("a label is predicted from the whole text")
    (whole,), width = trial.predict([" ".join(words)]), trial.model.head.get_parameter("weight").shape[0]
    for kept in range(1, len(words)):
        if size := int(wanted[0, :kept].sum()) * width:
            (changed,) = trial.predict([" ".join(words[:kept] + other)])
            if (gap := _gap([whole[:size]], [changed[:size]])) > _ROUNDING:
                raise Failed(f"Changing a text after token {kept} moved earlier logits by {gap:.2g}.")
    return "no prediction depends on a later token"


@_check(
    "task identity",
    'If `forward` uses `task_id` outside training, declare `Traits(task_id="optional")`. When `task_id` is '
    "None, use nothing that an earlier call left behind.",
)
def _task_agnostic_predictions_ignore_the_task(subject: Subject) -> str:
    trial = subject.first
    if (use := trial.predictor.traits.task_id) == "required":
        raise Skipped("it requires the task's identity, and so has no task-agnostic scores")
    agnostic = trial.predict(MIXED_BATCH)
    for task in range(len(TASKS)):
        told = trial.predict(MIXED_BATCH, task)
        if use == "ignored" and (gap := _gap(agnostic, told)) > _ROUNDING:
            raise Failed(
                f"It declares that it ignores the task, but task_id={task} moves logits by {gap:.2g}."
            )
        if (gap := _gap(agnostic, trial.predict(MIXED_BATCH))) > _ROUNDING:
            raise Failed(f"After a call with task_id={task}, task-agnostic logits moved by {gap:.2g}.")
    return "task-agnostic predictions do not depend on it"


@_check(
    "frozen weights",
    "Put every weight that changes in a `Phase`. If a hook fits one itself, call `requires_grad_()` on it, "
    "so that it counts as trained.",
)
def _frozen_weights_stay_bit_identical(subject: Subject) -> str:
    if not (frozen := subject.first.stayed_frozen):
        raise Skipped("it freezes none")
    if changed := [key for key, same in frozen.items() if not same]:
        task, name = changed[0]
        raise Failed(f"{name} is in no phase of {TASKS[task]}, but changed during it.")
    return "they stay bit-identical"


@_check("growth", "Declare `Traits(grows=True)`.")
def _growth_is_declared(subject: Subject) -> str:
    trial = subject.first
    if any(part.traits.grows for part in trial.parts.values()):
        raise Skipped("it declares that it grows")
    if (added := trial.sizes[-1] - trial.sizes[0]) > 0:
        raise Failed(f"It added {added:,} parameters after the first task, which it does not declare.")
    return "it adds no weights after the first task"


@_check(
    "stored examples",
    "Declare `Traits(stores_examples=True)`, or let go of the task's data in `end_task`.",
)
def _no_example_is_kept_unless_declared(subject: Subject) -> str:
    trial = subject.first
    undeclared = [
        name for name, p in trial.parts.items() if not (p.traits.stores_examples or p.traits.rereads_tasks)
    ]
    if not undeclared:
        raise Skipped("it declares that it keeps or rereads them")
    for name in undeclared:
        if held := _task_rows_held(trial.parts[name]):
            raise Failed(f"'{name}' holds {held} training rows at the end, which it does not declare.")
    if len(undeclared) == len(trial.parts):
        if held := _task_rows_held(trial.model):
            raise Failed(f"It left {held} training rows on the model, which it does not declare.")
        if revisited := _most_revisited(trial):
            raise Failed(f"It trained on {revisited} rows of earlier tasks, which it does not declare.")
    return f"{', '.join(undeclared)} keeps none"


@_check("capacity", "Drop rows when a task is added, so that `capacity` bounds those of all tasks together.")
def _a_buffer_keeps_to_its_capacity(subject: Subject) -> str:
    parts = subject.first.parts
    storing = [name for name, part in parts.items() if part.traits.stores_examples]
    if not (bounded := [name for name in storing if "capacity" in parts[name].Settings.model_fields]):
        raise Skipped("it has no setting named `capacity`" if storing else "it declares no buffer")
    trial = subject.trial({f"{name}.capacity": _CAPACITY for name in bounded}, stop="before last scoring")
    for name in bounded:
        if (held := len(training_rows_held(trial.parts[name]))) > _CAPACITY:
            raise Failed(f"With {name}.capacity={_CAPACITY}, it holds {held} rows at the end.")
    unbounded = bounded != storing or any(part.traits.rereads_tasks for part in parts.values())
    if not unbounded and (revisited := _most_revisited(trial)) > _CAPACITY * len(bounded):
        raise Failed(f"With a capacity of {_CAPACITY}, one task trained on {revisited} rows of earlier ones.")
    return f"with capacity={_CAPACITY}, it keeps no more"


@_check(
    "learning",
    "See that `phases` includes the weights that `forward` uses, that nothing detaches them, and that no "
    "penalty outweighs the loss. The tiny model may need other settings: try --set lr=... or epochs=....",
)
def _it_learns(subject: Subject) -> str:
    learned, seen = subject.toy.kind.toy.learning(subject.first.result)
    if not learned:
        raise Failed(f"On average, {seen}.")
    return seen


@_check(
    "effect",
    "Check the spelling of the hooks, that a stored copy of a weight is a `clone()`, and that a penalty is "
    "not detached. If the method is only too weak for the tiny model, strengthen it with --set.",
)
def _it_differs_from_plain_training(subject: Subject) -> str:
    if {part.name for part in subject.found} <= _PLAIN:
        raise Skipped("it is plain training")
    # With all rows in one batch their order cannot matter. Further epochs make up the number of steps.
    shared = subject.first.result.settings
    steps = shared["epochs"] * math.ceil(TRAIN_ROWS / shared["batch_size"])
    runs = [(steps, _ROUNDING)]
    if steps < _STEPS_TO_CONFLICT:
        runs.append((_STEPS_TO_CONFLICT, 100 * _ROUNDING))  # Rounding grows with the steps.
    for epochs, rounding in runs:
        changes = {"dropout": False, "batch_size": TRAIN_ROWS, "epochs": epochs}
        own = subject.trial(changes, stop="before last scoring")
        plain = Trial([find(Plain)], subject.toy, shared | changes, stop="before last scoring")
        # A prediction holds logits and then any routing weights. Only the logits are compared.
        logits = [row[: len(other)] for row, other in zip(own.predictions, plain.predictions, strict=True)]
        if (gap := _gap(logits, plain.predictions)) > rounding:
            return f"its logits differ from plain training's by up to {gap:,.3f}"
    raise Failed("With dropout and shuffling off, it predicts what plain training predicts.")


@_check(
    "penalty",
    "Compute it from the live weights or from `output`, without `detach()`, `item()` or `no_grad`, and "
    "compare them with a `clone()`, not with themselves.",
)
def _a_penalty_has_a_gradient(subject: Subject) -> str:
    if not (names := [part.name for part in subject.found if overrides(part.cls, "penalty")]):
        raise Skipped("it has no `penalty` hook")
    for name in names:
        if name not in subject.first.penalties_with_gradient:
            raise Failed(f"The penalty of '{name}' never had a gradient, so it changes nothing.")
    return "it has a gradient"


@_check(
    "seed",
    "Draw from `ctx.rng(purpose)` or torch's global generator, and keep state on `self`, not on the class "
    "or the module.",
)
def _the_same_seed_gives_the_same_result(subject: Subject) -> str:
    if difference := _repeat_difference(subject):
        raise Failed(f"In a second run with the same seed, {difference}.")
    return "the same seed gives the same result"


@_check(
    "resume",
    "A plain attribute is lost. Make parameters in `__init__` or `grow`, keep tensors with "
    "`register_buffer`, and anything else with `get_extra_state` and `set_extra_state`.",
)
def _a_resumed_run_equals_an_unbroken_one(subject: Subject) -> str:
    if subject.first.has_foreign_loop:
        raise Skipped("another library's loop is never resumed")
    if changed := subject.first.changed_on_class:
        raise Failed(f"{changed[0]} changes in a run, but belongs to the class, which no checkpoint holds.")
    if difference := _run_difference(subject.first, subject.resumed):
        _skip_unless_repeatable(subject)
        raise Failed(f"In a run that was interrupted between tasks and inside one, {difference}.")
    return "a resumed run equals an unbroken one"


def _repeat_difference(subject: Subject) -> str:
    with suppress(Crash):  # If the resumed run equals the first, the seed holds and a run is saved.
        if not subject.first.has_foreign_loop and not _run_difference(subject.first, subject.resumed):
            return ""
    return _run_difference(subject.first, subject.second)


def _skip_unless_repeatable(subject: Subject) -> None:
    if _repeat_difference(subject):
        raise Skipped("runs cannot be compared until the same seed gives the same result")


def _training_difference(one: Trial, other: Trial) -> str:
    """A resumed run has seen only its last task, so the states are compared from the end."""
    for mine, theirs in zip(one.after_training[::-1], other.after_training[::-1], strict=False):
        if name := _first_difference(mine, theirs):
            return f"{name} is different"
    return "the predictions are different" if _gap(one.predictions, other.predictions) > 0 else ""


def _run_difference(one: Trial, other: Trial) -> str:
    mine, theirs = (
        {
            "the training loss": r.training_loss,
            "a score": r.scores,
            "a curve": r.curves,
            **r.cost.model_dump(include=_REPEATABLE_COSTS),
        }
        for r in (one.result, other.result)
    )
    name = _first_difference(mine, theirs)
    return f"{name} is different" if name else _training_difference(one, other)


def _first_difference(one: Mapping[str, object], other: Mapping[str, object]) -> str:
    return next((name for name in {**one, **other} if one.get(name) != other.get(name)), "")


def _gap(one: Sequence[Tensor], other: Sequence[Tensor]) -> float:
    """The largest difference. Two masked logits, both minus infinity, are equal."""
    if [row.shape for row in one] != [row.shape for row in other]:
        return math.inf
    mine, theirs = torch.cat(list(one)), torch.cat(list(other))
    return (mine - theirs).abs().masked_fill(mine == theirs, 0).nan_to_num(math.inf, math.inf).max().item()


def _task_rows_held(holder: object) -> int:
    return sum(row.task != GENERAL for row in training_rows_held(holder))


def _most_revisited(trial: Trial) -> int:
    """The most training rows of earlier tasks that went into the model during one task."""
    by_task = trial.rows_read.items()
    return max((sum(r.split == "train" and r.task < task for r in rows) for task, rows in by_task), default=0)
