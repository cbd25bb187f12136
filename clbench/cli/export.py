"""`clbench export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder of a run that kept its weights.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    strategy: Annotated[
        str | None, Option(metavar="FILE.py:CLASS", help="The run's strategy, if it is from a file.")
    ] = None,
    form: Annotated[
        Literal["fp32", "base-dtype", "adapter"],
        Option("--as", help="A whole model in fp32 or in its base model's type, or a PEFT adapter."),
    ] = "fp32",
    model: Annotated[str, Option(metavar="NAME", help="The run's base model, if it has moved.")] = "",
) -> None:
    """Write a run's trained model for use elsewhere."""
    from clbench.reporting.terminal import show
    from clbench.runs.export import exporter

    how_to_load = exporter.export(run, folder.expanduser(), strategy or (), form, model)
    show([], [f"Wrote {folder}. {how_to_load}"])
