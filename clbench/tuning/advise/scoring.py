"""Scores a trial's model on validation rows, and the chosen ones on test rows."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from clbench.config.kinds import LANGUAGE_MODELLING
from clbench.data.selection import select_to_score
from clbench.data.sources import Source
from clbench.evaluation.chatting import chat_answers
from clbench.evaluation.scoring import evaluate
from clbench.kinds.base import Kind, Task
from clbench.results.baseline import Baseline
from clbench.results.language_modelling import mean_perplexity
from clbench.results.questions import mean_accuracy
from clbench.runs.plan.planner import Plan
from clbench.training.learner import Learner
from clbench.training.processes import Processes, resolve_precision
from clbench.training.weights import replace_weights


def load_learner(plan: Plan) -> Learner:
    device = Processes().device
    plan.load_weights()
    precision = resolve_precision(plan.kind.settings.precision, device)
    return Learner(plan.kind, plan.strategy, device, precision)


def learning(learner: Learner) -> tuple[float, float | None]:
    """The geometric mean of the tasks' perplexities, and the percentage of their questions that is right."""
    kind: Any = learner.kind
    with learner.scoring():
        if kind.description is LANGUAGE_MODELLING:
            scores = kind.score(learner, kind.tasks, lambda _: None)
        else:  # Conversations are scored as plain windows, because writing their answers would take too long.
            scores = {
                task.info.name: kind.score_windows(learner, task, lambda _: None) for task in kind.tasks
            }
    return mean_perplexity(scores, list(scores)), mean_accuracy(kind.question_sets(), scores, list(scores))


class TestRows:
    """Judges a model as `clbench measure` would."""

    def __init__(self, plan: Plan, general_chats: Sequence[Source]) -> None:
        """Scores the base model of `plan`."""
        self._tasks = [rows.name for rows in plan.data.tasks]
        self._chats = [select_to_score(source, plan.kind.settings.eval_size) for source in general_chats]
        learner = load_learner(plan)
        kind, general = self._judging_kind(plan), [rows.name for rows in plan.data.general]
        scores, probes = evaluate(kind, learner, kind.scored_after(0))
        self._base = Baseline(
            scores, probes, general, kind.headlines(), chat_answers(learner), kind.question_sets()
        )

    def _judging_kind(self, plan: Plan) -> Kind:
        kind = copy.copy(plan.kind)
        if self._chats:
            kind.read([*plan.data.tasks, *self._chats], plan.data.general, [])
        return kind

    def report(self, plan: Plan, weights: Mapping[str, Tensor], stage: str) -> dict[str, Any]:
        """The figures of a `Choice`, for the model of `plan` with these `weights`. `stage` names it."""
        learner, base = load_learner(plan), self._base
        learner.grow_to(len(self._tasks), plan.request.seed)
        replace_weights(learner, weights, keep=False)
        kind = self._judging_kind(plan)
        scores, probes = evaluate(kind, learner, kind.scored_after(0))
        return {
            "changes": list(base.compare(stage, scores, probes, chat_answers(learner))),
            "domain_ppl": mean_perplexity(scores, self._tasks),
            "general_ppl": mean_perplexity(scores, base.general),
            "base_domain_ppl": mean_perplexity(base.scores, self._tasks),
            "base_general_ppl": mean_perplexity(base.scores, base.general),
            "right_answers": mean_accuracy(base.questions, scores, self._tasks),
            "base_right_answers": mean_accuracy(base.questions, base.scores, self._tasks),
        }


def count_tokens(tasks: list[Task]) -> int:
    return sum(len(row.context) + len(row.tokens) for task in tasks for row in task.eval)
