import json
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clbench import Example
from clbench.strategies.anchor import Samples
from clbench.strategies.parts.sampling import evenly_drawn, rows_that_fit, write
from clbench.training.context import TaskContext
from helpers import CAUSAL, SMALL, Bench


@given(st.lists(st.integers(0, 50), min_size=1, max_size=30).filter(any), st.integers(1, 200))
def test_each_token_is_drawn_within_one_of_its_due(probabilities, count):
    torch.manual_seed(count)
    drawn = Counter(evenly_drawn(torch.tensor([probabilities], dtype=torch.float64), count)[0].tolist())
    assert drawn.total() == count
    assert all(
        abs(drawn[token] - count * share / sum(probabilities)) < 1
        for token, share in enumerate(probabilities)
    )


def test_rare_tokens_are_drawn_as_often_as_is_due_on_average():
    torch.manual_seed(0)
    drawn = evenly_drawn(torch.tensor([0.01, 0.96, 0.03]).expand(20_000, 3), 4)
    assert (drawn.flatten().bincount() / drawn.numel()).tolist() == pytest.approx(
        [0.01, 0.96, 0.03], abs=2e-3
    )


@pytest.mark.parametrize("family", CAUSAL)
def test_the_draws_are_the_models_own_predictions_even_on_steered_text(corpora, tiny, family, monkeypatch):
    monkeypatch.setattr("clbench.strategies.parts.sampling._TOKENS_AT_ONCE", 200)
    model = Bench("anchor", corpora, tiny(family, initializer_range=0.5), **SMALL).model
    counts = torch.zeros(len(model.tokenizer)).index_fill(0, torch.tensor([7, 8, 9]), 1)
    texts, draws = write(model, 70, 5, 1000, counts)
    assert texts.shape == (70, 6) and set(texts.flatten().tolist()) == {7, 8, 9}
    expected = model.backbone(torch.nn.functional.pad(texts, (1, 0)).long()).logits[:, 1:-1].softmax(-1)
    found = torch.zeros_like(expected).scatter_add(2, draws.long(), torch.full(draws.shape, 1e-3))
    assert (found - expected).abs().max() < 1.1e-3 < expected.max() / 10


@pytest.mark.parametrize(("family", "changes"), [("gpt2", {}), ("llama", {"num_key_value_heads": 1})])
def test_on_a_gpu_a_batch_of_samples_takes_an_eighth_of_the_memory(corpora, tiny, family, changes):
    model, passes = Bench("anchor", corpora, tiny(family, **changes), **SMALL).model, []
    model.backbone.register_forward_hook(lambda _, __, output: passes.append(output))
    assert len(write(model, 50, 20, 1, None, gpu_memory=2**22)[0]) == 50
    last = passes[20]  # That of the first batch, which is a full one.
    taken = 5 * last.logits.nbytes + sum(part.keys.nbytes + part.values.nbytes for part in last.cache.layers)
    assert 0.95 * 2**19 < taken <= 2**19
    assert rows_that_fit(model, 20, gpu_memory=1) == 1


@pytest.mark.parametrize(("family", "changes"), [("gpt2", {}), ("cohere", {"logit_scale": 5.0})])
def test_soft_targets_have_the_gradient_of_the_kl_divergence(corpora, tiny, family, changes):
    bench = Bench("anchor", corpora, tiny(family, **changes), **SMALL)
    soft = Example((5, 6), -1, (2.0, 1.0), context=(4,), soft_targets=((7, 7, 7, 8), (9, 9, 3, 3)))
    assert Example.from_json(json.loads(json.dumps(soft.to_json()))) == soft
    batch = bench.kind.collate([soft, Example((11, 12), 0, (0.0, 1.0))])
    ours = TaskContext(bench.learner, bench.tasks[0].info, 0).loss(batch)

    first, second = (bench.model.backbone(torch.tensor([row])).logits[0] for row in ([0, 4, 5], [0, 11]))
    predicted = torch.cat([first[1:], second[1:]]).log_softmax(1)
    wanted = torch.zeros_like(predicted)
    wanted[[0, 0, 1, 1, 2], [7, 8, 9, 3, 12]] = torch.tensor([0.75, 0.25, 0.5, 0.5, 1])
    divergences = torch.nn.functional.kl_div(predicted, wanted, reduction="none").sum(1)
    theirs = divergences @ torch.tensor([2.0, 1.0, 1.0]) / 4

    found, expected = (torch.autograd.grad(loss, list(bench.model.parameters())) for loss in (ours, theirs))
    torch.testing.assert_close([gradient.to_dense() for gradient in found], list(expected))


