"""`clbench.avalanche_benchmark`: a stream for a run in Avalanche's own loop."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from clbench.config.request import make_request
from clbench.kinds.classification.kind import Classification
from clbench.runs.avalanche.base import CLASSIFICATION, require_avalanche
from clbench.runs.plan.planner import make_plan
from clbench.strategy.base import Strategy


class Avalanche(Strategy):
    """Stands in for the user's own Avalanche strategy while a stream is planned."""

    traits = CLASSIFICATION


def avalanche_benchmark(
    stream: str | Path,
    *,
    model: str | Path | None = None,
    preset: str = "quick",
    tasks: str | Sequence[str] | None = None,
    data_dir: str | Path | Sequence[str | Path] = (),
    settings: Mapping[str, Any] | None = None,
) -> Any:
    """A classification stream as an Avalanche benchmark, with the rows that `run` would use.

    An item is (x, y, 0), where x is [3, max_length]: the token ids under `model`'s tokenizer, the attention
    mask and the token types. The benchmark's `class_names` and `n_classes` describe y.

    The arguments are those of `clbench.run`.
    """
    require_avalanche()
    from clbench.runs.avalanche.datasets import benchmark_of

    plan = make_plan(make_request(Avalanche, stream, model, tasks, (), data_dir, settings, preset))
    for note in plan.notes:
        warnings.warn(note, stacklevel=2)
    kind = plan.kind
    streams = {"train": [task.train for task in kind.tasks], "test": [task.eval for task in kind.tasks]}
    benchmark = benchmark_of(streams, kind)
    benchmark.class_names = list(cast(Classification, kind).class_names)
    if any(not example.classes for task in kind.tasks for example in task.eval):
        benchmark.class_names.append("(never trained)")
    benchmark.n_classes = len(benchmark.class_names)
    return benchmark
