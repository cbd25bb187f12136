"""Results of language modelling."""

import math
from collections.abc import Callable
from statistics import fmean, geometric_mean, stdev
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from .metrics import forgetting
from .probes import probe_cells, probe_tables, stage_name
from .record import Record
from .schema import Result
from .table import Table, change, number


class WindowScores(Record):
    """One set's windows under one stage of the model."""

    loss: list[float] = Field(min_length=1)
    """Each window's summed loss, in nats."""
    tokens: list[PositiveInt]
    text_bytes: list[int]
    loss_by_position: list[float]

    def perplexity(self) -> float:
        return math.exp(sum(self.loss) / sum(self.tokens))

    def bits_per_byte(self) -> float:
        return sum(self.loss) / math.log(2) / sum(self.text_bytes)

    def mean_losses(self) -> list[float]:
        return [loss / tokens for loss, tokens in zip(self.loss, self.tokens, strict=True)]

    def sample_perplexity(self) -> float:
        return fmean(map(math.exp, self.mean_losses()))

    def sample_perplexity_stderr(self) -> float | None:
        samples = [math.exp(loss) for loss in self.mean_losses()]
        return stdev(samples) / math.sqrt(len(samples)) if len(samples) > 1 else None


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


_MATRICES: dict[str, Callable[[WindowScores], float | None]] = {
    "perplexity": WindowScores.perplexity,
    "bits_per_byte": WindowScores.bits_per_byte,
    "sample_perplexity": WindowScores.sample_perplexity,
    "sample_perplexity_stderr": WindowScores.sample_perplexity_stderr,
}


class LanguageResult(Result):
    """Matrices have a row for the base model and one after each task; a column per task, then the probe.

    A run that was continued with further tasks has no scores on them from the stages whose weights were gone.
    """

    kind: Literal["language_modelling"]
    metrics: LanguageMetrics
    matrices: dict[str, list[list[float | None]]]
    scores: list[dict[str, WindowScores]]

    @model_validator(mode="after")
    def _whole(self) -> Self:
        covered = [[*stage][:-1] for stage in self.scores]
        least = [len(self.tasks), *range(1, len(self.tasks) + 1)]
        if len(covered) != len(least) or any(
            names != self.tasks[: max(len(names), needed)]
            for names, needed in zip(covered, least, strict=True)
        ):
            raise ValueError("its scores do not cover its tasks")
        return self

    @classmethod
    def from_scores(cls, **fields: Any) -> Result:
        stages = [[WindowScores.model_validate(s) for s in stage.values()] for stage in fields["scores"]]
        matrices = {
            name: [_row(value, stage, len(stages[0])) for stage in stages]
            for name, value in _MATRICES.items()
        }
        return cls(**fields, matrices=matrices, metrics=language_metrics(stages))

    def tables(self) -> list[Table]:
        names = list(self.scores[0])
        matrix: Any = [_row(WindowScores.perplexity, [*stage.values()], len(names)) for stage in self.scores]
        stages = [stage_name(self.tasks, done) for done in range(len(matrix))]
        rows = [[stage, *map(number, row)] for stage, row in zip(stages, matrix, strict=True)]
        base, final = matrix[0], matrix[-1]
        gains = [
            [
                task,
                change(matrix[j][j], matrix[j + 1][j]) if matrix[j][j] else "-",
                change(matrix[j + 1][j], final[j]) if j + 1 < len(self.tasks) else "-",
                change(base[j], final[j]),
            ]
            for j, task in enumerate(self.tasks)
        ]
        gains.append(["all domains", "", "", change(self.metrics.base_domain_ppl, self.metrics.domain_ppl)])
        gains.append([f"{names[-1]} (probe)", "", "", change(base[-1], final[-1])])
        trained = {(j + 1, j + 1) for j in range(len(self.tasks))}
        return [
            Table("Perplexity (lower is better)", ["", *names], rows, trained),
            Table("Change in perplexity", ["", "while trained", "afterwards", "base to end"], gains),
            *probe_tables(self.probes),
        ]

    def headline(self) -> dict[str, str]:
        metrics = self.metrics
        return {
            **{f"{name} perplexity": number(scores.perplexity()) for name, scores in self.scores[-1].items()},
            "domain perplexity (mean)": number(metrics.domain_ppl),
            "domains against base": change(metrics.base_domain_ppl, metrics.domain_ppl),
            "probe against base": change(metrics.base_general_ppl, metrics.general_ppl),
            "forgetting (bits/byte)": number(metrics.fm_bpb, 3),
            "rank score (bits/byte)": number(metrics.rank_bpb, 3),
            **probe_cells(self.probes.get(stage_name(self.tasks, len(self.tasks)), {})),
        }

    def final_errors(self) -> dict[str, list[float]]:
        return {name: scores.mean_losses() for name, scores in self.scores[-1].items()}


def _row(
    value: Callable[[WindowScores], float | None], stage: list[WindowScores], width: int
) -> list[float | None]:
    *domains, probe = map(value, stage)
    return [*domains, *[None] * (width - len(stage)), probe]


def language_metrics(stages: list[list[WindowScores]]) -> LanguageMetrics:
    (*base_domains, base_probe), (*domains, probe) = stages[0], stages[-1]
    domain_bpb = fmean(scores.bits_per_byte() for scores in domains)
    return LanguageMetrics(
        domain_ppl=geometric_mean(scores.perplexity() for scores in domains),
        general_ppl=probe.perplexity(),
        base_domain_ppl=geometric_mean(scores.perplexity() for scores in base_domains),
        base_general_ppl=base_probe.perplexity(),
        general_ppl_ratio=probe.perplexity() / base_probe.perplexity(),
        domain_bpb=domain_bpb,
        general_bpb=probe.bits_per_byte(),
        # Negated, because here the best score is the lowest.
        fm_bpb=forgetting([[-scores.bits_per_byte() for scores in stage[:-1]] for stage in stages[1:]]),
        rank_bpb=(domain_bpb + probe.bits_per_byte()) / 2,
    )
