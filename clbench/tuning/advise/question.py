"""What a user asks to be advised on, and how it and its answer are spelt as commands."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from clbench.config.errors import UserError
from clbench.config.request import Request

_NOT_TO_BE_SET = {
    "eval_split": "trials are scored on validation rows, and the recommendation on test rows",
    "eval_every": "trials are scored at their end",
    "shard": "the search runs in one process",
    **dict.fromkeys(("budget.rise", "anchor.budget"), "it follows from --budget"),
}


@dataclass(frozen=True)
class Question:
    request: Request
    """It names no strategy."""
    budget: float
    minutes: float
    no_old_data: bool
    adapters_only: bool

    def __post_init__(self) -> None:
        for key in sorted(self.request.settings.keys() & _NOT_TO_BE_SET.keys()):
            raise UserError(f"{key} cannot be set here: {_NOT_TO_BE_SET[key]}.")

    def command(self) -> str:
        words = ["--budget", f"{100 * self.budget:g}%", "--minutes", f"{self.minutes:g}"]
        words += ["--no-old-data"] * self.no_old_data + ["--adapters-only"] * self.adapters_only
        return shlex.join(["clbench", "advise", *self._data_flags(), *words, *_set(self.request.settings)])

    def run_command(self, strategy: str, settings: Mapping[str, Any]) -> str:
        words = ["--strategy", strategy, *self._data_flags(), *_set(settings), "--keep-checkpoint"]
        return shlex.join(["clbench", "run", *words])

    def _data_flags(self) -> list[str]:
        request = self.request
        words = ["--stream", request.stream]
        words += ["--model", request.model] if request.model else []
        words += ["--tasks", ",".join(request.tasks)] if request.tasks else []
        return words + [word for folder in request.data_dirs for word in ("--data-dir", str(folder))]


def _set(settings: Mapping[str, Any]) -> list[str]:
    def spelt(value: Any) -> object:
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return "all" if value is None else value

    return [word for key, value in settings.items() for word in ("--set", f"{key}={spelt(value)}")]
