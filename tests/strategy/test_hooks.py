"""The hooks around a step and after a task, and what `ctx` offers in them."""

import math
import re

import pytest
import torch

import clbench
from clbench import Strategy, StrategySettings, Traits, UserError
from helpers import SMALL, Bench

PLAIN = SMALL | {"dropout": False, "batch_size": 8}


def bench_of(cls, corpora, tiny, **settings):
    return Bench([cls], corpora, tiny("gpt2"), **PLAIN | settings)


def test_step_hooks_run_once_a_step_however_it_is_cut(corpora, tiny):
    calls = []

    class Watch(Strategy):
        def penalty(self, model, output, ctx):
            calls.append(("penalty", ctx.step, len(ctx.batch.examples)))
            return 0.0

        def gradients(self, model, ctx):
            calls.append(("gradients", ctx.step, len(ctx.batch.examples)))

        def after_step(self, model, ctx):
            calls.append(("after_step", ctx.step, len(ctx.batch.examples)))

    bench_of(Watch, corpora, tiny, micro_batch_size=4).train(0)
    one_step = [("penalty", 4), ("penalty", 4), ("gradients", 8), ("after_step", 8)]
    assert calls == [(hook, step, rows) for step in range(2) for hook, rows in one_step]


def test_gradients_are_whole_and_not_yet_clipped(corpora, tiny):
    pairs = []

    class Recompute(Strategy):
        def gradients(self, model, ctx):
            weights = list(ctx.trainable().values())
            again = torch.autograd.grad(ctx.loss(ctx.batch), weights)
            pairs.append(([weight.grad.to_dense().clone() for weight in weights], list(again)))

    bench_of(Recompute, corpora, tiny, micro_batch_size=3, max_grad_norm=1e-4).train(0)
    assert len(pairs) == 2
    for seen, expected in pairs:
        torch.testing.assert_close(seen, expected, atol=1e-6, rtol=1e-4)


def test_the_moments_are_adams(corpora, tiny):
    found = {}

    class Read(Strategy):
        def after_step(self, model, ctx):
            if ctx.step == 0:
                name, weight = list(ctx.trainable().items())[-1]
                found.update(gradient=weight.grad.clone(), moments=[m.clone() for m in ctx.moments()[name]])

    bench_of(Read, corpora, tiny).train(0)
    gradient = found["gradient"]
    assert gradient.any()
    torch.testing.assert_close(found["moments"], [0.1 * gradient, 0.001 * gradient**2], atol=0, rtol=1e-4)


@pytest.mark.parametrize("declared", [True, False])
def test_the_teacher_is_the_model_before_the_task(corpora, tiny, declared):
    teachers = []

    class Pupil(Strategy):
        traits = Traits(uses_teacher=declared)

        def penalty(self, model, output, ctx):
            if not declared:
                ctx.teacher()
            return 0

        def end_task(self, model, data, ctx):
            teachers.append({name: w.clone() for name, w in ctx.teacher().named_parameters()})

    bench, before = bench_of(Pupil, corpora, tiny), []
    for task in range(2):
        before.append(bench.weights())
        bench.train(task)
    torch.testing.assert_close(teachers, before, atol=0, rtol=0)


@pytest.mark.parametrize("go_on", [False, True])
def test_consolidated_weights_are_scored_and_trained_on_only_if_asked(corpora, tiny, go_on):
    class Halve(Strategy):
        def consolidate(self, model, ctx):
            return {name: weight / 2 for name, weight in ctx.trainable().items()}, go_on

    halved, plain = bench_of(Halve, corpora, tiny), bench_of("cpt", corpora, tiny)
    assert halved.train(0) == pytest.approx(plain.train(0), abs=1e-5)
    torch.testing.assert_close(
        halved.weights(), {n: w / 2 for n, w in plain.weights().items()}, atol=2e-3, rtol=0
    )
    assert (halved.train(1) == pytest.approx(plain.train(1), abs=1e-3)) != go_on


@pytest.mark.parametrize(
    ("returned", "message"),
    [({}, "whether training goes on"), (({"nothing": torch.zeros(2)}, True), "does not have")],
)
def test_a_wrong_consolidation_is_explained(corpora, tiny, returned, message):
    class Wrong(Strategy):
        def consolidate(self, model, ctx):
            return returned

    with pytest.raises(UserError, match=message):
        bench_of(Wrong, corpora, tiny).train(0)


def test_only_its_use_costs_a_copy_of_the_model(run_language):
    class Named(StrategySettings):
        teacher: bool = False

    class Asking(Strategy):
        Settings = Named

        def end_task(self, model, data, ctx):
            if self.settings.teacher:
                ctx.teacher()

    assert run_language(Asking, tasks="farm").cost.stored_bytes == 0
    with pytest.raises(UserError, match="uses_teacher=True"):
        run_language(Asking, {"asking.teacher": True}, tasks="farm")


def test_a_teacher_that_is_first_asked_for_in_the_second_task_has_the_consolidated_weights(run_language):
    class Distilling(Strategy):
        def penalty(self, model, output, ctx):
            return ctx.teacher().embed(ctx.batch.inputs).square().mean() if ctx.task.index else 0

    class Declaring(Distilling):
        traits = Traits(uses_teacher=True)

    asked, declared = (run_language([cls, "wise_ft"], tasks="farm,sea") for cls in (Distilling, Declaring))
    assert asked.training_loss == declared.training_loss


