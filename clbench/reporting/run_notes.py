"""The sentences beside a run's tables: what went wrong, how much data it used, and what can follow."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clbench.results.schema import Result, TaskSize, at_task_ends

_MOST_NAMED = 5


def setbacks(result: Result) -> list[str]:
    """Warns of tasks that got worse while they were trained. A classifier has no score from before that."""
    if not result.description.scores_general_text:
        return []
    ends = [result.scores[0], *at_task_ends(result.stages, result.scores)]
    worse = [
        f"'{task}' from {before[task].perplexity():.2f} to {after[task].perplexity():.2f}"
        for task, before, after in zip(result.tasks, ends, ends[1:], strict=False)
        if task in before and after[task].perplexity() > before[task].perplexity()
    ]
    if not worse:
        return []
    more = f", and {len(worse) - _MOST_NAMED} more" if len(worse) > _MOST_NAMED else ""
    return [
        f"Warning: a task got worse while it was trained. Perplexity rose on {', '.join(worse[:_MOST_NAMED])}"
        f"{more}. Try a lower rate than --set lr={result.settings['lr']:g}."
    ]


def scoring_basis(result: Result) -> list[str]:
    """Says what the metrics rest on, unless all tasks were scored after each."""
    if not (stages := result.whole_stages):
        return []
    counts = list(map(str, stages))
    if len(counts) > _MOST_NAMED:
        counts[3:-1] = ["…"]
    after = f"tasks {', '.join(counts[:-1])} and {counts[-1]}" if len(counts) > 1 else "the last task"
    said = [
        f"With score_after={result.settings.get('score_after')}, all tasks were scored only after {after}.",
        "Final scores, and those of a task that was just trained, are exact.",
        "FM takes each task's best from the scores that there are, so full scoring may give a higher one.",
    ]
    if any(measure.key == "avg_acc" for measure in result.views()[0].measures):
        said.append(f"BWT is exact. AvgAcc counts only the scores after {after}.")
    return said


def share_text(share: float | None) -> str:
    """Neither a little nor nearly all is rounded to the end of the scale."""
    if share is None:
        return ""
    if share < 0.001:
        return "<0.1%"
    return "100%" if share >= 1 else f"{min(share, 0.999):.1%}"


def data_use(data: Mapping[str, TaskSize], settings: Mapping[str, Any]) -> list[str]:
    """Says how much of the data is trained on, unless that is all of it, and how to use the rest."""
    if not settings.get("withhold", True):
        return [
            "Data: the withheld rows are trained on too, so only general text and test files score fairly."
        ]
    cap, shares = settings["train_size"], [size.train_share for size in data.values() if size.train_examples]
    known = [share for share in shares if share is not None]
    if cap is None or (len(known) == len(shares) and min(known, default=1) >= 1):
        return []
    amount = "only a sample"
    if len(known) == len(shares):
        amount = " to ".join(dict.fromkeys(map(share_text, (min(known), max(known)))))
    return [f"Data: train_size={cap} uses {amount} of each task's data. --set train_size=all uses it all."]


def rate_choice(result: Result) -> list[str]:
    if not result.rate_trials:
        return []
    return [
        f"A trial on validation rows chose lr {result.settings['lr']:g}. To repeat the run: {result.command}"
    ]


def next_steps(folder: Path) -> str:
    run = shlex.quote(str(folder))
    return (
        f"The weights are kept. To export them: clbench export {run} MODEL-FOLDER\n"
        f"To add data: clbench run --continue-from {run} --stream NEW-FOLDER"
    )
