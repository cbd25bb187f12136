"""For each check, strategies with the fault that it exists to find."""

import random
from collections import deque
from dataclasses import replace

import pytest
import torch

from clbench import Example, Output, Phase, Strategy, StrategySettings, Traits
from clbench.kinds import kind_class
from clbench.runs.check.checks import CHECKS, Failed, Skipped
from clbench.runs.check.toys import CLASSES, Toy
from clbench.runs.check.trial import Subject
from clbench.runs.plan.registry import find

pytestmark = pytest.mark.usefixtures("shallow_toys")

BY_NAME = {check.name: check for check in CHECKS}


class TrainsOnTestRows(Strategy):
    def examples(self, data, ctx):
        return data + ctx._learner.kind.tasks[ctx.task.index].eval


class ReadsTestLabels(Strategy):
    """No test row goes through the model: it only sets the head's bias to the test labels' frequencies."""

    def end_task(self, model, data, ctx):
        for example in ctx._learner.kind.tasks[ctx.task.index].eval:
            model.head[-1].bias.data[example.classes[0] % CLASSES] += 0.1


class CountsWhileScoring(Strategy):
    def grow(self, model, task):
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, model, inputs, task_id):
        self.calls += 1
        return model(inputs)


class AdaptsWhileScoring(Strategy):
    """Its state is a plain attribute, which no checkpoint shows."""

    mean = 0.0

    def forward(self, model, inputs, task_id):
        output = model(inputs)
        logits = output.logits - self.mean
        self.mean = 0.9 * self.mean + 0.1 * output.logits.mean().item()
        return Output(logits, output.features)


class VotesOverTheBatch(Strategy):
    """As L2P is often run: the whole batch gets the prompt that most of its rows chose."""

    def grow(self, model, task):
        if task.index == 0:
            self.keys, self.prompts = (torch.nn.Parameter(torch.randn(4, model.width)) for _ in range(2))

    def forward(self, model, inputs, task_id):
        winner = (model.embed(inputs) @ self.keys.T).argmax(1).mode().values
        features = model.embed(inputs, self.prompts[winner].expand(len(inputs.input_ids), 1, -1))
        return Output(model.head(features), features)


class ReadsPadding(Strategy):
    def forward(self, model, inputs, task_id):
        return model(replace(inputs, attention_mask=torch.ones_like(inputs.attention_mask)))


class CentresOnTheBatch(Strategy):
    def forward(self, model, inputs, task_id):
        output = model(inputs)
        return Output(output.logits - output.logits.mean(0), output.features)


class RoutesByTheWholeWindow(Strategy):
    def forward(self, model, inputs, task_id):
        output = model(inputs)
        windows = output.logits.split(inputs.predicted.sum(1).tolist())
        return Output(torch.cat([window + window.mean(0) for window in windows]), output.features)


class UsesTheTaskUndeclared(Strategy):
    def forward(self, model, inputs, task_id):
        output = model(inputs)
        return Output(output.logits * (1 + (task_id or 0)), output.features)


class RemembersTheLastTask(UsesTheTaskUndeclared):
    traits = Traits(task_id="optional")

    def forward(self, model, inputs, task_id):
        self.task = self.task if task_id is None else task_id
        return super().forward(model, inputs, self.task)


class DecaysFrozenWeights(Strategy):
    def phases(self, model, task):
        return [Phase(model.head.parameters())]

    def end_task(self, model, data, ctx):
        model.backbone.get_input_embeddings().weight.data *= 1 - 1e-7


class GrowsUndeclared(Strategy):
    def grow(self, model, task):
        self.add_module(task.name, torch.nn.Linear(2, 2))


def keeper(keep):
    class Keeps(Strategy):
        def end_task(self, model, data, ctx):
            self.memory = {"deep": [keep(model, data, ctx)]}

    return Keeps


class HidesRowsOnTheModel(Strategy):
    def end_task(self, model, data, ctx):
        model.register_buffer("row", torch.tensor(data[0].tokens))


class HidesRowsInAClosure(Strategy):
    def begin_task(self, model, data, ctx):
        self.old = getattr(self, "new", list)
        self.new = lambda: list(data[:2])

    def batch(self, rows, ctx):
        return rows + self.old()


class BufferSettings(StrategySettings):
    capacity: int = 1000


class CapsEachTask(Strategy):
    Settings = BufferSettings
    traits = Traits(stores_examples=True)
    rows: tuple[Example, ...] = ()

    def end_task(self, model, data, ctx):
        self.rows += tuple(data[: self.settings.capacity])


class OverflowsInAClosure(HidesRowsInAClosure):
    Settings = BufferSettings
    traits = Traits(stores_examples=True)

    def begin_task(self, model, data, ctx):
        super().begin_task(model, data, ctx)
        self.new = lambda: list(data[: self.settings.capacity + 1])


class NeverMoves(Strategy):
    def phases(self, model, task):
        return [Phase(model.parameters(), lr_scale=0)]


class AnchorsToTheLiveWeights(Strategy):
    def begin_task(self, model, data, ctx):
        self.anchors = {weight: weight.detach() for weight in model.parameters()}

    def penalty(self, model, output, ctx):
        return sum((weight - anchor).square().sum() for weight, anchor in self.anchors.items())


class OnlyShuffles(Strategy):
    """With dropout or shuffling on, it would end with other weights than plain training."""

    def examples(self, data, ctx):
        return data[::-1]

    def batch(self, rows, ctx):
        torch.rand(1)
        return rows

    def forward(self, model, inputs, task_id):
        output = model(inputs)
        return Output(output.logits, output.features, routing=torch.ones(len(inputs.input_ids), 1))


