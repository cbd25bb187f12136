"""`clbench sweep`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from clbench.cli.run import DataDirs, assignment
from clbench.config.errors import UserError

Many = list[str] | None


def sweep(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="A sweep file, in place of flags.")] = None,
    strategy: Annotated[Many, Option(metavar="A,B+C", help="With FILE, only these of its own.")] = None,
    stream: Annotated[Many, Option(metavar="A,B", help="Built-in streams, YAML files or folders.")] = None,
    seed: Annotated[Many, Option(metavar="1,2,3", help="By default, 42.")] = None,
    tasks: Annotated[Many, Option(metavar="A,B,C", help="One order of tasks; repeat it for more.")] = None,
    assignments: Annotated[
        Many, Option("--set", metavar="KEY=VALUE", help="Repeat a key to try several values.")
    ] = None,
    model: Annotated[str | None, Option(metavar="HUB_ID|DIR", help="By default, the preset's.")] = None,
    preset: Annotated[str | None, Option(metavar="quick|paper", help="By default, `quick`.")] = None,
    probes: Annotated[str | None, Option(metavar="A,B", help="Passed on to every run.")] = None,
    tune: Annotated[bool, Option("--tune", help="Score on validation data; name the best setting.")] = False,
    data_dir: DataDirs = None,
    out: Annotated[Path, Option(metavar="DIR", help="Gets one folder per run.")] = Path("runs"),
    jobs: Annotated[
        int | None,
        Option(min=1, max=1000, metavar="N", help="Runs at a time. By default, one per GPU, or one."),
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="For each run. By default, a share of the cores.")
    ] = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit the runs as a job array, and wait.")] = False,
    sbatch: Annotated[
        Many, Option(metavar="OPTION=VALUE", help="For Slurm, such as gres=gpu:1; may be repeated.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs and their tokens; train none.")] = False,
) -> None:
    """Run every combination of strategies, streams, seeds, task orders and settings.

    Finished runs are skipped, so a sweep that was stopped continues when the same command is given again.
    """
    from clbench.reporting.progress import Reporter
    from clbench.reporting.terminal import show
    from clbench.runs.run.many import run_many, share_out, warm_up
    from clbench.runs.sweep.slurm import check_slurm, run_on_slurm
    from clbench.runs.sweep.spec import check_files, sweep_from

    settings: dict[str, list[str]] = {}
    for key, value in map(assignment, assignments or []):
        settings.setdefault(key.strip().lower(), []).append(value)
    flags = {
        "strategies": None if file else ",".join(strategy or []),
        "streams": ",".join(stream or []),
        "seeds": ",".join(seed or []),
        "orders": [f"{order}," for order in tasks or []],  # Without the comma, lone tasks would be merged.
        "settings": settings,
        "model": model,
        "preset": preset,
        "probes": probes,
        "tune": tune,
    }
    spec = sweep_from(file, {key: value for key, value in flags.items() if value}, data_dir or [])
    only = [name.strip() for names in strategy or [] for name in names.split(",")] if file else []
    options = dict(option.removeprefix("--").partition("=")[::2] for option in sbatch or [])
    if options and not slurm:
        raise UserError("--sbatch only acts with --slurm.")
    if slurm and not dry_run:
        check_slurm(options)

    out = out.expanduser().absolute()
    home = file.expanduser().absolute().parent if file else Path.cwd()
    check_files(spec, home, only)
    if not (dry_run or slurm):
        warm_up()
    with redirect_stdout(sys.stderr):  # A strategy's own prints must not get among the tables.
        from clbench.runs.sweep import driver, planning, report

        planned = planning.plan_jobs(spec, home, out, only)
    if dry_run:
        show(*report.listing(planned))
        return
    launch: driver.Launcher = (
        partial(run_on_slurm, at_once=jobs, threads=threads, options=options)
        if slurm
        else partial(run_many, slots=share_out(jobs, threads, *planning.local_hardware()))
    )
    try:
        succeeded = driver.finish(planned, home, out, launch, spec.tune)
    except KeyboardInterrupt:
        stopped = "Stopped waiting; Slurm's jobs go on until you scancel them" if slurm else "Stopped"
        Reporter().say(f"\n{stopped}. The same command continues the sweep.")
        raise Exit(130) from None
    raise Exit(0 if succeeded else 1)
