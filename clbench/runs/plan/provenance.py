"""What a result records about the run that was planned."""

from dataclasses import asdict, replace
from typing import Any

from clbench.config.identity import SHARED, neutral_settings
from clbench.runs.plan.planner import Plan

_TRAITS_NOT_RECORDED = ("kinds", "shardable", "stage")


def describe(plan: Plan, precision: str) -> dict[str, Any]:
    """The fields of the result that need neither the model's weights nor the machine that trains it."""
    kind, request, data, parts = plan.kind, plan.request, plan.data, plan.strategy.by_name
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
    return {
        "kind": kind.description.name,
        "strategy": plan.strategy_name,
        "stream": plan.stream.spec.name,
        "stream_version": plan.stream.spec.version,
        "headline_view": plan.stream.spec.headline,
        "preset": request.preset,
        "seed": request.seed,
        "tasks": [task.name for task in data.tasks],
        "general": [text.name for text in data.general],
        "overrides": plan.overrides,
        "settings": kind.settings.model_dump(mode="json") | {"precision": precision},
        "strategy_settings": {name: part.settings.model_dump(mode="json") for name, part in parts.items()},
        "neutral_settings": [key for owner in versioned.items() for key in neutral_settings(*owner)],
        "code": plan.code,
        "traits": traits,
        "command": stored.command(),
        **data.described(),
        "notes": plan.notes,
    }
