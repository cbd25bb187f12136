import copy

import pytest
import torch
from torch import nn

from clbench import Example, Phase, Strategy, Traits, UserError
from clbench.data.examples import lazy
from clbench.kinds.base import Task
from clbench.training.optimizer import lr_factor
from helpers import CAUSAL, SMALL, Bench

EXACT = SMALL | {"dropout": False, "schedule": "constant", "warmup": 0}


def test_one_target_at_loss_4_and_three_at_loss_1_make_1_75(corpora, tiny):
    bench = Bench("cpt", corpora, tiny("gpt2"), **EXACT, micro_batch_size=1)
    bench.kind.weighted_loss = lambda output, batch, weights: (
        (output.logits.sum(-1) * 0 + batch.targets) @ weights
    )
    bench.tasks[0] = Task(bench.tasks[0].info, lazy([Example((4,), 0), Example((1, 1, 1), 0)]), lazy([]))
    assert bench.train(0) == [1.75]


class Pulled(Strategy):
    """Has a penalty, and a weight whose gradient comes from that alone."""

    def __init__(self, settings=None):
        super().__init__(settings)
        self.weight = nn.Parameter(torch.tensor(3.0))
        self.gradients = []
        self.weight.register_post_accumulate_grad_hook(
            lambda weight: self.gradients.append(weight.grad.item())
        )

    def penalty(self, model, output, ctx):
        return self.weight.square()


@pytest.mark.parametrize("micro_batch_size", [1, 3])
def test_accumulation_gives_the_same_update_with_the_penalty_counted_once(corpora, tiny, micro_batch_size):
    whole, parts = (
        Bench(
            [Pulled], corpora, tiny("llama"), **EXACT | {"train_size": 4, "lr": 1e-3}, micro_batch_size=size
        )
        for size in (4, micro_batch_size)
    )
    assert parts.train(0) == pytest.approx(whole.train(0), abs=1e-5)
    assert parts.strategy.gradients[-1] == pytest.approx(6)
    torch.testing.assert_close(parts.weights(), whole.weights(), atol=5e-5, rtol=0)


class PulledOnce(Pulled):
    traits = Traits(penalty_on_weights=True)


def test_a_penalty_on_weights_is_computed_once_a_step_for_the_same_update(corpora, tiny):
    def outcome(second):
        settings = EXACT | {"train_size": 8, "lr": 1e-3, "micro_batch_size": 1}
        bench, curves = Bench([Pulled, second], corpora, tiny("llama"), **settings), {}
        bench.grow(0)
        losses = bench.loop.train_task(bench.tasks[0], bench.cost, curves=curves)
        return losses, curves, bench.plan.strategy.by_name[second.__name__.lower()].gradients

    class PulledToo(Pulled):
        pass

    (losses, curves, gradients), (plain_losses, plain_curves, plain) = outcome(PulledOnce), outcome(PulledToo)
    assert gradients == pytest.approx([6, 2 * (3 - 1e-3)]) and len(plain) == 8
    assert curves["penalty"] == pytest.approx({1: 18, 2: 2 * (3 - 1e-3) ** 2})
    assert losses == pytest.approx(plain_losses, abs=1e-5)
    assert curves["loss"] == pytest.approx(plain_curves["loss"], abs=1e-5)


