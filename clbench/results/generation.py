"""Results of generation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, TypeAdapter, model_validator

from clbench.config.errors import UserError
from clbench.config.views import ANSWERS
from clbench.results import metrics
from clbench.results.answers import ANSWERS_FILE, read_answers
from clbench.results.language_modelling import WindowScores, mean_perplexity, window_faults
from clbench.results.outcome import Outcome, Samples
from clbench.results.questions import QUESTION_ACCURACY, QuestionMarks, question_matrices
from clbench.results.record import Record
from clbench.results.schema import Draft, Result, at_task_ends
from clbench.results.scorers import Headline, score_answer


class AnswerScores(QuestionMarks):
    """The scores of one task's rows at one stage."""

    exact_match: list[Literal[0, 1]] = Field(min_length=1)
    rouge_l: list[Annotated[float, Field(ge=0, le=100)]]
    loss: list[NonNegativeFloat]
    """The summed loss of each row's first right answer, in nats."""
    tokens: list[PositiveInt]
    routing: list[float] | None = None

    def samples(self, headline: str) -> Samples:
        values = 100.0 * np.array(self.exact_match) if headline == "exact_match" else np.array(self.rouge_l)
        return Samples(values, np.ones_like(values), fmean(values))

    def mean_loss(self) -> float:
        return sum(self.loss) / sum(self.tokens)

    def perplexity(self) -> float:
        return math.exp(self.mean_loss())


class Flips(NamedTuple):
    """How many answers went from right to wrong, and how many from wrong to right."""

    lost: int
    gained: int

    @classmethod
    def between(cls, before: Sequence[float], after: Sequence[float]) -> "Flips":
        pairs = list(zip(before, after, strict=True))
        return cls(sum(old > new for old, new in pairs), sum(old < new for old, new in pairs))


class GenerationMetrics(Record):
    fa: float
    avg_acc: float
    fm: float | None
    bwt: float | None
    base_fa: float
    answers_lost: int
    """Right when their task had just been trained, and wrong at the end."""
    answers_gained: int
    general_ppl: float | None
    base_general_ppl: float | None


STAGES = TypeAdapter(list[dict[str, AnswerScores | WindowScores]])


class GenerationResult(Result):
    """Matrices have a row for each stage, the base model first, and a column for each task.

    `perplexity` has one for each general text instead. There are nulls as in language modelling.
    """

    kind: Literal["generation"]
    metrics: GenerationMetrics
    matrices: dict[str, list[list[float | None]]]
    scores: list[Any]
    headlines: dict[str, Headline]

    max_length_bounds_examples: ClassVar = False

    @model_validator(mode="after")
    def _scores_are_complete(self) -> Self:
        self.scores = STAGES.validate_python(self.scores)
        self._require_base_row_and_order()
        found = (item for stage in self.scores for item in stage.items())
        if list(self.headlines) != self.tasks or any(
            isinstance(scores, AnswerScores) != (name in self.headlines) for name, scores in found
        ):
            raise ValueError("its scores do not fit its tasks")
        return self

    @classmethod
    def from_scores(cls, draft: Draft, headlines: dict[str, Headline]) -> Self:
        """Completes `draft`. `headlines` names the score that counts for each task."""
        stages: list[Any] = STAGES.validate_python(draft.scores)
        tasks, general = draft.tasks, draft.general
        matrices = answer_matrices(stages, tasks, general, headlines)
        matrices |= question_matrices(draft.questions, stages)
        if routing := [routed for task in tasks if (routed := stages[-1][task].routing)]:
            matrices["routing"] = routing
        ends = at_task_ends(draft.stages, matrices["score"])
        flips = flips_since_trained(at_task_ends(draft.stages, stages), tasks)
        summary = GenerationMetrics(
            fa=metrics.final_accuracy(ends),
            avg_acc=metrics.average_accuracy(ends, draft.whole_stages),
            fm=metrics.forgetting(ends),
            bwt=metrics.backward_transfer(ends),
            base_fa=fmean(matrices["score"][0]),
            answers_lost=sum(each.lost for each in flips),
            answers_gained=sum(each.gained for each in flips),
            general_ppl=mean_perplexity(stages[-1], general) if general else None,
            base_general_ppl=mean_perplexity(stages[0], general) if general else None,
        )
        return cls(**draft.recorded(), matrices=matrices, metrics=summary, headlines=headlines)

    def recomputed(self) -> Result:
        return self.from_scores(self, self.headlines)

    def columns(self, matrix: str) -> list[str]:
        if matrix == QUESTION_ACCURACY:
            return super().columns(matrix)
        return self.general if matrix == "perplexity" else self.tasks

    def outcomes(self) -> dict[str, Outcome]:
        of = self.metrics
        learned = metrics.just_trained_accuracy(of.fa, of.bwt, len(self.tasks))
        return {ANSWERS.name: self._outcome(self.scores[-1], of.model_dump() | {"learned": learned})}

    def base_outcomes(self) -> dict[str, Outcome]:
        of = self.metrics
        figures = {"fa": of.base_fa, "general_ppl": of.base_general_ppl}
        return {ANSWERS.name: self._outcome(self.scores[0], figures)}

    def _outcome(self, stage: Mapping[str, Any], figures: dict[str, Any]) -> Outcome:
        samples = {task: stage[task].samples(by) for task, by in self.headlines.items()}
        samples |= {name: stage[name].samples() for name in self.general}
        return Outcome(figures, samples, dict.fromkeys(self.tasks, 1 / len(self.tasks)))

    def score_faults(self) -> Iterator[str]:
        yield from window_faults(self, self.general)
        yield from answer_faults(self, self.tasks)


