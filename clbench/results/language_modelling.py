"""Results of language modelling."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, geometric_mean, stdev
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from clbench.config.views import LANGUAGE, QUESTIONS, View
from clbench.results import metrics
from clbench.results.chat_checks import share_kept
from clbench.results.outcome import Outcome, Samples, score
from clbench.results.questions import (
    QuestionMarks,
    counted,
    mean_accuracy,
    question_matrices,
    question_samples,
    share_given,
)
from clbench.results.record import Record
from clbench.results.schema import Draft, Result, at_task_ends

_POSITION_ROUNDING = 1e-4  # `loss_by_position` has four decimals.


class WindowScores(QuestionMarks):
    """The scores of one task's or general text's windows at one stage."""

    loss: list[float] = Field(min_length=1)
    """Each window's summed loss, in nats."""
    tokens: list[PositiveInt]
    text_bytes: list[int]
    loss_by_position: list[float]
    documents: list[NonNegativeInt] | None = None
    """The number of each window's document; None if it was not recorded."""

    def perplexity(self) -> float:
        return math.exp(sum(self.loss) / sum(self.tokens))

    def bits_per_byte(self) -> float:
        return sum(self.loss) / math.log(2) / sum(self.text_bytes)

    def samples(self) -> Samples:
        bits = np.array(self.loss) / math.log(2)
        samples = Samples(bits, np.array(self.text_bytes, float), self.bits_per_byte())
        # A single document shows nothing of how documents vary, so its windows have to stand in.
        if self.documents is None or len(set(self.documents)) == 1:
            return samples
        return samples._replace(documents=np.unique(self.documents, return_inverse=True)[1])

    def mean_losses(self) -> list[float]:
        return [loss / tokens for loss, tokens in zip(self.loss, self.tokens, strict=True)]

    def sample_perplexity(self) -> float:
        return fmean(map(math.exp, self.mean_losses()))

    def sample_perplexity_stderr(self) -> float | None:
        samples = [math.exp(loss) for loss in self.mean_losses()]
        return stdev(samples) / math.sqrt(len(samples)) if len(samples) > 1 else None


StageScores = Mapping[str, WindowScores]


class LanguageMetrics(Record):
    domain_ppl: float
    general_ppl: float
    base_domain_ppl: float
    base_general_ppl: float
    general_ppl_ratio: float
    domain_bpb: float
    general_bpb: float
    fm_bpb: float | None
    rank_bpb: float
    # The rest is null unless the tasks have questions.
    fa: float | None = None
    avg_acc: float | None = None
    fm: float | None = None
    bwt: float | None = None
    learned: float | None = None
    base_fa: float | None = None
    open_book_fa: float | None = None
    new_value: float | None = None
    stale_value: float | None = None
    checks_kept: float | None = None


_MATRICES = ("perplexity", "bits_per_byte", "sample_perplexity", "sample_perplexity_stderr")
"""Each is filled by the method of `WindowScores` that has its name."""


class LanguageResult(Result):
    """Matrices have a row for each stage from the base model on, and a column per task and general text.

    Cells that were not scored are null: those that `score_after` leaves out, and in a run that was continued
    with further tasks, theirs at the stages whose weights were gone.
    """

    kind: Literal["language_modelling"]
    general: list[str] = Field(min_length=1)
    metrics: LanguageMetrics
    matrices: dict[str, list[list[float | None]]]
    scores: list[dict[str, WindowScores]]
    ranks_by_questions: bool = False

    @model_validator(mode="after")
    def _scores_are_complete(self) -> Self:
        self._require_base_row_and_order()
        return self

    @classmethod
    def from_scores(cls, draft: Draft, ranks_by_questions: bool = False) -> Self:
        """Completes `draft` with the metrics and matrices that follow from its scores."""
        stages = [{name: WindowScores.model_validate(s) for name, s in st.items()} for st in draft.scores]
        matrices = window_matrices(stages, _MATRICES) | question_matrices(draft.questions, stages)
        after_tasks = at_task_ends(draft.stages, stages)
        summary = language_metrics(stages[0], after_tasks, draft.tasks, draft.general)
        summary = summary.model_copy(update=_question_metrics(draft, stages[0], after_tasks))
        return cls(
            **draft.recorded(), matrices=matrices, metrics=summary, ranks_by_questions=ranks_by_questions
        )

    def recomputed(self) -> Result:
        return self.from_scores(self, self.ranks_by_questions)

    def views(self) -> tuple[View, ...]:
        if self.metrics.fa is None:
            return (LANGUAGE,)
        return (QUESTIONS, LANGUAGE) if self.ranks_by_questions else (LANGUAGE, QUESTIONS)

    def outcomes(self) -> dict[str, Outcome]:
        final, stated = self._outcome(self.scores[-1]), self.metrics.model_dump()
        for measure in (LANGUAGE.learning, LANGUAGE.forgetting):
            if not math.isclose(stated[measure.key], final.figures[measure.key] or 0):
                raise ValueError(f"its {measure.title} does not follow from its scores")
        return {LANGUAGE.name: replace(final, figures=stated)} | self._of_questions(self.scores[-1], stated)

    def base_outcomes(self) -> dict[str, Outcome]:
        figures = {"fa": self.metrics.base_fa, "general_ppl": self.metrics.base_general_ppl}
        return {LANGUAGE.name: self._outcome(self.scores[0])} | self._of_questions(self.scores[0], figures)

    def open_book_outcomes(self) -> dict[str, Outcome]:
        return self._of_questions(self.scores[0], {"fa": self.metrics.open_book_fa}, "right_with_passage")

    def _of_questions(
        self, stage: StageScores, figures: dict[str, Any], field: str = "right"
    ) -> dict[str, Outcome]:
        if figures["fa"] is None:
            return {}
        samples = question_samples(self.questions, stage, field)
        tasks = [name for name in counted(self.questions) if name in self.tasks]
        return {QUESTIONS.name: Outcome(figures, samples, dict.fromkeys(tasks, 1 / len(tasks)))}

    def _outcome(self, stage: StageScores) -> Outcome:
        samples = {name: windows.samples() for name, windows in stage.items()}
        shares = {name: 0.5 / len(group) for group in (self.tasks, self.general) for name in group}
        figures: dict[str, float | None] = {
            "rank_bpb": score(samples, shares),
            "domain_ppl": mean_perplexity(stage, self.tasks),
            "general_ppl": mean_perplexity(stage, self.general),
        }
        return Outcome(figures, samples, shares, any(of.documents is None for of in samples.values()))

    def loss_by_position(self, name: str) -> dict[str, list[float]]:
        return {self.stages[index].name: self.scores[index][name].loss_by_position for index in (0, -1)}

    def drop_inner_positions(self) -> None:
        for stage in self.scores[1:-1]:
            for scores in stage.values():
                scores.loss_by_position = []

    def score_faults(self) -> Iterator[str]:
        return window_faults(self, [*self.tasks, *self.general])


