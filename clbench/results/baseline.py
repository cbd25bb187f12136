"""What each stage of a result learned and forgot against the base model, with intervals and verdicts."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from clbench.results.change import (
    ALL_GENERAL,
    ANSWER_QUANTITIES,
    BITS_PER_BYTE,
    CHECKS_PASSED,
    PERPLEXITY,
    QUESTIONS_RIGHT,
    Change,
    Role,
    Scores,
    Verdict,
)
from clbench.results.chat_checks import CheckedAnswer, Tally, tallies
from clbench.results.differences import Contender, difference
from clbench.results.generation import Flips
from clbench.results.intervals import Estimate
from clbench.results.measured import MeasuredResult
from clbench.results.outcome import Samples
from clbench.results.probes import ProbeScore
from clbench.results.questions import QuestionSets, question_samples
from clbench.results.schema import Result


def changes(result: Result) -> list[Change]:
    """What `Baseline.compare` gives for each later stage of `result`, which is a run or a measurement."""
    if not result.description.scores_general_text:
        return []  # A classifier has no scores before it is trained.
    other_tokenizer = result.other_tokenizer if isinstance(result, MeasuredResult) else []
    probes = [result.probes.get(stage.name, {}) for stage in result.stages]
    checks = result.chat_checks
    headlines = getattr(result, "headlines", {})
    base_checks = checks.get(result.stages[0].name, [])
    base = Baseline(result.scores[0], probes[0], result.general, headlines, base_checks, result.questions)
    return [
        change
        for stage, scores, probed in zip(result.stages[1:], result.scores[1:], probes[1:], strict=True)
        for change in base.compare(
            stage.name, scores, probed, checks.get(stage.name, []), stage.name in other_tokenizer
        )
    ]


@dataclass(frozen=True)
class Baseline:
    """The base model's scores."""

    scores: Scores
    probes: Mapping[str, ProbeScore]
    general: Sequence[str]
    headlines: Mapping[str, str]
    """The score that counts, for each task of generation."""
    checks: Sequence[CheckedAnswer] = ()
    """Its answers to the chat checks, if it is a chat model."""
    questions: QuestionSets = field(default_factory=dict)

    def compare(
        self,
        stage: str,
        scores: Scores,
        probes: Mapping[str, ProbeScore],
        checks: Sequence[CheckedAnswer] = (),
        in_bits: bool = False,
    ) -> Iterator[Change]:
        """The change of each task and general text, of general texts together, and of probes and checks.

        `scores`, `probes` and `checks` are those of the model at `stage`. `in_bits` compares texts in bits
        per byte instead of perplexity, for a model with another tokenizer.
        """
        for name in scores:
            if name in self.headlines:
                yield self._of_answers(stage, name, scores[name])
            else:
                role: Role = "general" if name in self.general else "task"
                yield text_change(stage, name, role, [name], self.scores, scores, in_bits)
        if len(self.general) > 1:
            yield text_change(stage, ALL_GENERAL, "overall", self.general, self.scores, scores, in_bits)
        yield from self._of_questions(stage, scores)
        for name, score in probes.items():
            yield self._of_probe(stage, name, score)
        if self.checks:
            for group, tally in tallies(self.checks, checks).items():
                yield _checks_change(stage, group, tally)

    def _of_answers(self, stage: str, name: str, scores: Any) -> Change:
        headline, base = self.headlines[name], self.scores[name]
        old, new = base.samples(headline), scores.samples(headline)
        return Change(
            stage=stage,
            name=name,
            role="task",
            quantity=ANSWER_QUANTITIES[headline],
            before=old.score,
            after=new.score,
            **_judged(_gap({name: old}, {name: new}), higher_is_better=True),
            **Flips.between(base.exact_match, scores.exact_match)._asdict(),
        )

    def _of_questions(self, stage: str, scores: Scores) -> Iterator[Change]:
        base = question_samples(self.questions, self.scores)
        for name, new in question_samples(self.questions, scores).items():
            old = base[name]
            yield Change(
                stage=stage,
                name=f"{name} questions",
                role="questions",
                quantity=QUESTIONS_RIGHT,
                before=old.score,
                after=new.score,
                **_judged(_gap({name: old}, {name: new}), higher_is_better=True),
                **Flips.between(old.values.tolist(), new.values.tolist())._asdict(),
            )

    def _of_probe(self, stage: str, name: str, score: ProbeScore) -> Change:
        old, new = self.probes[name].metrics[score.headline], score.metrics[score.headline]
        gap, flips = Estimate(new.value - old.value), {}
        if old.per_row and new.per_row:
            gap = _gap({name: _mean_of(old.per_row)}, {name: _mean_of(new.per_row)})
            if new.higher_is_better and {*old.per_row, *new.per_row} <= {0, 1}:
                flips = Flips.between(old.per_row, new.per_row)._asdict()
        return Change(
            stage=stage,
            name=name,
            role="probe",
            quantity=score.headline,
            before=old.value,
            after=new.value,
            **_judged(gap, new.higher_is_better),
            **flips,
        )


