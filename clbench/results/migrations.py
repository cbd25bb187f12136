"""Brings a stored result up to the current schema, in memory. The file stays as it is."""

from collections.abc import Callable
from typing import Any

from clbench.config.identity import SCHEMA_1_SETTINGS
from clbench.results.stages import Stage


def _from_schema_1(content: dict[str, Any]) -> dict[str, Any]:
    """Schema 1 has scores after each task, and also for the base model if there is one more of them.

    Each task's fingerprint and the source hash of a user's strategy were not recorded, and stay null.
    """
    tasks, scores = content["tasks"], content["scores"]
    stages = [Stage.after(tasks, done) for done in range(len(tasks) + 1)]
    return content | {
        "schema": 2,
        "stages": stages if len(scores) == len(stages) else stages[1:],
        "general": [name for name in content["data"] if name not in tasks],
        "code": {
            name: {"version": 1} if name in SCHEMA_1_SETTINGS else {} for name in content["strategy_settings"]
        },
        "neutral_settings": [],
    }


MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_schema_1}
"""By schema: the function that converts a result of that schema to the next."""
