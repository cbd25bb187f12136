"""A sweep's tables: the runs to come, the scores over seeds and orders, and the best settings."""

import shlex
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from more_itertools import map_reduce

from clbench.config.views import SECONDS, Measure
from clbench.reporting.table import Table, estimate_text, number
from clbench.reporting.tables import ORDER_SD, ORDER_SD_MEANING
from clbench.results.intervals import over_seeds, spread_over_orders
from clbench.results.schema import Result
from clbench.runs.sweep.planning import Job

Figures = Mapping[Measure, float | None]


def figures(result: Result) -> Figures:
    """What the report keeps of a result, since a thousand whole ones might not fit in memory.

    With several views, the mean of their scores comes first, for tuning: task-agnostic accuracy alone would
    not tell apart the settings of a method that predicts only the last task's classes.
    """
    outcomes, (first, *others) = result.outcomes(), result.description.views
    if not others:
        first = result.views()[0]
    values = {view: outcomes[view.name].figures if view.name in outcomes else {} for view in (first, *others)}
    scores = {replace(v.score, title=f"{v.name} {v.score.title}"): values[v].get(v.score.key) for v in others}
    found = {first.score: values[first].get(first.score.key), **scores}
    if others:
        mean = None if None in found.values() else fmean(score or 0 for score in found.values())
        found = {replace(first.score, title=f"mean of both {first.score.title}"): mean, **found}
    return (
        found | {m: values[first].get(m.key) for m in first.measures} | {SECONDS: result.cost.train_seconds}
    )


def listing(jobs: Sequence[Job]) -> tuple[list[Table], list[str]]:
    rows = [
        [
            job.strategy,
            job.run.stream,
            ",".join(job.run.tasks or ["all"]),
            str(job.run.seed),
            " ".join(job.run.assignments()),
            number(job.train_tokens, 0),
            number(job.scored_tokens, 0),
            "finished" if job.finished else "to do",
        ]
        for job in jobs
    ]
    header = ["strategy", "stream", "tasks", "seed", "settings", "train tokens", "scored tokens", "state"]
    tokens = [job.train_tokens for job in jobs if not job.finished]
    total = f"To do: {len(tokens)} of {len(jobs)} runs, with {sum(tokens):,} train tokens."
    return [Table("Runs", header, rows)], [total]


def summary(
    jobs: Sequence[Job], finished: Mapping[str, Figures], tune: bool
) -> tuple[list[Table], list[str]]:
    """A table for each stream and model, with a row for each strategy and its settings."""
    tables, verdicts = [], []
    boards = map_reduce(jobs, lambda job: (job.run.stream, job.model, job.run.preset, *sorted(job.tasks)))
    for board in boards.values():
        run = board[0].run
        place = run.stream + (f" ({','.join(run.tasks)})" if run.tasks else "")
        title = ", ".join([place, board[0].model, f"preset {run.preset}", *_common_settings(board)])
        columns = list(next((finished[job.name] for job in board if job.name in finished), []))
        table = Table(title, ["strategy", "settings", "runs", *(column.title for column in columns)], [])
        if has_orders := bool(columns) and len({tuple(job.tasks) for job in board}) > 1:
            table.header.insert(4, ORDER_SD)
        for strategy, of_strategy in map_reduce(board, lambda job: job.strategy).items():
            variants = list(map_reduce(of_strategy, lambda job: job.variant).values())
            best = None
            if tune:
                best, verdict = _best(variants, finished)
                verdicts.append(f"Best for {strategy} on {place}: {verdict}")
            for variant in variants:
                if variant is best:
                    table.highlighted.update((len(table.rows), cell) for cell in range(len(table.header)))
                done = [job for job in variant if job.name in finished]
                scores, orders = [finished[job.name] for job in done], [tuple(job.tasks) for job in done]
                cells = [
                    estimate_text(over_seeds([run[c] for run in scores], orders), c.decimals) for c in columns
                ]
                if has_orders:
                    spread = spread_over_orders(zip(orders, (run[columns[0]] for run in scores), strict=True))
                    cells.insert(1, estimate_text(spread, columns[0].decimals))
                settings = " ".join(_own_settings(variant[0], board))
                table.rows.append([strategy, settings, f"{len(scores)}/{len(variant)}", *cells])
        tables.append(table)
    legend = "± is half the 95% interval of the mean over runs."
    if any(ORDER_SD in table.header for table in tables):
        legend += f" {ORDER_SD}: {ORDER_SD_MEANING.lower()}"
    return tables, [legend, "\n".join(verdicts)] if verdicts else [legend]


def _best(variants: list[list[Job]], finished: Mapping[str, Figures]) -> tuple[list[Job] | None, str]:
    """Only settings that finished on every seed and order compete: a mean over fewer is not comparable."""
    jobs = [job for variant in variants for job in variant]
    wanted = _seeds_and_orders(jobs)
    complete = [v for v in variants if _seeds_and_orders(job for job in v if job.name in finished) == wanted]
    if not complete:
        return None, "none, for no setting has finished on every seed and order."
    scores = [[finished[job.name] for job in variant] for variant in complete]
    criterion = next(c for c in scores[0][0] if all(run[c] is not None for row in scores for run in row))
    means = [fmean(run[criterion] or 0 for run in row) for row in scores]
    position = means.index((max if criterion.higher_is_better else min)(means))
    best = complete[position]
    flags = " ".join(f"--set {shlex.quote(word)}" for word in _own_settings(best[0], jobs)) or "its defaults"
    verdict = f"{flags} ({criterion.title} {number(means[position], criterion.decimals)})."
    if len(variants) == 1:
        verdict = "only one setting was tried."
    if left_out := len(variants) - len(complete):
        verdict += f" Left out for lack of a seed or order: {left_out} of {len(variants)}."
    if len({job.scored_tokens for job in jobs}) > 1:
        verdict += " Take care: these settings were not all scored on the same tokens."
    return best, verdict


def _seeds_and_orders(jobs: Iterable[Job]) -> set[Hashable]:
    return {(job.run.seed, *job.tasks) for job in jobs}


def _common_settings(jobs: Sequence[Job]) -> list[str]:
    return [word for word in jobs[0].run.assignments() if all(word in job.run.assignments() for job in jobs)]


def _own_settings(job: Job, among: Sequence[Job]) -> list[str]:
    common = _common_settings(among)
    return [word for word in job.run.assignments() if word not in common]
