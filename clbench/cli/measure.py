"""`clbench measure`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from clbench.cli.run import assignment
from clbench.workflows.run.allocator import reuse_freed_memory

if TYPE_CHECKING:
    from clbench.results.measured import MeasuredResult

_MOST_TEXTS = 3


def measure(
    base: Annotated[str, Argument(metavar="BASE", help="The model before training: a folder or a hub id.")],
    checkpoints: Annotated[
        list[str],
        Argument(
            metavar="CHECKPOINT...",
            help="Models, PEFT adapters, hub ids (OWNER/NAME@REVISION), or a Trainer's output folder.",
        ),
    ],
    stream: Annotated[
        str | None,
        Option(metavar="NAME|FILE|DIR", help="Your texts or conversations, to see what was learned."),
    ] = None,
    tasks: Annotated[str | None, Option(metavar="A,B,C", help="Pick among the stream's tasks.")] = None,
    probes: Annotated[str | None, Option(metavar="A,B|paper", help="lm-eval tasks to score too.")] = None,
    budget: Annotated[
        str | None, Option(metavar="N%", help="How far general perplexity may rise in any checkpoint.")
    ] = None,
    data_dir: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Read hub data sets and pinned files from here; may be repeated."),
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Gets one folder per measurement.")] = Path(
        "measurements"
    ),
    as_json: Annotated[bool, Option("--json", help="Print result.json and nothing else.")] = False,
) -> None:
    """Show what models from any trainer have forgotten and learned, against their base model.

    The exit status is 1 if a checkpoint exceeds the budget.
    """
    settings = dict(map(assignment, assignments or []))
    reuse_freed_memory()
    with redirect_stdout(sys.stderr):  # A library's prints must not get into the JSON.
        from clbench.workflows.measure import api

        result = api.measure(
            base,
            checkpoints,
            stream=stream,
            tasks=tasks,
            probes=probes or (),
            data_dir=data_dir or (),
            settings=settings,
            budget=budget,
            out=out,
        )
    if as_json:
        from clbench.results.store import to_json

        sys.stdout.write(to_json(result))
    else:
        _show(result)
    raise Exit(1 if result.over_budget else 0)


def _show(result: "MeasuredResult") -> None:
    from more_itertools import map_reduce

    from clbench.console.terminal import show
    from clbench.results.worst import WORST_FILE, read_worst, worst_table

    assert result.path is not None
    tables, last = result.tables(), result.stages[-1].name
    own = (
        text
        for text in read_worst(result.path.parent)
        if text.stage == last and result.data_origins[text.name] != "embedded"
    )
    if worst := [
        text for texts in map_reduce(own, lambda text: text.name).values() for text in texts[:_MOST_TEXTS]
    ]:
        tables.append(worst_table(f"Your texts that got worst under {last} (more in {WORST_FILE})", worst))
    show(tables, [*result.sentences(), f"Result: {result.path}"], "The result has all the `changes`.")