def scorer_of(result: Result) -> str:
    """Results from before there was a choice name no scorer, and used that of Super-NaturalInstructions."""
    return result.settings.get("scorer", "superni")


def answer_matrices(
    stages: Sequence[Any], tasks: Sequence[str], general: Sequence[str], headlines: Mapping[str, str]
) -> dict[str, list[list[Any]]]:
    """The matrices of `stages` by `tasks`, and by `general` texts. `headlines` has each task's score."""
    cells = {
        "score": lambda scores, task: scores.samples(headlines[task]).score,
        "exact_match": lambda scores, _: scores.samples("exact_match").score,
        "rouge_l": lambda scores, _: scores.samples("rouge_l").score,
        "loss": lambda scores, _: scores.mean_loss(),
    }
    matrices = {
        name: [[cell(stage[task], task) if task in stage else None for task in tasks] for stage in stages]
        for name, cell in cells.items()
    }
    if general:
        matrices["perplexity"] = [[stage[name].perplexity() for name in general] for stage in stages]
    return matrices


def answer_faults(result: Result, tasks: Sequence[str]) -> Iterator[str]:
    """Where the scores of `tasks` contradict each other, the rest of `result`, or its kept answers."""
    for index, stage in enumerate(result.scores):
        for task in stage.keys() & set(tasks):
            scores, where = stage[task], f"scores[{index}].{task}"
            counts = {len(rows) for rows in (scores.exact_match, scores.rouge_l, scores.loss, scores.tokens)}
            if counts != {result.data[task].eval_examples} or scores.tokens != result.scores[0][task].tokens:
                yield f"{where} does not have the rows that data.{task} counts and the base model had"
    try:
        yield from _kept_answer_faults(result)
    except UserError as error:
        yield str(error)


def _kept_answer_faults(result: Result) -> Iterator[str]:
    """Scores the kept answers again, if there are any."""
    if result.path is None or not (result.path.parent / ANSWERS_FILE).exists():
        return
    stages = {stage.name: scores for stage, scores in zip(result.stages, result.scores, strict=True)}
    unseen = {
        (name, task, row)
        for name, of in stages.items()
        for task in result.tasks
        if task in of
        for row in range(len(of[task].loss))
    }
    for line in read_answers(result.path.parent):
        for stage, answer in line.answers.items():
            unseen.discard((stage, line.task, line.row))
            scores = stages[stage][line.task]
            match, rouge = score_answer(scorer_of(result), answer, line.references, line.tool_calls)
            same_rouge = math.isclose(rouge, scores.rouge_l[line.row], abs_tol=1e-3)
            if match != scores.exact_match[line.row] or not same_rouge:
                yield f"{ANSWERS_FILE}: row {line.row} of {line.task} ({stage}) has other scores"
    if unseen:
        yield f"{ANSWERS_FILE} lacks {len(unseen)} of the scored answers"


def flips_since_trained(after_tasks: Sequence[Any], tasks: Sequence[str]) -> list[Flips]:
    pairs = zip(after_tasks, tasks, strict=True)
    return [
        Flips.between(stage[task].exact_match, after_tasks[-1][task].exact_match) for stage, task in pairs
    ]