def test_a_teacher_is_refused_once_its_weights_have_been_written_to(run_language):
    class Halving(Strategy):
        def begin_task(self, model, data, ctx):
            next(model.parameters()).data.mul_(0.5)
            ctx.teacher()

    with pytest.raises(UserError, match="uses_teacher=True"):
        run_language(Halving, tasks="farm")


class Tally:
    def __init__(self):
        self.gradients = []

    def add(self, step):
        self.gradients.append(step)


def test_a_hook_is_called_although_a_helper_uses_its_name(corpora, tiny):
    class Counting(Strategy):
        def begin_task(self, model, data, ctx):
            self.tally = Tally()

        def gradients(self, model, ctx):
            self.tally.add(ctx.step)

    bench = bench_of(Counting, corpora, tiny)
    bench.train(0)
    assert bench.strategy.tally.gradients == [0, 1]


@pytest.mark.parametrize(
    ("hook", "member", "expected"),
    [
        ("gradients", lambda self, model: None, "gradients(self, model, ctx)"),
        ("end_task", torch.no_grad()(lambda self, model, ctx: None), "end_task(self, model, data, ctx)"),
        ("search", {"lr": (0.1, 1)}, "search(self, kind)"),
    ],
)
def test_a_wrong_signature_is_refused_before_training(run_language, tmp_path, hook, member, expected):
    with pytest.raises(UserError, match=re.escape(expected)):
        run_language(type("Wrong", (Strategy,), {hook: member}))
    assert not list(tmp_path.glob("runs/*"))


def test_a_static_method_may_be_a_hook(corpora, tiny):
    class Constant(Strategy):
        @staticmethod
        def penalty(model, output, ctx):
            return 100.0

    assert min(bench_of(Constant, corpora, tiny).train(0)) > 100


class Logged(Strategy):
    def penalty(self, model, output, ctx):
        return 0.25

    def after_step(self, model, ctx):
        ctx.log("twice the step", 2 * ctx.step)


def test_curves_keep_the_loss_and_the_penalty_apart(run_language):
    result, plain = (run_language(s, PLAIN, tasks="farm") for s in (Logged, "cpt"))
    curves = result.curves["farm"]
    assert curves["penalty"] == {1: 0.25, 2: 0.25}
    assert curves["twice the step"] == {1: 0, 2: 2}
    assert list(curves["loss"].values()) == pytest.approx(plain.training_loss["farm"], abs=1e-4)
    assert clbench.load_result(result.path).curves == result.curves


def test_scores_inside_a_task_change_nothing_else(run_language):
    settings = {"batch_size": 4}
    plain, inside = (run_language("cpt", settings | more) for more in ({}, {"eval_every": 2}))
    assert inside.training_loss == plain.training_loss
    assert inside.metrics == plain.metrics
    assert [(stage.tasks_done, stage.step) for stage in inside.stages if stage.step] == [
        (0, 2),
        (1, 2),
        (2, 2),
    ]


def test_tensorboard_gets_the_curves_and_the_scores(run_language, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = run_language(Logged, PLAIN, tasks="farm,sea", log_to=["tensorboard"])
    [folder] = (tmp_path / "runs" / "tensorboard").iterdir()
    read = events.EventAccumulator(str(folder)).Reload()
    assert [(point.step, point.value) for point in read.Scalars("penalty")] == [
        (n, 0.25) for n in (1, 2, 3, 4)
    ]
    farm = [row[0] for row in result.matrices["perplexity"]]
    assert [point.value for point in read.Scalars("perplexity/farm")] == pytest.approx(farm)


def test_an_unknown_tracker_is_refused_before_training(run_language, tmp_path):
    with pytest.raises(UserError, match="tensorboard"):
        run_language("cpt", log_to=["tensorbord"])
    assert not list(tmp_path.glob("runs/*"))


def test_steering_reads_no_test_row_and_needs_its_trait(corpora, own_general, tiny, run_language):
    class Undeclared(Strategy):
        def end_task(self, model, data, ctx):
            ctx.general_rise()

    class Steering(Strategy):
        traits = Traits(steers_by_probes=True)

        def begin_task(self, model, data, ctx):
            ctx.log("before", ctx.general_rise())

        def end_task(self, model, data, ctx):
            ctx.log("after", ctx.general_rise())

    with pytest.raises(UserError, match="steers_by_probes"):
        run_language(Undeclared)
    result = run_language(Steering, stream=own_general, tasks="farm")
    [before], [after] = (result.curves["farm"][name].values() for name in ("before", "after"))
    base, trained = (row[-1] for row in result.matrices["perplexity"])
    assert before == pytest.approx(0, abs=1e-6)
    assert math.log1p(after) == pytest.approx(math.log(trained / base), abs=0.1)
    assert after != pytest.approx(trained / base - 1, abs=1e-5)

    kind = bench_of(Steering, corpora, tiny).kind
    assert len(kind.steering_texts()) == 5 and len(kind.scored_after(0)) == len(kind.tasks) + 1
    tested = {window.tokens for task in kind.scored_after(0) for window in task.eval}
    steering = {window.tokens for probe in kind.steering_texts() for window in probe.eval}
    assert steering
    assert not steering & (tested | {window.tokens for window in kind.general_text()})
