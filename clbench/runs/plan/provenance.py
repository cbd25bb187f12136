"""What a result records about the run that was planned."""

from dataclasses import asdict, replace
from typing import Any, TypedDict

from clbench.config.identity import SHARED, Code, neutral_settings
from clbench.results.about import About
from clbench.results.questions import QuestionSet
from clbench.results.schema import TaskSize
from clbench.runs.plan.planner import Data, Plan

_TRAITS_NOT_RECORDED = ("kinds", "shardable", "stage", "uses_teacher", "penalty_on_weights")


class DataFields(TypedDict):
    """The fields of a result that describe its chosen rows."""

    tasks: list[str]
    general: list[str]
    data_fingerprint: str
    data: dict[str, TaskSize]
    data_origins: dict[str, str]
    probe_fingerprints: dict[str, str]
    questions: dict[str, QuestionSet]


class PlannedFields(DataFields):
    """The fields of a result that need neither the model's weights nor the machine that trains it."""

    kind: str
    strategy: str
    stream: str
    stream_version: str
    preset: str
    seed: int
    whole_stages: list[int] | None
    overrides: dict[str, Any]
    settings: dict[str, Any]
    strategy_settings: dict[str, dict[str, Any]]
    neutral_settings: list[str]
    code: dict[str, Code]
    about: dict[str, About]
    traits: dict[str, Any]
    command: str
    notes: list[str]


def data_fields(data: Data) -> DataFields:
    return {
        "tasks": [task.name for task in data.tasks],
        "general": [text.name for text in data.general],
        "data_fingerprint": data.fingerprint,
        "data": data.sizes,
        "data_origins": {rows.name: rows.origin for rows in (*data.tasks, *data.general)}
        | {probe.name: probe.origin for probe in data.probes},
        "probe_fingerprints": {probe.name: probe.fingerprint for probe in data.probes},
        "questions": data.kind.question_sets(),
    }


def describe(plan: Plan, precision: str) -> PlannedFields:
    """What the result of `plan` will record. `precision` is the one that `auto` was resolved to."""
    kind, request, parts = plan.kind, plan.request, plan.strategy.by_name
    traits = {
        key: value for key, value in asdict(plan.strategy.traits).items() if key not in _TRAITS_NOT_RECORDED
    }
    traits["uses_general_data"] &= kind.offers_general_text
    traits["plain_model"] = not plan.strategy.defines_prediction
    traits["stores_examples"] |= traits["rereads_tasks"]
    # All settings of a user's strategy count, because their defaults may change without a new version.
    versioned = {SHARED: kind.settings} | {
        name: parts[name].settings for name in parts if plan.code[name].version
    }
    stored = replace(request, strategies=[part.source for part in plan.found], settings=plan.overrides)
    # The folder of a run must be known before its trial, so it is named without the rate that will be chosen.
    resolved = {"precision": precision} | ({"lr": "auto"} if plan.fits_rate else {})
    return {
        "kind": kind.description.name,
        "strategy": plan.strategy_name,
        "stream": plan.stream.spec.name,
        "stream_version": plan.stream.spec.version,
        "preset": request.preset,
        "seed": request.seed,
        "whole_stages": kind.whole_stages,
        "overrides": plan.overrides,
        "settings": kind.settings.model_dump(mode="json") | resolved,
        "strategy_settings": {name: part.settings.model_dump(mode="json") for name, part in parts.items()},
        "neutral_settings": [key for owner in versioned.items() for key in neutral_settings(*owner)],
        "code": plan.code,
        "about": {part.name: part.about for part in plan.found if not part.is_built_in},
        "traits": traits,
        "command": stored.command(),
        **data_fields(plan.data),
        "notes": plan.notes,
    }