def _checks_change(stage: str, group: str, tally: Tally) -> Change:
    verdict: Verdict = "cannot tell"
    if tally.is_clear_loss:
        verdict = "worse"
    elif Tally(tally.asked, tally.after, lost=tally.gained, gained=tally.lost).is_clear_loss:
        verdict = "better"
    return Change(
        stage=stage,
        name=f"chat: {group}",
        role="checks",
        quantity=CHECKS_PASSED,
        before=tally.before,
        after=tally.after,
        change=tally.after - tally.before,
        interval=None,
        verdict=verdict,
        lost=tally.lost,
        gained=tally.gained,
    )


def text_change(
    stage: str,
    name: str,
    role: Role,
    texts: Sequence[str],
    base: Scores,
    later: Scores,
    in_bits: bool = False,
) -> Change:
    """The change of `texts` together, from the scores `base` to the scores `later`.

    `stage`, `name` and `role` label it. It is in perplexity, or with `in_bits` in bits per byte.
    """

    def samples(of: Scores) -> dict[str, Samples]:
        return {text: of[text].samples() if in_bits else _nats_per_token(of[text]) for text in texts}

    old, new = samples(base), samples(later)
    before, after = (fmean(of.score for of in side.values()) for side in (old, new))
    gap = _gap(old, new)
    # Losses are averaged, so the interval is found for the logarithm of a perplexity.
    relative: Callable[[float], float] = (lambda bits: bits / before) if in_bits else math.expm1
    return Change(
        stage=stage,
        name=name,
        role=role,
        quantity=BITS_PER_BYTE if in_bits else PERPLEXITY,
        before=before if in_bits else math.exp(before),
        after=after if in_bits else math.exp(after),
        **_judged(gap, higher_is_better=False, scale=relative),
    )


def _nats_per_token(windows: Any) -> Samples:
    loss, tokens = np.array(windows.loss), np.array(windows.tokens, float)
    return Samples(loss, tokens, float(loss.sum() / tokens.sum()), windows.samples().documents)


def _mean_of(rows: Sequence[float]) -> Samples:
    return Samples(np.array(rows), np.ones(len(rows)), fmean(rows))


def _gap(old: Mapping[str, Samples], new: Mapping[str, Samples]) -> Estimate:
    """Each set counts the same. These are two given models, so only the choice of rows adds to the error."""
    return difference(Contender([new]), Contender([old]), dict.fromkeys(old, 1 / len(old)))


def _judged(gap: Estimate, higher_is_better: bool, scale: Callable[[float], float] = float) -> dict[str, Any]:
    verdict: Verdict = "cannot tell"
    if gap.excludes_zero:
        verdict = "better" if (gap.mean > 0) == higher_is_better else "worse"
    interval = None if gap.margin is None else (scale(gap.mean - gap.margin), scale(gap.mean + gap.margin))
    return {"change": scale(gap.mean), "interval": interval, "verdict": verdict}
