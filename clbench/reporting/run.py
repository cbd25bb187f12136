"""The tables of one run: what it learned and forgot, and what it cost."""

from collections.abc import Mapping, Sequence

from clbench.reporting.run_notes import scoring_basis
from clbench.reporting.table import Table, number
from clbench.results.change import ALL_GENERAL, ANSWER_QUANTITIES, Scores
from clbench.results.chat_checks import tallies
from clbench.results.classification import ClassificationResult
from clbench.results.generation import Flips, GenerationResult, flips_since_trained, scorer_of
from clbench.results.language_modelling import LanguageResult, mean_perplexity
from clbench.results.probes import ProbeScore
from clbench.results.questions import QUESTION_ACCURACY
from clbench.results.schema import Cost, Result, at_task_ends

_ACCURACY_METRICS = {"AvgAcc": "avg_acc", "FA": "fa", "FM": "fm", "BWT": "bwt", "macro-F1": "macro_f1"}
_QUESTION_METRICS = {
    "FA": "fa",
    "AvgAcc": "avg_acc",
    "FM": "fm",
    "BWT": "bwt",
    "base model": "base_fa",
    "with the document": "open_book_fa",
    "new value": "new_value",
    "stale value": "stale_value",
}


def run_tables(result: Result) -> list[Table]:
    """What the run learned and forgot. A table that would be empty is left out."""
    if isinstance(result, ClassificationResult):
        tables = _classification(result)
    elif isinstance(result, GenerationResult):
        tables = _generation(result)
    else:
        tables = [_matrix(result, "perplexity", "Perplexity (lower is better)"), _perplexity_changes(result)]
    basis = Table("What the metrics rest on", [""], [[sentence] for sentence in scoring_basis(result)])
    return [table for table in (*tables, *_questions(result), basis, _probes(result.probes)) if table.rows]


def _classification(result: ClassificationResult) -> list[Table]:
    matrices, rows = [], []
    for view in result.views():
        metrics = result.metrics_in(view)
        rows.append([view.name, *(number(getattr(metrics, key)) for key in _ACCURACY_METRICS.values())])
        if metrics.fa is not None:
            matrices.append(_matrix(result, view.matrix, f"Accuracy, {view.name} (%)"))
    return [*matrices, _routing(result), Table("Metrics (%)", ["", *_ACCURACY_METRICS], rows)]


def _generation(result: GenerationResult) -> list[Table]:
    scale, of = f"(0 to 100, {scorer_of(result)} scorer)", result.metrics
    matrices = [
        _matrix(result, "exact_match", f"Exact match {scale}"),
        _matrix(result, "rouge_l", f"ROUGE-L {scale}"),
        _matrix(result, "loss", "Loss on the right answer (nats per token)", decimals=3),
    ]
    metrics = {"FA": of.fa, "AvgAcc": of.avg_acc, "FM": of.fm, "BWT": of.bwt, "base model": of.base_fa}
    cells = {title: number(value) for title, value in metrics.items()}
    if result.general:
        matrices.append(_matrix(result, "perplexity", "General perplexity (lower is better)"))
        cells["general perplexity"] = _rise(result.general, result.scores[0], result.scores[-1])
    summary = Table("Metrics", ["", *cells], [["", *cells.values()]])
    return [*matrices, _flips(result), _routing(result), summary]


def _questions(result: Result) -> list[Table]:
    tables = []
    if QUESTION_ACCURACY in result.matrices:
        tables.append(_matrix(result, QUESTION_ACCURACY, "Questions answered right (%)"))
    if isinstance(result, LanguageResult):
        stated = result.metrics.model_dump()
        cells = {
            title: number(stated[key]) for title, key in _QUESTION_METRICS.items() if stated[key] is not None
        }
        tables.append(
            Table("Metrics of the questions (%)", ["", *cells], [["", *cells.values()]] if cells else [])
        )
    if result.chat_checks:
        base, last = (result.chat_checks.get(result.stages[at].name, []) for at in (0, -1))
        rows = [[group, *map(str, of)] for group, of in tallies(base, last).items()]
        tables.append(Table("Chat checks", ["", "asked", "base model passes", "lost", "gained"], rows))
    return tables


