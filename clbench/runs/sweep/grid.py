"""Expands a sweep into its runs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product

from clbench.config.errors import UserError
from clbench.config.request import Request, split_names
from clbench.runs.sweep.spec import Grid, Sweep

MAX_RUNS = 1000
"""The largest job array that Slurm takes by default."""

PartNames = Callable[[str], Sequence[str]]


def label(run: Request) -> str:
    """How messages name a run of a sweep."""
    tasks = f" ({','.join(run.tasks)})" if run.tasks else ""
    return ", ".join([f"{run.strategy} on {run.stream}{tasks}", f"seed {run.seed}", *run.assignments()])


def expand(sweep: Sweep, part_names: PartNames) -> list[Request]:
    """`part_names` gives the prefixes of a strategy's own settings, such as `ewc` for `ewc+replay`."""
    grids = sweep.whole_grids()
    _refuse_unused_settings(sweep, grids, part_names)
    for as_written, grid in zip(sweep.grids, grids, strict=True):
        _refuse_unused_settings(as_written, [grid], part_names)
    runs = list(islice((run for grid in grids for run in _runs(grid, part_names)), MAX_RUNS + 1))
    if len(runs) > MAX_RUNS:
        raise UserError(f"The sweep is over the limit of {MAX_RUNS:,} runs. Split it into several.")
    return runs


def _runs(grid: Sweep, part_names: PartNames) -> Iterator[Request]:
    fixed = {"eval_split": "validation"} if grid.tune else {}
    orders: Sequence[list[str] | None] = grid.orders or [None]
    # Seeds change slowest, so that a sweep cut short has a whole comparison at its first seed.
    for seed, stream, order, strategy in product(grid.seeds, grid.streams, orders, grid.strategies):
        names = split_names(strategy)
        axes = {key: values for key, values in grid.settings.items() if _applies(key, part_names(strategy))}
        for values in product(*axes.values()):
            settings = dict(zip(axes, values, strict=True)) | fixed
            yield Request(
                names, stream, grid.model, grid.preset, seed, order, grid.data_dir, settings, grid.probes
            )


def _applies(key: str, parts: Sequence[str]) -> bool:
    return "." not in key or key.partition(".")[0] in parts


def _refuse_unused_settings(section: Grid, grids: list[Sweep], part_names: PartNames) -> None:
    parts = sorted({part for grid in grids for strategy in grid.strategies for part in part_names(strategy)})
    for key in section.settings:
        if not _applies(key, parts):
            raise UserError(f"The setting '{key}' belongs to none of its strategies ({', '.join(parts)}).")
