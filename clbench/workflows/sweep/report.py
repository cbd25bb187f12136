"""A sweep's tables: the runs to come, the scores over seeds and orders, and the best settings."""

import shlex
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from clbench.boards.intervals import formatted, over_seeds
from clbench.protocol.views import SECONDS, Measure
from clbench.results.outcome import score
from clbench.results.schema import Result
from clbench.results.table import Table, number
from clbench.workflows.sweep.job import Job

Figures = Mapping[Measure, float | None]


def figures(result: Result) -> Figures:
    """All that is kept of a result, of which a thousand might not fit in memory. The first is tuned for.

    With several views that is the mean of their scores: task-agnostic accuracy alone would not tell apart
    the settings of a method that predicts only the last task's classes.
    """
    outcomes, views = result.outcomes(), result.description.views
    found: dict[Measure, float | None] = {}
    for view in views:
        for measure in view.measures if view == views[0] else [view.score]:
            shown = measure if view == views[0] else replace(measure, title=f"{view.name} {measure.title}")
            found[shown] = outcomes[view.name].figures[measure.key] if view.name in outcomes else None
    if len(views) > 1:
        mean = fmean(score(outcome.samples, outcome.shares) for outcome in outcomes.values())
        found = {replace(views[0].score, title=f"mean {views[0].score.title} of its views"): mean} | found
    return found | {SECONDS: result.cost.train_seconds}


def listing(jobs: Sequence[Job], finished: Mapping[str, Figures]) -> tuple[list[Table], list[str]]:
    rows = [
        [
            job.strategy,
            job.run.stream,
            ",".join(job.run.tasks) or "all",
            str(job.run.seed),
            " ".join(job.run.assignments()),
            number(job.train_tokens, 0),
            number(job.scored_tokens, 0),
            "finished" if job.name in finished else "to do",
        ]
        for job in jobs
    ]
    header = ["strategy", "stream", "tasks", "seed", "settings", "train tokens", "scored tokens", "state"]
    tokens = [job.train_tokens for job in jobs if job.name not in finished]
    return [Table("Runs", header, rows)], [
        f"To do: {len(tokens)} of {len(jobs)} runs, with {sum(tokens):,} train tokens."
    ]


def summary(
    jobs: Sequence[Job], finished: Mapping[str, Figures], tune: bool
) -> tuple[list[Table], list[str]]:
    """A table for each stream and model, with a row for each strategy and its settings."""
    tables, verdicts = [], []
    for board in _grouped(jobs, lambda job: (job.run.stream, job.model, job.run.preset, *sorted(job.tasks))):
        run = board[0].run
        place = run.stream + (f" ({','.join(run.tasks)})" if run.tasks else "")
        title = ", ".join([place, board[0].model, f"preset {run.preset}", *_common(board)])
        columns = list(next((finished[job.name] for job in board if job.name in finished), []))
        table = Table(title, ["strategy", "settings", "runs", *(column.title for column in columns)], [])
        for of_strategy in _grouped(board, lambda job: job.strategy):
            variants = _grouped(of_strategy, lambda job: job.variant)
            best = None
            if tune:
                best, verdict = _best(variants, finished)
                verdicts.append(f"Best for {of_strategy[0].strategy} on {place}: {verdict}")
            for variant in variants:
                if variant is best:
                    table.highlighted.update((len(table.rows), cell) for cell in range(len(table.header)))
                scores = [finished[job.name] for job in variant if job.name in finished]
                table.rows.append(
                    [
                        variant[0].strategy,
                        " ".join(_own(variant[0], board)),
                        f"{len(scores)}/{len(variant)}",
                        *(_cell([run[column] for run in scores], column) for column in columns),
                    ]
                )
        tables.append(table)
    return tables, [
        "± is half the 95% interval of the mean over runs.",
        *["\n".join(verdicts)] * bool(verdicts),
    ]


def _best(variants: list[list[Job]], finished: Mapping[str, Figures]) -> tuple[list[Job] | None, str]:
    """Only settings that finished on every seed and order compete: a mean over fewer is not comparable."""
    jobs = [job for variant in variants for job in variant]
    complete = [v for v in variants if _trials(job for job in v if job.name in finished) == _trials(jobs)]
    if not complete:
        return None, "none, for no setting has finished on every seed and order."
    scores = [[finished[job.name] for job in variant] for variant in complete]
    criterion = next(iter(scores[0][0]))
    means = [fmean(run[criterion] or 0 for run in row) for row in scores]
    position = means.index((max if criterion.higher_is_better else min)(means))
    best = complete[position]
    flags = " ".join(f"--set {shlex.quote(word)}" for word in _own(best[0], jobs)) or "its defaults"
    verdict = f"{flags} ({criterion.title} {_cell([means[position]], criterion)})."
    if len(variants) == 1:
        verdict = "only one setting was tried."
    if len(complete) < len(variants):
        verdict += (
            f" Left out for lack of a seed or order: {len(variants) - len(complete)} of {len(variants)}."
        )
    if len({job.scored_tokens for job in jobs}) > 1:
        verdict += " Take care: these settings were not all scored on the same tokens."
    return best, verdict


def _trials(jobs: Iterable[Job]) -> set[Hashable]:
    return {(job.run.seed, *job.tasks) for job in jobs}


def _common(jobs: Sequence[Job]) -> list[str]:
    return [word for word in jobs[0].run.assignments() if all(word in job.run.assignments() for job in jobs)]


def _own(job: Job, among: Sequence[Job]) -> list[str]:
    common = _common(among)
    return [word for word in job.run.assignments() if word not in common]


def _cell(values: Sequence[float | None], column: Measure) -> str:
    known = [value for value in values if value is not None]
    return formatted(column, over_seeds(known) if known else None)


def _grouped(jobs: Iterable[Job], key: Callable[[Job], Hashable]) -> list[list[Job]]:
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return list(groups.values())