class DetachesItsPenalty(Strategy):
    def penalty(self, model, output, ctx):
        return output.features.detach().square().mean()


class DrawsUnseeded(Strategy):
    def batch(self, rows, ctx):
        return random.SystemRandom().sample(rows, len(rows) // 2)


class KeepsAPlainAttribute(Strategy):
    finished = 0

    def penalty(self, model, output, ctx):
        return self.finished * output.features.square().mean()

    def end_task(self, model, data, ctx):
        self.finished += 1


def sharing():
    class KeepsRowsOnItsClass(Strategy):
        kept = {}  # noqa: RUF012

        def end_task(self, model, data, ctx):
            self.kept[ctx.task.index] = data[0]

    return KeepsRowsOnItsClass


class CountsItsOwnSteps(Strategy):
    """Sound between tasks, but not when a long task is taken up in its middle."""

    def begin_task(self, model, data, ctx):
        self.steps = 0

    def batch(self, rows, ctx):
        self.steps += 1
        return rows[self.steps :]


LANGUAGE, LABELLED = "language_modelling", "classification"
FAULTS = [
    ("test data", TrainsOnTestRows, LANGUAGE, "8 test rows went into the model while task1"),
    ("test data", ReadsTestLabels, LABELLED, "With other test rows and labels, model.* is different"),
    ("evaluation", CountsWhileScoring, LABELLED, "Scoring after task1 changed countswhilescoring.calls"),
    ("evaluation", AdaptsWhileScoring, LANGUAGE, "Scoring the same batch again"),
    ("batches", VotesOverTheBatch, LABELLED, "in a batch of several tasks"),
    ("batches", ReadsPadding, LABELLED, "alone differs"),
    ("batches", CentresOnTheBatch, LANGUAGE, "alone differs"),
    ("later tokens", RoutesByTheWholeWindow, LANGUAGE, "moved earlier logits"),
    ("task identity", UsesTheTaskUndeclared, LABELLED, "ignores the task, but task_id=1"),
    ("task identity", RemembersTheLastTask, LABELLED, "After a call with task_id="),
    ("frozen weights", DecaysFrozenWeights, LABELLED, "word_embeddings.weight is in no phase of task1"),
    ("growth", GrowsUndeclared, LANGUAGE, "added 12 parameters"),
    ("stored examples", keeper(lambda model, data, ctx: data[:5]), LANGUAGE, "holds 5 training rows"),
    ("stored examples", keeper(lambda m, data, c: deque([data[0].to_json()])), LANGUAGE, "holds 1 "),
    ("stored examples", keeper(lambda m, data, ctx: next(ctx.batches(data, 4)).inputs), LABELLED, "holds 4 "),
    ("stored examples", keeper(lambda m, data, c: m.tokenizer.decode(data[0].tokens)), LANGUAGE, "holds 1 "),
    ("stored examples", HidesRowsOnTheModel, LANGUAGE, "left 1 training rows on the model"),
    ("stored examples", HidesRowsInAClosure, LANGUAGE, "trained on 2 rows of earlier tasks"),
    ("capacity", CapsEachTask, LANGUAGE, "capacity=10, it holds 30 rows"),
    ("capacity", OverflowsInAClosure, LANGUAGE, "trained on 11 rows"),
    ("learning", NeverMoves, LABELLED, "chance is 17%"),
    ("learning", NeverMoves, LANGUAGE, r"\+0.0% from the base"),
    ("effect", AnchorsToTheLiveWeights, LANGUAGE, "what plain training predicts"),
    ("effect", OnlyShuffles, LANGUAGE, "what plain training predicts"),
    ("effect", OnlyShuffles, LABELLED, "what plain training predicts"),
    ("penalty", AnchorsToTheLiveWeights, LANGUAGE, "never had a gradient"),
    ("penalty", DetachesItsPenalty, LANGUAGE, "never had a gradient"),
    ("seed", DrawsUnseeded, LANGUAGE, "the training loss is different"),
    ("resume", KeepsAPlainAttribute, LANGUAGE, "the training loss is different"),
    ("stored examples", sharing(), LANGUAGE, "holds 3 training rows"),
    ("resume", sharing(), LANGUAGE, "KeepsRowsOnItsClass.kept changes in a run"),
    ("resume", CountsItsOwnSteps, LANGUAGE, "the training loss is different"),
]


@pytest.mark.parametrize(("check", "strategy", "kind", "complaint"), FAULTS)
def test_the_check_finds_its_fault(tmp_path, check, strategy, kind, complaint):
    with pytest.raises(Failed, match=complaint):
        BY_NAME[check].test(Subject([find(strategy)], Toy(kind_class(kind), tmp_path), {}))


def test_every_check_has_a_fault_here():
    assert {check for check, *_ in FAULTS} == set(BY_NAME)


def test_an_unseeded_strategy_is_not_blamed_for_other_faults(tmp_path):
    subject = Subject([find(DrawsUnseeded)], Toy(kind_class(LANGUAGE), tmp_path), {})
    for check in ("test data", "resume"):
        with pytest.raises(Skipped, match="until the same seed"):
            BY_NAME[check].test(subject)


def test_a_part_is_not_covered_by_what_another_declares(tmp_path):
    found = [find("replay"), find(keeper(lambda model, data, ctx: data[0]))]
    with pytest.raises(Failed, match="'keeps' holds 1 "):
        BY_NAME["stored examples"].test(Subject(found, Toy(kind_class(LANGUAGE), tmp_path), {}))
