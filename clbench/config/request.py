"""What a user asks to be run, measured or advised on, and the command that asks for it."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clbench.config.errors import UserError

CHECKPOINT_MINUTES = 30.0


@dataclass(frozen=True)
class Request:
    """Nothing in it has been checked yet. A result stores it as its `command`."""

    strategies: Sequence[Any]
    """Each a name, `file.py:Class`, or a class. Empty for `measure` and `advise`."""
    stream: str
    """Empty for a measurement of general text alone."""
    model: str | None = None
    preset: str = "quick"
    seed: int = 42
    tasks: Sequence[str] | None = None
    data_dirs: Sequence[str | Path] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    probes: Sequence[str] = ()
    budget: float | None = None
    """For `measure` and `advise`: the share by which any general text's perplexity may rise."""
    continue_from: str | Path | None = None
    earlier_streams: Sequence[str] = ()
    """For a run: the streams whose tasks come before those of `stream`."""
    inherited: Mapping[str, Any] = field(default_factory=dict)
    """The settings of the run that is continued or repeated. They hold wherever `settings` says nothing."""
    inherited_general: Sequence[str] = ()
    """The general texts of that run, which may be fewer than a new run would score."""

    @property
    def streams(self) -> tuple[str, ...]:
        return (*self.earlier_streams, self.stream)

    @property
    def strategy(self) -> str:
        """As `--strategy` takes it. A class must have been replaced by its name."""
        return "+".join(self.strategies)

    def assignments(self) -> list[str]:
        """The settings as `--set` takes them."""
        return [f"{key}={setting_text(value)}" for key, value in self.settings.items()]

    def command(self, name: str = "run", arguments: Sequence[str] = (), options: Sequence[str] = ()) -> str:
        """The command `clbench NAME`, with `arguments` before this request's flags and `options` after."""
        is_run = name == "run"
        flags = [
            ("--strategy", self.strategy),
            *(("--stream", stream) for stream in self.streams),
            ("--preset", self.preset if is_run else None),
            ("--seed", self.seed if is_run else None),
            ("--model", self.model),
            ("--tasks", ",".join(self.tasks or ())),
            ("--probes", ",".join(self.probes)),
            ("--budget", None if is_run or self.budget is None else f"{100 * self.budget:g}%"),
            *(("--data-dir", folder) for folder in self.data_dirs),
            *(("--set", assignment) for assignment in self.assignments()),
            ("--continue-from", self.continue_from),
        ]
        words = [word for flag, value in flags if value not in (None, "") for word in (flag, str(value))]
        return shlex.join(["clbench", name, *arguments, *words, *options])


@dataclass(frozen=True)
class RunOptions:
    """Where and how a run is carried out. None of it changes a number."""

    out: Path
    keep_checkpoint: bool | None = False
    """None keeps the weights of a run on the user's own data, but repeats no finished run to get them."""
    checkpoint_minutes: float = CHECKPOINT_MINUTES
    overwrite: bool = False
    quiet: bool = False
    wait: bool = False
    """Whether to wait for another process that has the same run under way, rather than refuse."""
    log_to: Sequence[str] = ()


def split_names(combination: str) -> list[str]:
    """The parts of `a+b`. The pluses of DER++ are part of its name."""
    return re.split(r"(?<!\+)\+(?!\+)|(?<=\+\+)\+", combination)


def make_request(
    strategy: Any,
    stream: str | Path | Sequence[str | Path],
    model: str | Path | None = None,
    tasks: str | Sequence[str] | None = None,
    probes: str | Sequence[str] = (),
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    preset: str = "quick",
    seed: int = 42,
) -> Request:
    """From the arguments that `clbench.run` describes. A list may be one value, or separated by commas."""
    strategies = split_names(strategy) if isinstance(strategy, str) else strategy
    *earlier_streams, last_stream = map(str, [stream] if isinstance(stream, str | Path) else stream or [""])
    return Request(
        strategies=strategies if isinstance(strategies, Sequence) else [strategies],
        stream=last_stream,
        earlier_streams=tuple(earlier_streams),
        model=str(model) if model else None,
        preset=preset,
        seed=int(seed),
        tasks=None if tasks is None else listed(tasks),
        probes=listed(probes),
        data_dirs=[data_dir] if isinstance(data_dir, str | Path) else data_dir,
        settings={key.strip().lower(): value for key, value in (settings or {}).items()},
    )


def parse_budget(budget: str | float) -> float:
    """`"3%"` or the number 0.03, as a share. Text needs its sign, because 0.5 could mean 0.5% or 50%."""
    with suppress(ValueError, TypeError):
        if isinstance(budget, str):
            if budget.strip().endswith("%") and 0 <= (share := float(budget.strip()[:-1]) / 100) < math.inf:
                return share
        elif 0 <= budget < 1:
            return float(budget)
    raise UserError(f"The budget is how far general perplexity may rise, such as 3%, not '{budget}'.")


def setting_text(value: Any) -> str:
    """A setting's value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "all" if value is None else str(value)


def listed(names: str | Sequence[str]) -> Sequence[str]:
    return [name for name in names.split(",") if name.strip()] if isinstance(names, str) else names
