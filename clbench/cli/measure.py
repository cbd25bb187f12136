"""`clbench measure`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from clbench.cli.run import DataDirs, assignment
from clbench.config.allocator import reuse_freed_memory

if TYPE_CHECKING:
    from clbench.results.measured import MeasuredResult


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
        str | None, Option(metavar="N%", help="How far any general text's perplexity may rise.")
    ] = None,
    data_dir: DataDirs = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Gets one folder per measurement.")] = Path(
        "measurements"
    ),
    as_json: Annotated[bool, Option("--json", help="Print result.json and nothing else.")] = False,
    show_text: Annotated[bool, Option("--show-text", help="Print your texts that got worst.")] = False,
) -> None:
    """Show what models from any trainer have forgotten and learned, against their base model.

    The exit status is 1 if a checkpoint exceeds the budget. A chat model that has clearly lost answers does.
    """
    settings = dict(map(assignment, assignments or []))
    reuse_freed_memory()
    with redirect_stdout(sys.stderr):  # A library's prints must not get into the JSON.
        from clbench.runs.measure import api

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
            show_text=show_text and as_json,  # Without --json, they go among the other tables.
        )
    if as_json:
        from clbench.results.store import to_json

        sys.stdout.write(to_json(result))
    else:
        _show(result, show_text)
    raise Exit(1 if result.over_budget else 0)


def _show(result: "MeasuredResult", show_text: bool) -> None:
    from clbench.reporting.measurement import measurement_sentences, measurement_tables, own_worst_table
    from clbench.reporting.terminal import show
    from clbench.results.worst import WORST_FILE

    tables, lines = measurement_tables(result), measurement_sentences(result)
    if worst := own_worst_table(result):
        if show_text:
            tables.append(worst)
        else:
            lines.append(f"Your texts that got worst are in {WORST_FILE}. --show-text prints them.")
    show(tables, [*lines, f"Result: {result.path}"], "The result has all the `changes`.")
