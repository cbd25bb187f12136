"""The methods that add experts, adapters or prompts, and the statistics that they share."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from clbench import Model, UserError
from clbench.strategies.adapter_fusion import Fusion
from clbench.strategies.parts.statistics import GroupStatistics
from helpers import SMALL_LABELLED, Bench


def bench_of(strategy, labelled, tiny, **settings):
    if strategy == "dlepm":
        settings = {"dlepm.calibration_steps": 20} | settings
    return Bench(strategy, labelled, tiny("bert"), **SMALL_LABELLED | settings)


def test_experts_are_mixed_by_their_updates_for_each_row(labelled, tiny):
    bench = bench_of("dlepm", labelled, tiny, **{"dlepm.rank": 1, "dlepm.alpha": 1})
    bench.grow(0)
    bench.grow(1)
    bank = bench.strategy.bank
    layer = bank.layers[0].requires_grad_(False)
    for weight in layer.parameters():
        weight.zero_()
    for name, (a, b) in zip(bank.names, [(1, 2), (3, 4)], strict=True):
        layer.lora_A[name].weight[0, 0], layer.lora_B[name].weight[0, 0] = a, b
    bank.use([0, 1], torch.tensor([[0.5, 0.5], [1.0, 0.0]]))
    assert layer(torch.ones(2, 1, 32))[:, 0, 0].tolist() == [7, 2]


@pytest.mark.parametrize(
    ("strategy", "settings", "newest"),
    [
        ("dlepm", {}, ".adapter1."),
        ("dlepm", {"dlepm.literal": True}, ".adapter1."),
        ("olora", {}, ".adapter1."),
        ("ella", {}, ".adapter1."),
        ("adapter_fusion", {}, ".adapters.1."),
    ],
)
def test_only_the_new_part_moves_in_the_second_task(labelled, tiny, strategy, settings, newest):
    bench = bench_of(strategy, labelled, tiny, **settings)
    bench.train(0)
    bench.score(0)
    bench.grow(1)
    before = {name: weight.clone() for name, weight in bench.learner.named_parameters()}
    bench.loop.train_task(bench.tasks[1], bench.cost)
    for name, weight in bench.learner.named_parameters():
        if "backbone" in name or "adapters" in name:
            assert torch.equal(weight, before[name]) == (newest not in name), name


def test_dlepm_keeps_what_its_literal_form_forgets(run_labelled):
    default = run_labelled("dlepm", {"epochs": 6, "dlepm.calibration_steps": 100})
    literal = run_labelled("dlepm", {"epochs": 6, "dlepm.literal": True})
    assert default.metrics.fm < 5 and default.metrics.fa > 95
    assert literal.metrics.fm > 40
    assert default.cost.trainable_parameters == literal.cost.trainable_parameters
    assert not default.traits["stores_examples"]


def test_dlepm_predicts_half_cosine_and_half_logit(labelled, tiny):
    bench, frozen = (bench_of("dlepm", labelled, tiny) for _ in range(2))
    bench.train(0)
    frozen.grow(0)
    train = bench.kind.collate(list(bench.tasks[0].train))
    prototypes = [frozen.model.embed(train.inputs)[train.targets[:, number]].mean(0) for number in (0, 1)]
    output = bench.learner.predict(train.inputs, None)
    cosines = torch.stack(
        [torch.cosine_similarity(output.features, prototype) for prototype in prototypes], 1
    )
    torch.testing.assert_close(output.logits, (cosines + bench.model.head(output.features)) / 2)


def test_dlepm_ablations(labelled, tiny):
    bench = bench_of("dlepm", labelled, tiny, **{"dlepm.routing": False, "dlepm.prototypes": False})
    bench.train(0, 1)
    output = bench.learner.predict(bench.kind.collate(bench.tasks[0].eval[:3]).inputs, None)
    assert output.routing.tolist() == [[0.5, 0.5]] * 3
    assert torch.equal(output.logits, bench.model.head(output.features))


@given(st.lists(st.integers(0, 2), min_size=2, max_size=30), st.integers(1, 7))
def test_running_statistics_equal_those_of_all_rows_at_once(groups, batch_size):
    features = torch.randn(len(groups), 3, generator=torch.Generator().manual_seed(0)) + 10
    statistics = GroupStatistics(3)
    for start in range(0, len(groups), batch_size):
        statistics.update(
            features[start : start + batch_size], [(g,) for g in groups[start : start + batch_size]]
        )
    means = {group: features[torch.tensor(groups) == group].mean(0) for group in groups}
    centred = features - torch.stack([means[group] for group in groups])
    torch.testing.assert_close(statistics.means, torch.stack(list(means.values())))
    torch.testing.assert_close(statistics.scatter, centred.T @ centred, atol=1e-4, rtol=1e-4)


def test_lda_equals_scikit_learns_on_all_data_at_once(labelled, tiny):
    bench = bench_of("lda", labelled, tiny, **{"lda.shrinkage": 0.3})
    assert bench.train(0, 1) == []
    train = bench.kind.collate([*bench.tasks[0].train, *bench.tasks[1].train])
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3)
    peer.fit(bench.model.embed(train.inputs).detach().double(), train.targets.int().argmax(1))
    output = bench.learner.predict(bench.kind.collate(list(bench.tasks[0].eval)).inputs, None)
    expected = peer.decision_function(output.features.detach().double()) - np.log(1 / 4)
    np.testing.assert_allclose(output.logits.detach(), expected, rtol=1e-3, atol=0.05)


def test_lda_embeds_each_row_once(run_labelled, monkeypatch):
    rows, embed = [], Model.embed
    monkeypatch.setattr(
        Model, "embed", lambda model, inputs: rows.extend(inputs.input_ids) or embed(model, inputs)
    )
    result = run_labelled("lda", {"shortcuts": False})  # Trying them takes passes too.
    # One more pass finds the model's width.
    assert len(rows) == 1 + sum(size.train_examples + size.eval_examples for size in result.data.values())
    assert result.metrics.fa > 90


def test_l2p_picks_the_nearest_keys_and_pulls_only_those(labelled, tiny):
    bench = bench_of("l2p", labelled, tiny)
    bench.grow(0)
    inputs = bench.kind.collate([bench.tasks[0].train[0]]).inputs
    similarity = torch.cosine_similarity(bench.model.embed(inputs), bench.strategy.keys)
    nearest = similarity >= similarity.sort().values[-4]
    output = bench.learner.predict(inputs, None)
    penalty = bench.strategy.penalty(None, output, None)
    (penalty + output.logits.sum()).backward()
    assert output.routing[0].tolist() == (nearest / 4).tolist()
    assert penalty.item() == pytest.approx(0.5 * (1 - similarity[nearest]).sum().item())
    assert bench.strategy.keys.grad.any(1).tolist() == nearest.tolist()
    assert bench.strategy.prompts.grad.flatten(1).any(1).tolist() == nearest.tolist()


def test_l2p_refuses_texts_that_leave_no_room_for_prompts(run_labelled):
    with pytest.raises(UserError, match="room for 44 tokens"):
        run_labelled("l2p", {"max_length": 64})


def test_fusion_is_unscaled_attention_whose_value_starts_as_the_identity():
    torch.manual_seed(0)
    fusion, states, adapted = Fusion(8), torch.randn(2, 5, 8) * 20, torch.randn(2, 5, 3, 8)
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = attend(fusion.query(states).unsqueeze(2), adapted @ fusion.key.T, adapted, scale=1)
    torch.testing.assert_close(fusion(states, adapted), expected.squeeze(2))