@pytest.mark.parametrize("family", CAUSAL)
def test_the_loop_equals_a_plain_torch_loop(corpora, tiny, family):
    settings = {
        "train_size": 4,
        "epochs": 4,
        "lr": 1e-3,
        "max_grad_norm": 0.1,
        "gradient_checkpointing": True,
    }
    bench = Bench("cpt", corpora, tiny(family), **EXACT | settings)
    peer = copy.deepcopy(bench.model.backbone).eval()
    labels = nn.utils.rnn.pad_sequence(
        [torch.tensor([0, *w.tokens]) for w in bench.tasks[0].train], True, -100
    )
    optimizer, expected = torch.optim.AdamW(peer.parameters(), 1e-3, weight_decay=0), []
    for _ in range(4):
        loss = peer(labels.clamp_min(0), labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(peer.parameters(), 0.1)
        optimizer.step()
        expected.append(loss.item())
    assert bench.train(0) == pytest.approx(expected, abs=1e-4)


def test_checkpointing_recomputes_and_gives_an_inner_block_the_same_update(corpora, tiny):
    class LastBlock(Strategy):
        def phases(self, model, task):
            return [Phase(model.backbone.transformer.h[-1].parameters())]

    def outcome(on):
        bench, passes = Bench([LastBlock], corpora, tiny("gpt2"), **SMALL, gradient_checkpointing=on), []
        bench.model.backbone.transformer.h[-1].ln_1.register_forward_hook(lambda *_: passes.append(1))
        before = bench.weights()
        bench.train(0)
        return {name: weight - before[name] for name, weight in bench.weights().items()}, len(passes)

    (with_it, passes_with), (without, passes_without) = outcome(True), outcome(False)
    torch.testing.assert_close(with_it, without)
    assert all(bool(change.any()) == (".h.1." in name) for name, change in with_it.items())
    assert passes_with == 2 * passes_without


def test_the_schedule(corpora, tiny):
    settings = Bench("cpt", corpora, tiny("gpt2"), **SMALL).kind.settings
    cosine = [lr_factor(step, 21, settings.model_copy(update={"warmup": 0.08})) for step in range(21)]
    assert (cosine[0], cosine[1], cosine[11]) == pytest.approx((0.5, 1, 0.5))
    assert 0 < cosine[-1] < 0.01
    linear = settings.model_copy(update={"warmup": 0, "schedule": "linear"})
    assert [lr_factor(step, 4, linear) for step in range(4)] == [1, 0.75, 0.5, 0.25]


def test_a_step_without_targets_is_skipped_not_logged_as_zero(corpora, tiny):
    class OneWindow(Strategy):
        def examples(self, data, ctx):
            return [data[0], *(row.weighted([0] * len(row.tokens)) for row in data[1:])]

    (loss,) = Bench([OneWindow], corpora, tiny("gpt2"), **SMALL).train(0)
    assert loss > 1


def test_a_non_finite_loss_stops_the_run_and_leaves_no_result(run_language, tmp_path):
    class Exploding(Strategy):
        def penalty(self, model, output, ctx):
            return float("nan") if (ctx.task.index, ctx.step) == (1, 2) else 0.0

    with pytest.raises(UserError, match=r"diverged: the loss is nan at step 3 of 'sea'.*lower learning rate"):
        run_language(Exploding)
    assert not list(tmp_path.rglob("result.json"))


def test_the_seed_changes_the_numbers_but_not_the_rows(run_language, tmp_path):
    first, again, other = (
        run_language("cpt", seed=seed, out=tmp_path / str(n)) for n, seed in enumerate((1, 1, 2))
    )
    assert first.scores == again.scores
    assert first.scores[1:] != other.scores[1:]
    assert (first.scores[0], first.data_fingerprint) == (other.scores[0], other.data_fingerprint)


def test_a_strategys_own_passes_are_counted_and_its_draws_shift_nothing(run_language):
    class Looking(Strategy):
        def begin_task(self, model, data, ctx):
            torch.rand(5)
            teacher = copy.deepcopy(model)
            for batch in ctx.batches(data):
                teacher(batch.inputs)

    plain, looking = run_language("cpt"), run_language(Looking)
    tokens = sum(size.train_tokens for size in plain.data.values())
    assert (plain.cost.tokens_processed, plain.cost.tokens_supervised) == (tokens, tokens)
    assert (looking.cost.tokens_processed, looking.cost.tokens_supervised) == (2 * tokens, tokens)
    assert looking.scores == plain.scores


def test_no_scored_row_reaches_a_hook(corpora, tiny):
    seen = set()

    class Watching(Strategy):
        def weigh(self, example):
            seen.add(example)
            return example

    bench = Bench([Watching, "replay"], corpora, tiny("gpt2"), **SMALL)
    bench.train(0, 1, 2)
    assert {row.task for row in seen} == {-1, 0, 1, 2}
    scored = {row.tokens for task in bench.kind.scored_after(3) for row in task.eval if len(row.tokens) > 10}
    assert len(scored) >= 12
    assert not scored & {row.tokens for row in seen}


@pytest.mark.parametrize("method", ["general_text", "earlier_tasks"])
def test_other_data_must_be_declared(run_language, method):
    class Undeclared(Strategy):
        def begin_task(self, model, data, ctx):
            getattr(ctx, method)()

    with pytest.raises(UserError, match="must declare"):
        run_language(Undeclared)
