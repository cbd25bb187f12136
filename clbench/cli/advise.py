"""`clbench advise`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from clbench.cli.run import DataDirs, assignment
from clbench.config.allocator import reuse_freed_memory


def advise(
    stream: Annotated[str, Option(metavar="NAME|FILE|DIR", help="The texts or conversations to learn.")],
    budget: Annotated[str, Option(metavar="N%", help="How far any general text's perplexity may rise.")],
    model: Annotated[str | None, Option(metavar="HUB_ID|DIR", help="By default, a quick run's.")] = None,
    minutes: Annotated[float, Option(metavar="N", help="How long this call may take.")] = 15,
    no_old_data: Annotated[
        bool, Option("--no-old-data", help="Replay neither old text nor earlier tasks.")
    ] = False,
    adapters_only: Annotated[bool, Option("--adapters-only", help="Train only LoRA adapters.")] = False,
    tasks: Annotated[str | None, Option(metavar="A,B,C", help="Pick and order the stream's tasks.")] = None,
    data_dir: DataDirs = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a setting; may be repeated.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Gets one folder per search.")] = Path("advice"),
    as_json: Annotated[bool, Option("--json", help="Print advice.json and nothing else.")] = False,
) -> None:
    """Find the way of training that learns most while forgetting no more than a budget.

    The same command, given again, searches on.
    """
    settings = dict(map(assignment, assignments or []))
    reuse_freed_memory()
    with redirect_stdout(sys.stderr):  # A library's prints must not get into the JSON.
        from clbench.tuning.advise import api

        advice = api.advise(
            stream,
            budget=budget,
            model=model,
            minutes=minutes,
            tasks=tasks,
            data_dir=data_dir or (),
            settings=settings,
            no_old_data=no_old_data,
            adapters_only=adapters_only,
            out=out,
        )
    if as_json:
        sys.stdout.write(advice.to_json())
        return
    from clbench.reporting.advice import advice_sentences, advice_tables
    from clbench.reporting.terminal import show

    command = [advice.recommended.command] if advice.recommended else []
    lines = [*advice_sentences(advice), *command, f"Advice: {advice.path}"]
    show(advice_tables(advice), lines, "The advice has all the `trials`.")
