"""What a result keeps of its questions, which is none of their text, and the figures that follow."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from clbench.data.questions import Question, Role
from clbench.results.outcome import Samples
from clbench.results.record import Record

QUESTION_ACCURACY = "question_accuracy"

Marks = list[Literal[0, 1]]
Stage = Mapping[str, Any]


class QuestionMarks(Record):
    """The part of a task's scores at one stage that says which of its questions were answered right."""

    right: Marks | None = Field(default=None, exclude_if=lambda marks: marks is None)
    right_with_passage: Marks | None = Field(default=None, exclude_if=lambda marks: marks is None)
    """Only a run's base model is also asked with each question's passage in its prompt."""


class QuestionSet(Record):
    fingerprint: str
    roles: list[Role] = Field(min_length=1)

    @classmethod
    def of(cls, questions: Sequence[Question]) -> Self:
        """Roles are left out of the fingerprint, because they depend on the other tasks and their order."""
        content = json.dumps([(of.text, of.choices, of.answer, of.passage) for of in questions])
        fingerprint = hashlib.sha256(content.encode()).hexdigest()
        return cls(fingerprint=fingerprint, roles=[question.role for question in questions])

    def marks_of(self, role: Role, marks: Sequence[int] | None) -> list[int]:
        if marks is None:
            return []
        return [mark for mark, own in zip(marks, self.roles, strict=True) if own == role]


QuestionSets = Mapping[str, QuestionSet]
"""By the name of the task or general text."""


def counted(sets: QuestionSets) -> list[str]:
    """The names that have an accuracy. A question whose answer is corrected counts towards none."""
    return [name for name, of in sets.items() if "plain" in of.roles]


def question_samples(sets: QuestionSets, stage: Stage, field: str = "right") -> dict[str, Samples]:
    """In percent, for each text whose questions were asked at `stage`."""
    found = {}
    for name, of in sets.items():
        if name in stage and (marks := of.marks_of("plain", getattr(stage[name], field))):
            values = 100.0 * np.array(marks)
            found[name] = Samples(values, np.ones_like(values), fmean(values))
    return found


def question_matrices(sets: QuestionSets, stages: Sequence[Stage]) -> dict[str, list[list[Any]]]:
    """Nothing, or the one matrix of `stages` by the `counted` names."""
    if not (names := counted(sets)):
        return {}
    rows = (question_samples(sets, stage) for stage in stages)
    return {QUESTION_ACCURACY: [[row[name].score if name in row else None for name in names] for row in rows]}


def mean_accuracy(
    sets: QuestionSets, stage: Stage, tasks: Sequence[str], field: str = "right"
) -> float | None:
    """Over those of `tasks` that have questions. None unless all of those were asked."""
    names, samples = [name for name in counted(sets) if name in tasks], question_samples(sets, stage, field)
    return fmean(samples[name].score for name in names) if names and samples.keys() >= set(names) else None


def share_given(role: Role, sets: QuestionSets, stage: Stage) -> float | None:
    """How often the answer to a corrected question is the `new` or the `stale` one, in percent."""
    marks = [
        mark for name, of in sets.items() if name in stage for mark in of.marks_of(role, stage[name].right)
    ]
    return 100 * fmean(marks) if marks else None


def question_faults(sets: QuestionSets, stages: Sequence[Stage]) -> Iterator[str]:
    for index, stage in enumerate(stages):
        for name, scores in stage.items():
            if name in sets and scores.right is None and index in (0, len(stages) - 1):
                yield f"scores[{index}].{name} lacks the answers to its questions"
            count = len(sets[name].roles) if name in sets else 0
            for marks in (scores.right, scores.right_with_passage):
                if marks is not None and len(marks) != count:
                    yield f"scores[{index}].{name} has {len(marks)} answers to {count} questions"
