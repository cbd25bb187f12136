"""Results of `clbench measure`: a run's form, with a stage for each checkpoint that was trained elsewhere."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from clbench.results.budget import Standing, standing
from clbench.results.change import Change
from clbench.results.generation import STAGES, Flips, answer_faults, answer_matrices
from clbench.results.language_modelling import WindowScores, mean_perplexity, window_faults, window_matrices
from clbench.results.outcome import Outcome
from clbench.results.questions import QUESTION_ACCURACY, mean_accuracy, question_matrices, share_given
from clbench.results.record import Record
from clbench.results.schema import Draft, ModelRecord, Result
from clbench.results.scorers import Headline


class MeasuredMetrics(Record):
    """Of the last checkpoint, under a run's names. None where no such text or task was scored."""

    general_ppl: float | None = None
    base_general_ppl: float | None = None
    general_ppl_ratio: float | None = None
    general_bpb: float | None = None
    domain_ppl: float | None = None
    base_domain_ppl: float | None = None
    domain_bpb: float | None = None
    fa: float | None = None
    base_fa: float | None = None
    new_value: float | None = None
    stale_value: float | None = None
    answers_lost: int | None = None
    answers_gained: int | None = None


class MeasuredResult(Result):
    """`model` is the base, which is the first stage. Every stage is scored on the same passages and rows.

    `tokens` always counts the base model's, so perplexities compare even across tokenizers.
    """

    kind: Literal["language_modelling", "generation"]
    tasks: list[str]
    metrics: MeasuredMetrics
    matrices: dict[str, list[list[float]]]
    headlines: dict[str, Headline] = Field(default_factory=dict)
    checkpoints: list[ModelRecord] = Field(min_length=1)
    """One for each stage after the first."""
    other_tokenizer: list[str]
    """The stages whose tokenizer is not the base model's."""
    budget: NonNegativeFloat | None
    """The share by which the perplexity of any general text may rise."""
    changes: list[Change]
    general_chats: list[str] = Field(default_factory=list)
    """Those of `tasks` whose answers are to be kept rather than learned."""

    is_run: ClassVar = False
    max_length_bounds_examples: ClassVar = False

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        self.scores = STAGES.validate_python(self.scores)
        names = {stage.name for stage in self.stages}
        if not len(names) == len(self.stages) == len(self.scores) == len(self.checkpoints) + 1:
            raise ValueError("its scores do not cover its checkpoints")
        fitting = [(name, name not in self.headlines) for name in (*self.tasks, *self.general)]
        answered = self.tasks if self.kind == "generation" else []
        if list(self.headlines) != answered or any(
            [(name, isinstance(of, WindowScores)) for name, of in stage.items()] != fitting
            for stage in self.scores
        ):
            raise ValueError("its scores do not fit its tasks")
        return self

    @classmethod
    def from_scores(
        cls,
        draft: Draft,
        headlines: dict[str, Headline],
        checkpoints: list[ModelRecord],
        other_tokenizer: list[str],
        budget: float | None,
    ) -> Self:
        """Completes `draft`, but for `changes` and `general_chats`. The other arguments are fields."""
        stages: list[Any] = STAGES.validate_python(draft.scores)
        tasks, general, sets = draft.tasks, draft.general, draft.questions
        figures = _text_figures("general", stages, general)
        if general:
            figures["general_ppl_ratio"] = figures["general_ppl"] / figures["base_general_ppl"]
        if headlines:
            matrices = answer_matrices(stages, tasks, general, headlines)
            if general:
                matrices["bits_per_byte"] = [[of[name].bits_per_byte() for name in general] for of in stages]
            flips = [Flips.between(stages[0][t].exact_match, stages[-1][t].exact_match) for t in tasks]
            figures |= {
                "fa": fmean(matrices["score"][-1]),
                "base_fa": fmean(matrices["score"][0]),
                "answers_lost": sum(each.lost for each in flips),
                "answers_gained": sum(each.gained for each in flips),
            }
        else:
            matrices = window_matrices(stages, ("perplexity", "bits_per_byte"))
            figures |= _text_figures("domain", stages, tasks)
            figures["base_fa"], figures["fa"] = (mean_accuracy(sets, stages[at], tasks) for at in (0, -1))
        matrices |= question_matrices(sets, stages)
        figures["new_value"] = share_given("new", sets, stages[-1])
        figures["stale_value"] = share_given("stale", sets, stages[-1])
        return cls(
            **draft.recorded(),
            matrices=matrices,
            metrics=MeasuredMetrics(**figures),
            headlines=headlines,
            checkpoints=checkpoints,
            other_tokenizer=other_tokenizer,
            budget=budget,
            changes=[],
        )

    def recomputed(self) -> Result:
        return self.from_scores(self, self.headlines, self.checkpoints, self.other_tokenizer, self.budget)

    def columns(self, matrix: str) -> list[str]:
        if not self.headlines or matrix == QUESTION_ACCURACY:
            return super().columns(matrix)
        return self.general if matrix in ("perplexity", "bits_per_byte") else self.tasks

    def standings(self) -> dict[str, Standing]:
        """By checkpoint: all that a budget limits."""
        found = {}
        for stage, scores in zip(self.stages[1:], self.scores[1:], strict=True):
            # The changes of a model with another tokenizer are in bits per byte, but a budget is not.
            base = self.scores[0]
            rises = {name: scores[name].perplexity() / base[name].perplexity() - 1 for name in self.general}
            found[stage.name] = standing(self.changes_at(stage.name))._replace(rises=rises)
        return found

    def general_rises(self) -> dict[str, float]:
        """By checkpoint: the highest share by which the perplexity of any general text rose."""
        return {name: of.rise for name, of in self.standings().items()} if self.general else {}

    def changes_at(self, checkpoint: str) -> list[Change]:
        return [change for change in self.changes if change.stage == checkpoint]

    @property
    def tasks_to_learn(self) -> list[str]:
        return [task for task in self.tasks if task not in self.general_chats]

    @property
    def to_keep(self) -> str | None:
        """Of the checkpoints within the budget, the best on the tasks, and the latest of equals.

        None if there is no budget, or if none within it is better on the tasks than the base model.
        """
        if self.budget is None:
            return None
        over = self.over_budget
        within = [row for row, stage in enumerate(self.stages) if row and stage.name not in over]
        if self.tasks_to_learn:
            within = [row for row in within if self._learning(row) > self._learning(0)]
        return self.stages[max(reversed(within), key=self._learning)].name if within else None

    def _learning(self, row: int) -> tuple[float, ...]:
        """How good a stage is on the tasks, where higher is better. Perplexity breaks a tie in questions."""
        if not (tasks := self.tasks_to_learn):
            return ()
        if self.headlines:
            return (fmean(self.matrices["score"][row][self.tasks.index(task)] for task in tasks),)
        scores = self.scores[row]
        return mean_accuracy(self.questions, scores, tasks) or 0, -mean_perplexity(scores, tasks)

    @property
    def main_checkpoint(self) -> str:
        """The one that is shown in full, unless the reader opens another."""
        return self.to_keep or self.stages[-1].name

    @property
    def over_budget(self) -> list[str]:
        """The checkpoints that exceed the budget; none if there is no budget."""
        if self.budget is None:
            return []
        return [name for name, of in self.standings().items() if not of.is_within(self.budget)]

    def outcomes(self) -> dict[str, Outcome]:
        """None, because nothing is known of how its checkpoints were trained."""
        return {}

    def matrix(self, name: str = "") -> Any:
        return super().matrix(name or self.views()[0].matrix)

    def score_faults(self) -> Iterator[str]:
        yield from window_faults(self, [name for name in self.scores[0] if name not in self.headlines])
        yield from answer_faults(self, list(self.headlines))


def _text_figures(group: str, stages: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    if not names:
        return {}
    return {
        f"{group}_ppl": mean_perplexity(stages[-1], names),
        f"base_{group}_ppl": mean_perplexity(stages[0], names),
        f"{group}_bpb": fmean(stages[-1][name].bits_per_byte() for name in names),
    }
