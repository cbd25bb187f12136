"""An expert's features are computed once in a run, but never outlive its weights."""

import pytest
import torch

from helpers import SMALL_LABELLED, Bench


@pytest.mark.parametrize("strategy", ["experts", "dlepm"])
def test_kept_features_give_the_plain_scores_and_follow_the_weights(strategy, labelled, tiny):
    bench, passes = Bench(strategy, labelled, tiny("bert"), **SMALL_LABELLED), []
    bench.train(0, 1)
    model, bank = bench.model, bench.strategy.bank
    first, embed = bench.score(0), model.embed
    model.embed = lambda inputs: (passes.append(1), embed(inputs))[1]
    assert bench.score(0) == first
    batches = list(bench.kind.batches(bench.tasks[0].eval))
    assert len(passes) == (len(batches) if strategy == "dlepm" else 0)  # Its mixture changes with each task.

    inputs = batches[0][1].inputs
    with torch.no_grad():
        before = bank.embed(model, inputs, 0)
        bank.parameters_of(0)[-1].data.add_(torch.randn_like(bank.parameters_of(0)[-1]))
        after = bank.embed(model, inputs, 0)
        assert torch.equal(after, embed(inputs)) and not torch.equal(after, before)
