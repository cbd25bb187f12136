"""Finds where a result contradicts itself: its metrics, its scores and the facts that it states twice."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from clbench.config.errors import explain, first_line
from clbench.config.request import setting_text
from clbench.config.score_after import whole_stages
from clbench.config.settings import RunSettings
from clbench.results.baseline import changes
from clbench.results.measured import MeasuredResult
from clbench.results.questions import question_faults
from clbench.results.schema import Result
from clbench.results.store import stored_request

_DERIVED = {"metrics", "matrices"}


def contradictions(result: Result) -> list[str]:
    """A line for each contradiction in `result`."""
    found: list[str] = []
    checks = (_in_scores, _in_metrics, _in_probes, _in_settings, _in_tuning, _in_command, _in_record)
    for check in (*checks, _in_changes):
        try:
            found.extend(check(result))
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:  # From a file edited by hand.
            subject = check.__name__.removeprefix("_in_")
            cause = f"{type(error).__name__}: {first_line(error)}"
            found.append(f"its {subject} cannot be worked through ({cause})")
    return found


def _in_metrics(result: Result) -> Iterator[str]:
    recomputed = result.recomputed().model_dump(include=_DERIVED)
    for key, stored in result.model_dump(include=_DERIVED).items():
        yield from differences(key, stored, recomputed[key], "its scores give")


def _in_changes(result: Result) -> Iterator[str]:
    if isinstance(result, MeasuredResult):
        stored, right = ([c.model_dump(mode="json") for c in of] for of in (result.changes, changes(result)))
        yield from differences("changes", stored, right, "its scores give")


def differences(where: str, stored: Any, right: Any, source: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(right, dict):
        for key in stored | right:
            yield from differences(f"{where}.{key}", stored.get(key), right.get(key), source)
    elif isinstance(stored, list) and isinstance(right, list) and len(stored) == len(right):
        for index, pair in enumerate(zip(stored, right, strict=True)):
            yield from differences(f"{where}[{index}]", *pair, source)
    elif stored != right and not _close(stored, right):
        yield f"{where} is {_shown(stored)}, but {source} {_shown(right)}"


def _close(one: Any, other: Any) -> bool:
    """Another system's `exp` and `log` may differ in their last digits."""
    floats = isinstance(one, float) and isinstance(other, float)
    return floats and math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)


def _shown(value: Any) -> str:
    return "null or missing" if value is None else f"{value!r:.80}"


def _in_scores(result: Result) -> Iterator[str]:
    yield from result.score_faults()
    if result.description.scores_general_text:
        yield from question_faults(result.questions, result.scores)


def _in_probes(result: Result) -> Iterator[str]:
    stages = [stage.name for stage in result.stages]
    if stray := result.probes.keys() - stages:
        yield f"probes has the stage '{min(stray)}', which the run does not have"
    if bool(result.probe_fingerprints) != all(result.probes.get(stages[index]) for index in (0, -1)):
        yield "probes and probe_fingerprints do not both cover the base model and the last task"
    for stage, scores in result.probes.items():
        for name, score in scores.items():
            for key, metric in score.metrics.items():
                if metric.per_row and not metric.follows_from(metric.per_row):
                    stated = f"{metric.value:.3f} ± {metric.stderr or 0:.3f}"
                    yield f"probes.{stage}.{name}.{key} is {stated}, but its rows give another figure"
            counts = {len(metric.per_row) for metric in score.metrics.values() if metric.per_row is not None}
            if counts - {score.rows} or result.probes[stages[0]].get(name, score).rows != score.rows:
                yield f"probes.{stage}.{name}.rows is {score.rows}, but it or the base model has other rows"