def _question_metrics(draft: Draft, base: StageScores, after_tasks: Sequence[StageScores]) -> dict[str, Any]:
    sets, tasks, final = draft.questions, draft.tasks, after_tasks[-1]
    figures = {
        "new_value": share_given("new", sets, final),
        "stale_value": share_given("stale", sets, final),
        "checks_kept": share_kept(*(draft.chat_checks.get(draft.stages[at].name, []) for at in (0, -1))),
    }
    if (fa := mean_accuracy(sets, final, tasks)) is None:
        return figures
    rows = (question_samples(sets, stage) for stage in after_tasks)
    matrix = [[row[task].score if task in row else None for task in tasks] for row in rows]
    diagonal = [cell for number, row in enumerate(matrix) if (cell := row[number]) is not None]
    return figures | {
        "fa": fa,
        "avg_acc": metrics.average_accuracy(matrix, draft.whole_stages),
        "fm": metrics.forgetting(matrix),
        "bwt": metrics.backward_transfer(matrix),
        "learned": fmean(diagonal) if diagonal else None,
        "base_fa": mean_accuracy(sets, base, tasks),
        "open_book_fa": mean_accuracy(sets, base, tasks, "right_with_passage"),
    }


def window_faults(result: Result, names: Sequence[str]) -> Iterator[str]:
    """Where the scores of the texts `names` contradict each other or the rest of `result`."""
    for index, stage in enumerate(result.scores):
        for name in filter(stage.__contains__, names):
            scores = stage[name]
            where, size, base = f"scores[{index}].{name}", result.data[name], result.scores[0][name]
            counts = {len(scores.loss), len(scores.tokens), len(scores.text_bytes)}
            if counts != {size.eval_examples} or sum(scores.tokens) != size.eval_tokens:
                yield f"{where} does not have the windows and tokens that data.{name} counts"
            if (scores.tokens, scores.text_bytes) != (base.tokens, base.text_bytes):
                yield f"{where} was scored on other windows than the base model"
            if scores.documents is not None:  # Stages from an older checkpoint have none.
                if len(scores.documents) != size.eval_examples:
                    yield f"{where}.documents does not have one number for each window"
                if scores.documents != result.scores[-1][name].documents:
                    yield f"{where}.documents differs from that of the last stage"
            if min(scores.loss) < 0:
                yield f"{where} has a negative loss"
            # Losses by position are left out under another tokenizer, and in a submission's inner stages.
            optional = not result.is_run or (result.submission and 0 < index < len(result.scores) - 1)
            if optional and not scores.loss_by_position:
                continue
            by_position = sum(sum(scores.loss_by_position[:tokens]) for tokens in scores.tokens)
            if abs(by_position - (total := sum(scores.loss))) > _POSITION_ROUNDING * sum(scores.tokens):
                yield f"{where}.loss adds up to {total:.3f}, but loss_by_position to {by_position:.3f}"


def window_matrices(stages: Sequence[StageScores], names: Sequence[str]) -> dict[str, list[list[Any]]]:
    """A matrix of `stages` by texts for each of `names`, which are methods of `WindowScores`."""
    return {
        name: [[getattr(of[text], name)() if text in of else None for text in stages[0]] for of in stages]
        for name in names
    }


def mean_perplexity(stage: StageScores, names: Sequence[str]) -> float:
    """The geometric mean of the perplexities that the texts `names` have in `stage`."""
    values = [stage[name].perplexity() for name in names]
    # `geometric_mean` would change the last digit of a single value.
    return geometric_mean(values) if len(values) > 1 else values[0]


def language_metrics(
    base: StageScores, after_tasks: Sequence[StageScores], tasks: Sequence[str], general: Sequence[str]
) -> LanguageMetrics:
    final = after_tasks[-1]
    # The scores are negated, because `forgetting` takes the highest for the best.
    negated = [[-of[task].bits_per_byte() if task in of else None for task in tasks] for of in after_tasks]
    domain_bpb, general_bpb = (fmean(final[name].bits_per_byte() for name in of) for of in (tasks, general))
    return LanguageMetrics(
        domain_ppl=mean_perplexity(final, tasks),
        general_ppl=mean_perplexity(final, general),
        base_domain_ppl=mean_perplexity(base, tasks),
        base_general_ppl=mean_perplexity(base, general),
        general_ppl_ratio=mean_perplexity(final, general) / mean_perplexity(base, general),
        domain_bpb=domain_bpb,
        general_bpb=general_bpb,
        fm_bpb=metrics.forgetting(negated),
        rank_bpb=(domain_bpb + general_bpb) / 2,
    )