def _matrix(result: Result, name: str, title: str, decimals: int = 1) -> Table:
    """The stored matrix `name`. Each task's score right after its training is highlighted."""
    columns, rows, just_trained = result.columns(name), [], set()
    for row, (stage, cells) in enumerate(zip(result.stages, result.matrices[name], strict=True)):
        rows.append([stage.name, *(number(cell, decimals) for cell in cells)])
        if stage.ends_task and (task := result.tasks[stage.tasks_done - 1]) in columns:
            just_trained.add((row, 1 + columns.index(task)))
    return Table(title, ["", *columns], rows, just_trained)


def _perplexity_changes(result: Result) -> Table:
    ends = [result.scores[0], *at_task_ends(result.stages, result.scores)]
    base, final, rows = ends[0], ends[-1], []
    for task, before, after in zip(result.tasks, ends, ends[1:], strict=False):
        # A task has no score from just before its training if it was added later, or under `score_after`.
        while_trained = _rise([task], before, after) if task in before else "-"
        afterwards = "-" if task == result.tasks[-1] else _rise([task], after, final)
        rows.append([task, while_trained, afterwards, _rise([task], base, final)])
    groups = {"all domains": result.tasks} | {f"{name} (general text)": [name] for name in result.general}
    if len(result.general) > 1:
        groups[ALL_GENERAL] = result.general
    rows += [[label, "", "", _rise(names, base, final)] for label, names in groups.items()]
    return Table("Change in perplexity", ["", "while trained", "afterwards", "base to end"], rows)


def _rise(names: Sequence[str], before: Scores, after: Scores) -> str:
    return f"{mean_perplexity(after, names) / mean_perplexity(before, names) - 1:+.1%}"


def _flips(result: GenerationResult) -> Table:
    since_trained = flips_since_trained(at_task_ends(result.stages, result.scores), result.tasks)
    rows = []
    for task, since in zip(result.tasks, since_trained, strict=True):
        from_base = Flips.between(result.scores[0][task].exact_match, result.scores[-1][task].exact_match)
        counts = (result.data[task].eval_examples, *since, *from_base)
        rows.append([task, ANSWER_QUANTITIES[result.headlines[task]], *map(str, counts)])
    title = "Answers that went from right to wrong (lost), and from wrong to right"
    flips = ["lost since trained", "gained since", "lost from base", "gained from base"]
    return Table(title, ["", "counts by", "rows", *flips], rows, label_columns=2)


def _routing(result: Result) -> Table:
    routing = result.matrices.get("routing", [])
    routes = max(map(len, routing), default=0)
    rows = [[task, *map("{:.1%}".format, row)] for task, row in zip(result.tasks, routing, strict=False)]
    return Table("Routing: share of each route", ["", *map(str, range(1, routes + 1))], rows)


def _probes(probes: Mapping[str, Mapping[str, ProbeScore]]) -> Table:
    cells: dict[str, dict[str, str]] = {}
    for stage, scores in probes.items():
        for name, score in scores.items():
            metric = score.metrics[score.headline]
            error = "" if metric.stderr is None else f" ± {metric.stderr:.3f}"
            label = f"{name} ({score.headline}, n={score.rows})"
            cells.setdefault(label, {})[stage] = f"{metric.value:.3f}{error}"
    rows = [[label, *(by_stage.get(stage, "-") for stage in probes)] for label, by_stage in cells.items()]
    return Table("Probes (± one standard error)", ["", *probes], rows)


def cost_cells(cost: Cost) -> dict[str, str]:
    """Each figure of `cost` as text, under its title."""
    return {
        "training time (s)": number(cost.train_seconds),
        "scoring time (s)": number(cost.eval_seconds),
        "peak memory (MB)": number(cost.peak_memory_mb, 0),
        "tokens processed": number(cost.tokens_processed, 0),
        "targets supervised": number(cost.tokens_supervised, 0),
        "tokens scored": number(cost.tokens_scored, 0),
        "trainable parameters": number(cost.trainable_parameters, 0),
        "stored bytes": number(cost.stored_bytes, 0),
    }
