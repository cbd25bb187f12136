"""A sweep's tables: the runs to come, the scores over seeds and orders, and the best settings."""

import shlex
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from statistics import fmean, stdev

from ..results.schema import Result
from ..results.table import Table, number
from .job import Job

Figures = Mapping[str, float | None]

_BPB, _FA, _AWARE_FA, _MEAN_FA = "rank bits/byte", "FA", "task-aware FA", "mean of both FA"
# Of these, tuning goes by the first that every run has. Task-agnostic FA alone would not tell apart the
# settings of a method that predicts only the last task's classes.
_CRITERIA = {_BPB: min, _MEAN_FA: max, _AWARE_FA: max}


def figures(result: Result) -> Figures:
    """All that is kept of a result, of which a thousand might not fit in memory."""
    metrics = result.metrics
    if result.kind == "language_modelling":
        scores = {
            "domain ppl": metrics.domain_ppl,
            "general ppl": metrics.general_ppl,
            _BPB: metrics.rank_bpb,
        }
    else:
        aware = metrics.task_aware.fa
        both = None if metrics.fa is None else (metrics.fa + aware) / 2
        scores = {
            "AvgAcc": metrics.avg_acc,
            _FA: metrics.fa,
            "FM": metrics.fm,
            _AWARE_FA: aware,
            _MEAN_FA: both,
        }
    return scores | {"training (s)": result.cost.train_seconds}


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
        table = Table(title, ["strategy", "settings", "runs", *columns], [])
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
                        *(_cell([score[column] for score in scores], column) for column in columns),
                    ]
                )
        tables.append(table)
    return tables, ["\n".join(verdicts)] if verdicts else []


def _best(variants: list[list[Job]], finished: Mapping[str, Figures]) -> tuple[list[Job] | None, str]:
    """Only settings that finished on every seed and order compete: a mean over fewer is not comparable."""
    jobs = [job for variant in variants for job in variant]
    complete = [v for v in variants if _trials(job for job in v if job.name in finished) == _trials(jobs)]
    if not complete:
        return None, "none, for no setting has finished on every seed and order."
    scores = [[finished[job.name] for job in variant] for variant in complete]
    criterion = next(c for c in _CRITERIA if all(s.get(c) is not None for row in scores for s in row))
    means = [fmean(score[criterion] or 0 for score in row) for row in scores]
    position = means.index(_CRITERIA[criterion](means))
    best = complete[position]
    flags = " ".join(f"--set {shlex.quote(word)}" for word in _own(best[0], jobs)) or "its defaults"
    verdict = f"{flags} ({criterion} {_cell([means[position]], criterion)})."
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


def _cell(values: Sequence[float | None], column: str) -> str:
    known = [value for value in values if value is not None]
    decimals = 3 if column == _BPB else 1
    spread = f" ± {number(stdev(known), decimals)}" if len(known) > 1 else ""
    return number(fmean(known) if known else None, decimals) + spread


def _grouped(jobs: Iterable[Job], key: Callable[[Job], Hashable]) -> list[list[Job]]:
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return list(groups.values())
