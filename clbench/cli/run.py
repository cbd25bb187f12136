"""`clbench run`."""

import os
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from clbench.config.allocator import reuse_freed_memory
from clbench.config.errors import UserError

if TYPE_CHECKING:
    from clbench.results.schema import Result

DataDirs = Annotated[
    list[Path] | None,
    Option(metavar="DIR", help="Read hub data sets and pinned files from here; may be repeated."),
]


def run(
    strategy: Annotated[
        str | None, Option(metavar="NAME[+NAME]", help="From `clbench list`, or file.py:Class.")
    ] = None,
    stream: Annotated[
        list[str] | None,
        Option(metavar="NAME|FILE|DIR", help="A built-in stream, a YAML file or a folder; may be repeated."),
    ] = None,
    model: Annotated[str | None, Option(metavar="HUB_ID|DIR", help="By default, the preset's.")] = None,
    preset: Annotated[
        str | None, Option(metavar="quick|paper", help="`quick`, the default, takes minutes on a CPU.")
    ] = None,
    seed: Annotated[
        int | None, Option(help="Changes initialisation, order and dropout, never the rows. Default: 42.")
    ] = None,
    tasks: Annotated[str | None, Option(metavar="A,B,C", help="Pick and order the stream's tasks.")] = None,
    probes: Annotated[
        str | None, Option(metavar="A,B|paper", help="lm-eval tasks to score before and after training.")
    ] = None,
    data_dir: DataDirs = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Gets one folder per run.")] = Path("runs"),
    keep_checkpoint: Annotated[
        bool | None,
        Option(help="Keep the trained weights. By default they are kept, except on a built-in stream."),
    ] = None,
    checkpoint_minutes: Annotated[
        float, Option(min=0, metavar="N", help="How often a long task is checkpointed.")
    ] = 30,
    continue_from: Annotated[
        Path | None, Option(metavar="RUN", help="Add the tasks of --stream to this run, with its settings.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Train again if this run has finished.")] = False,
    log_to: Annotated[
        str | None, Option(metavar="NAME", help="Send curves to tensorboard, wandb or mlflow.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print result.json and nothing else.")] = False,
) -> None:
    """Train a strategy over a stream of tasks, and score it after each.

    An interrupted run continues from its last checkpoint when the same command is given again.
    """
    from clbench.config.request import make_request
    from clbench.reporting.progress import Reporter
    from clbench.runs.run import api
    from clbench.runs.run.shown import FINISHED_BEFORE, Shown

    settings = dict(map(assignment, assignments or []))
    request = make_request(strategy or (), stream or (), model, tasks, probes or (), data_dir or (), settings)
    shown = Shown(replace(request, continue_from=continue_from), (preset, seed, out, keep_checkpoint, log_to))
    if not overwrite and (earlier := shown.recall()):
        Reporter().say(FINISHED_BEFORE)
        _print(*earlier, as_json)
        return

    reuse_freed_memory()
    with redirect_stdout(sys.stderr):  # A strategy's own prints must not get into the JSON.
        result = api.run(
            strategy or (),
            stream or (),
            model=model,
            preset=preset,
            seed=seed,
            tasks=tasks,
            probes=probes or (),
            data_dir=data_dir or (),
            settings=settings,
            out=out,
            keep_checkpoint=keep_checkpoint,
            checkpoint_minutes=checkpoint_minutes,
            continue_from=continue_from,
            overwrite=overwrite,
            log_to=log_to or (),
        )

    from clbench.runs.run.folder import RunFolder

    if os.environ.get("RANK", "0") == "0":  # Of the processes of one run, the first prints.
        assert result.path is not None
        folder = RunFolder(result.path.parent)
        kept = folder.has_kept(len(result.tasks))
        with suppress(UserError):  # Only the planned path tells of a damaged checkpoint.
            folder.kept().read()
            shown.remember(result, kept)
        _print(result, kept, as_json)


def _print(result: "Result", kept: bool, as_json: bool) -> None:
    from clbench.reporting.run import cost_cells, run_tables
    from clbench.reporting.run_notes import data_use, next_steps, rate_choice, setbacks
    from clbench.reporting.table import Table
    from clbench.reporting.terminal import show
    from clbench.results.store import to_json

    if as_json:
        sys.stdout.write(to_json(result))
    else:
        cost = Table("Cost", ["", ""], [list(line) for line in cost_cells(result.cost).items()])
        whole = "The result has the full `matrices`; clbench.load_result(RUN).matrix() gives a data frame."
        assert result.path is not None
        lines = [*setbacks(result), *data_use(result.data, result.settings), *rate_choice(result)]
        if kept:
            lines.append(next_steps(result.path.parent))
        show([*run_tables(result), cost], [*lines, f"Result: {result.path}"], whole)


def assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UserError(f"--set takes KEY=VALUE, such as lr=1e-4, not '{text}'.")
    return key, value.strip()
