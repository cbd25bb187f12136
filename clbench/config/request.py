"""What a user asks to be run, before any of it is checked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CHECKPOINT_MINUTES = 30.0


@dataclass(frozen=True)
class Request:
    strategies: Sequence[Any]
    """Each a name, `file.py:Class`, or a class."""
    stream: str
    model: str | None = None
    preset: str = "quick"
    seed: int = 42
    tasks: Sequence[str] | None = None
    data_dirs: Sequence[str | Path] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    probes: Sequence[str] = ()


@dataclass(frozen=True)
class RunOptions:
    """Where and how a run is carried out. None of it changes a number."""

    out: Path
    keep_checkpoint: bool = False
    checkpoint_minutes: float = CHECKPOINT_MINUTES
    continue_from: str | Path | None = None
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
    stream: str | Path,
    model: str | Path | None = None,
    tasks: str | Sequence[str] | None = None,
    probes: str | Sequence[str] = (),
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
    preset: str = "quick",
    seed: int = 42,
) -> Request:
    """From the public functions' arguments, which take one value or a comma-separated list for a list."""
    strategies = split_names(strategy) if isinstance(strategy, str) else strategy
    return Request(
        strategies=strategies if isinstance(strategies, Sequence) else [strategies],
        stream=str(stream),
        model=str(model) if model else None,
        preset=preset,
        seed=int(seed),
        tasks=None if tasks is None else listed(tasks),
        probes=listed(probes),
        data_dirs=[data_dir] if isinstance(data_dir, str | Path) else data_dir,
        settings=settings or {},
    )


def listed(names: str | Sequence[str]) -> Sequence[str]:
    return [name for name in names.split(",") if name.strip()] if isinstance(names, str) else names