def _in_settings(result: Result) -> Iterator[str]:
    known = {key: value for key, value in result.settings.items() if key in RunSettings.model_fields}
    try:
        settings = RunSettings.model_validate(known)
    except ValidationError as error:
        yield explain(error, "settings.")
        return
    for parts, source in ((result.strategy_settings, "its settings are of"), (result.code, "its code is of")):
        yield from differences("strategy", result.strategy, "+".join(parts), source)
    chosen = whole_stages(settings.score_after, len(result.tasks))
    yield from differences("whole_stages", result.whole_stages, chosen, "settings.score_after gives")
    stated = result.flat_settings()
    if unknown := set(result.neutral_settings) - stated.keys():
        yield f"neutral_settings has '{min(unknown)}', which is no setting of this run"
    for key, value in result.overrides.items():
        if (value, stated.get(key, "")) != ("all", None):
            yield from differences(f"overrides.{key}", value, stated.get(key), "the setting is")
    for name, size in result.data.items():
        for split, cap in (("train", settings.train_size), ("eval", settings.eval_size)):
            examples, tokens = getattr(size, f"{split}_examples"), getattr(size, f"{split}_tokens")
            if cap is not None and examples > cap:
                yield f"data.{name}.{split}_examples is {examples}, but settings.{split}_size is {cap}"
            longest = settings.max_length if result.max_length_bounds_examples else tokens
            if not 0 <= examples <= tokens <= examples * longest:
                yield f"data.{name}.{split}_tokens is {tokens}, which {examples} examples cannot have"


def _in_tuning(result: Result) -> Iterator[str]:
    if result.submission:
        if result.whole_stages:
            yield "it is a row of a ranked board, but was not scored in full"
        best, stated = result.submission.best(result.views()[0].score.sign).settings, result.flat_settings()
        yield from differences("settings", {key: stated[key] for key in best}, best, "its best trial has")


def _in_command(result: Result) -> Iterator[str]:
    request, source = stored_request(result), "its command has"
    for key in ("seed", "preset") if result.is_run else ():
        yield from differences(key, str(getattr(result, key)), str(getattr(request, key)), source)
    if request.model and not _is_expansion(result.model.name, request.model):
        yield from differences("model.name", result.model.name, request.model, source)
    # A strategy from a file, or a class that was passed in, goes by a name that the command does not spell.
    if re.fullmatch(r"[a-z0-9_+]+", request.strategy):
        yield from differences("strategy", result.strategy, request.strategy, source)
    overrides = {key.lower(): setting_text(value) for key, value in result.overrides.items()}
    yield from differences("overrides", overrides, request.settings, source)


def _is_expansion(name: str, typed: str) -> bool:
    """Whether `typed` starts with a `~` that gives `name` on some machine, which need not be this one."""
    return typed.startswith("~") and name.endswith(re.sub(r"^~[^/\\]*", "", typed))


def _in_record(result: Result) -> Iterator[str]:
    scored = list(result.scores[-1])
    lists: dict[str, tuple[Iterable[str], list[str]]] = {
        "training_loss": (result.training_loss, result.tasks),
        "data": (result.data, scored),
        "data_origins": (result.data_origins, [*scored, *result.probe_fingerprints]),
    }
    for key, (names, right) in lists.items():
        if set(names) != set(right):
            yield f"{key} is of {_shown(list(names))}, not of {_shown(right)}"
    if not 0 <= result.resumed_from_task <= len(result.tasks):
        yield f"resumed_from_task is {result.resumed_from_task}, but there are {len(result.tasks)} tasks"
    # `stored_bytes` may be negative, for a strategy that prunes the model.
    for key, value in result.cost.model_dump(exclude={"stored_bytes"}).items():
        if value < 0:
            yield f"cost.{key} is negative"
    steps = sum(map(len, result.training_loss.values()))
    if result.cost.tokens_supervised < steps:
        yield f"cost.tokens_supervised is {result.cost.tokens_supervised}, too few for {steps} steps"
    digests = {"data_fingerprint": result.data_fingerprint, "model.fingerprint": result.model.fingerprint}
    for key, digest in digests.items():
        if not re.fullmatch("[0-9a-f]{64}", digest):
            yield f"{key} is no SHA-256 hash"
    try:
        datetime.fromisoformat(result.finished_at)
    except ValueError:
        yield "finished_at is no date"