@pytest.mark.parametrize("base", ["cpt", "lora", "llama_pro", "cacpt"])
def test_it_is_its_base_method_at_strength_zero_and_drifts_less_above(corpora, tiny, base):
    def outcome(strategy, settings):
        model = tiny("gpt2", num_hidden_layers=4, initializer_range=0.2)
        bench = Bench(
            strategy, corpora, model, **SMALL | {"micro_batch_size": 16, "dropout": False} | settings
        )
        unseen = bench.kind.collate([Example(tuple(text), 0) for text in fresh_texts(bench.model)]).inputs
        before = bench.model.eval()(unseen).logits.detach().log_softmax(1)
        losses = bench.train(0, 1)
        after = bench.model.eval()(unseen).logits.detach().log_softmax(1)
        return losses, torch.nn.functional.kl_div(after, before, log_target=True, reduction="batchmean")

    def fresh_texts(model):
        torch.manual_seed(1234)
        return write(model.eval(), 32, 20, 1, None)[0].tolist()

    losses, drift = outcome(base, {})
    assert outcome(f"anchor+{base}", {"anchor.strength": 0})[0] == pytest.approx(losses, abs=1e-5)
    assert outcome(f"anchor+{base}", {"anchor.strength": 8, "anchor.extra": 4})[1] < 0.8 * drift


def test_an_earlier_domain_is_kept_through_its_own_samples(run_language):
    def first_domain(general):
        settings = {"anchor.general": general, "anchor.extra": 1, "epochs": 3}
        return run_language("anchor", settings).matrices["perplexity"][-1][0]

    assert first_domain(0.25) < first_domain(1) / 2


def test_steps_hold_the_set_shares_of_distinct_samples(corpora, tiny):
    settings = {"anchor.extra": 1, "anchor.length": 10, "anchor.strength": 3, "anchor.general": 0.5}
    bench = Bench("anchor", corpora, tiny("gpt2"), **SMALL | settings)
    bench.train(0, 1, 2)
    ctx, rows, added = TaskContext(bench.learner, bench.tasks[2].info, 0), list(bench.tasks[2].train[:4]), []
    for ctx.step in range(4):
        step = bench.strategy.batch(rows, ctx)[len(rows) :]
        assert sum(sum(row.weights) for row in step) == pytest.approx(3 * sum(len(r.tokens) for r in rows))
        added += [[*row.context, *row.tokens] for row in step]
    assert 10 * len(added) == pytest.approx(sum(len(row.tokens) for row in bench.tasks[2].train), rel=0.1)
    shares = [sum(text in added for text in stage.texts.tolist()) for stage in bench.strategy.stages]
    assert shares == pytest.approx([len(added) / 2, len(added) / 4, len(added) / 4], abs=1)


@pytest.mark.parametrize("settings", [{}, {"cacpt.rules": "90/10"}, {"cacpt.materialize": True}])
def test_cacpt_does_not_change_its_strength(corpora, tiny, settings):
    bench = Bench("anchor+cacpt", corpora, tiny("gpt2"), **SMALL | settings)
    bench.train(0)
    ctx, both = TaskContext(bench.learner, bench.tasks[0].info, 0), bench.plan.strategy
    step = [
        both.weigh(row) for row in both.batch(list(islice(both.examples(bench.tasks[0].train, ctx), 4)), ctx)
    ]
    weights = [sum(row.weights) for row in step]
    assert sum(weights[4:]) == pytest.approx(4 * sum(weights[:4])) and sum(weights) > 0


def test_every_domain_has_its_turn_however_short_the_tasks(corpora, tiny, monkeypatch):
    bench = Bench(
        "anchor",
        corpora,
        tiny("gpt2"),
        **SMALL | {"train_size": 8, "anchor.extra": 0.01, "anchor.general": 0.5},
    )
    bench.train(0, 1)
    used, example = set(), Samples.example
    monkeypatch.setattr(Samples, "example", lambda stage, *rest: used.add(stage) or example(stage, *rest))
    bench.train(2)  # Two steps of one sample each, so only one of the two domains can be served.
    bench.loop.train_task(bench.tasks[2], bench.cost)
    assert used == set(bench.strategy.stages)


def test_a_longer_task_gets_more_general_samples_and_keeps_the_first(corpora, tiny):
    bench = Bench("anchor", corpora, tiny("gpt2"), **SMALL | {"anchor.extra": 0.01, "anchor.general": 0.5})
    bench.grow(0)
    bench.loop.train_task(replace(bench.tasks[0], train=bench.tasks[0].train[:4]), bench.cost)
    first = bench.strategy.stages[0].texts.tolist()
    bench.train(1)
    texts = bench.strategy.stages[0].texts.tolist()
    assert (len(first), len(texts), texts[:1]) == (1, 2, first)


def test_its_samples_are_bounded_and_paid_for(run_language, corpora, tiny):
    settings = {"anchor.capacity": 40, "anchor.length": 10, "anchor.extra": 1, "anchor.general": 0.5}
    bench = Bench("anchor", corpora, tiny("gpt2"), **SMALL | settings)
    bench.train(0, 1, 2)
    assert [len(stage.texts) for stage in bench.strategy.stages] == [4, 2, 2]
    idle, plain = run_language("anchor", settings | {"anchor.strength": 0}), run_language("cpt")
    assert idle.cost.tokens_processed - plain.cost.tokens_processed == (4 + 4 + 2) * 11
