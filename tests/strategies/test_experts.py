import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn.covariance import shrunk_covariance

from clbench import Model, UserError
from clbench.strategies.parts.gaussian_router import TaskDensity, fit_covariances
from helpers import SMALL_LABELLED, Bench, sentences, write_jsonl


@pytest.fixture
def bench(labelled, tiny):
    return Bench("experts", labelled, tiny("bert"), **SMALL_LABELLED)


@pytest.fixture
def repeating(tmp_path):
    """Tasks a, b and d have the same two classes, and c has only one of them."""
    same = ("farm", "sea")
    for words, (task, topics) in enumerate({"a": same, "b": same, "c": ("sea", "sky"), "d": same}.items(), 8):
        rows = [{"text": text, "label": topic} for topic in topics for text in sentences(topic, 60, words)]
        write_jsonl(tmp_path / "repeating" / f"{task}.jsonl", rows)
    return tmp_path / "repeating"


def answers(bench, expert):
    bench.learner.eval()
    bench.strategy.bank.use([expert])
    return bench.strategy.heads[expert](bench.model.embed(rows_of_both_tasks(bench)))


def rows_of_both_tasks(bench):
    pairs = zip(bench.tasks[0].eval[:4], bench.tasks[1].eval[:4], strict=True)
    return bench.kind.collate([row for pair in pairs for row in pair]).inputs


@given(st.lists(st.integers(4, 30), min_size=1, max_size=3), st.sampled_from([0, 10, 3000]))
def test_densities_are_scipys_under_the_pooled_and_shrunk_covariance(sizes, pooled_rows):
    rng = np.random.default_rng(sizes)
    tasks = [rng.normal(number, number + 1, (size, 3)) for number, size in enumerate(sizes)]
    densities = [TaskDensity(3) for _ in tasks]
    for density, rows in zip(densities, tasks, strict=True):
        density.statistics.update(torch.tensor(rows), [(number % 2,) for number in range(len(rows))])
    fit_covariances(densities, 0.2, pooled_rows)

    centred = [np.vstack([half - half.mean(0) for half in (rows[::2], rows[1::2])]) for rows in tasks]
    pooled, points = np.cov(np.vstack(centred).T, bias=True), rng.normal(size=(5, 3))
    for density, rows, own in zip(densities, tasks, centred, strict=True):
        covariance = shrunk_covariance((own.T @ own + pooled_rows * pooled) / (len(own) + pooled_rows), 0.2)
        expected = [multivariate_normal(rows[k::2].mean(0), covariance).logpdf(points) for k in (0, 1)]
        found = density(torch.tensor(points).float()) - 1.5 * np.log(2 * np.pi)
        np.testing.assert_allclose(found.T, expected, rtol=1e-3)
        density.freeze_label_scores()
        probabilities = density.label_log_probs(torch.tensor(points).float())
        np.testing.assert_allclose(probabilities.T, log_softmax(expected, 0), atol=1e-3)


def test_a_later_task_changes_no_answer_of_an_earlier_expert(bench):
    bench.train(0)
    inputs = bench.kind.collate(bench.tasks[0].eval).inputs
    before = bench.learner.predict(inputs, 0).logits
    bench.train(1)
    torch.testing.assert_close(bench.learner.predict(inputs, 0).logits[:, :2], before)


def test_an_expert_starts_as_a_copy_of_the_latest_with_its_classes(repeating, tiny):
    bench = Bench("experts", repeating, tiny("bert"), **SMALL_LABELLED)
    bench.train(0)
    first = answers(bench, 0)
    bench.train(1, 2)
    bench.grow(3)
    torch.testing.assert_close(answers(bench, 3), answers(bench, 1))
    assert not torch.allclose(answers(bench, 3), first, atol=0.01)
    torch.testing.assert_close(answers(bench, 0), first)


def test_an_expert_with_other_classes_starts_from_the_base_model(repeating, tiny):
    bench = Bench("experts", repeating, tiny("bert"), **SMALL_LABELLED)
    bench.train(0, 1)
    bench.grow(2)
    inputs = rows_of_both_tasks(bench)
    bench.strategy.bank.use([])
    base = bench.model.embed(inputs)
    bench.strategy.bank.use([2])
    torch.testing.assert_close(bench.model.embed(inputs), base)


def test_a_continued_run_copies_the_trained_expert(run_labelled, repeating, tmp_path):
    whole = run_labelled("experts", stream=repeating, tasks=["a", "b"], out=tmp_path / "whole")
    first = run_labelled("experts", stream=repeating, tasks=["a"], keep_checkpoint=True)
    continued = run_labelled("experts", stream=repeating, tasks=["a", "b"], continue_from=first.path.parent)
    assert continued.resumed_from_task == 1
    assert continued.training_loss == whole.training_loss


def test_each_row_of_a_batch_is_answered_by_its_own_expert_in_two_passes(bench, monkeypatch):
    bench.train(0, 1)
    inputs = rows_of_both_tasks(bench)
    told = [bench.learner.predict(inputs, task).logits for task in (0, 1)]
    passes, embed, bench.model.cached = [], Model.embed, None
    monkeypatch.setattr(Model, "embed", lambda model, x: passes.extend(x.input_ids) or embed(model, x))
    output = bench.learner.predict(inputs, None)
    assert len(passes) == 2 * 8
    assert output.routing.tolist() == [[1, 0], [0, 1]] * 4
    torch.testing.assert_close(output.logits, torch.stack([told[row % 2][row] for row in range(8)]))
    assert output.logits.isfinite().tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]] * 4


def test_a_rows_features_come_from_its_own_adapter(bench):
    bench.train(0, 1)
    inputs = rows_of_both_tasks(bench)
    found, by_adapters = bench.learner.predict(inputs, None).features, []
    for adapters in ([0], [1], []):
        bench.strategy.bank.use(adapters)
        by_adapters.append(bench.model.embed(inputs))
    torch.testing.assert_close(found, torch.stack([by_adapters[row % 2][row] for row in range(8)]))
    assert (found - by_adapters[2]).abs().amax(1).min() > 1e-3


def test_one_row_for_each_label_gives_even_odds():
    density = TaskDensity(3)
    density.statistics.update(torch.eye(3)[:2], [(0,), (1,)])
    fit_covariances([density], 0.1, 3000)
    density.freeze_label_scores()
    assert density.label_log_probs(torch.eye(3)).exp().flatten().tolist() == pytest.approx([0.5] * 6)


def test_it_serves_a_model_that_adapts_its_position_table_and_dlepm_refuses_it(run_labelled, tiny):
    relative = {"relative_attention": True, "share_att_key": True, "pos_att_type": "c2p|p2c"}
    model = tiny("deberta-v2", **relative)
    assert run_labelled("experts", model=model).metrics.fa > 90
    with pytest.raises(UserError, match="position table"):
        run_labelled("dlepm", model=model)


@pytest.mark.parametrize("word_features", [True, False])
def test_it_learns_every_task_and_forgets_none(run_labelled, word_features):
    settings = {"epochs": 6, "experts.word_features": word_features, "experts.router_weight": 0}
    result = run_labelled("experts", settings)
    assert result.metrics.fa > 95 and result.metrics.fm < 5
    assert not result.traits["stores_examples"]
