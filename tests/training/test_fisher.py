"""The Fisher information from batches is that of single examples."""

import pytest
import torch

from clbench.training import fisher
from clbench.training.context import TaskContext
from helpers import SMALL, SMALL_LABELLED, Bench


def both_ways(bench, monkeypatch):
    """Checks it against plain autograd, and returns how many examples were read singly."""
    bench.train(0)
    ctx, rows = TaskContext(bench.learner, bench.tasks[0].info, 0), list(bench.tasks[0].train)[:11]
    weights, singly, add = ctx.trainable(), [], fisher._add_singly
    monkeypatch.setattr(fisher, "_add_singly", lambda *given: (singly.extend(given[1]), add(*given)))
    found = ctx.fisher(rows)
    losses = (ctx.loss(bench.kind.collate([row])) for row in rows)
    each = [torch.autograd.grad(loss, list(weights.values()), materialize_grads=True) for loss in losses]
    for name, gradients in zip(weights, zip(*each, strict=True), strict=True):
        expected = torch.stack(gradients).square().mean(0)
        torch.testing.assert_close(found[name], expected, rtol=0, atol=1e-4 * expected.max() + 1e-12)
    assert ctx.trainable().keys() == weights.keys()
    return len(singly)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    ("strategy", "family"), [("finetune", "bert"), ("finetune", "gpt2"), ("lora", "roberta")]
)
def test_a_classifier_is_read_in_batches(strategy, family, packed, labelled, tiny, monkeypatch):
    bench = Bench(strategy, labelled, tiny(family), **SMALL_LABELLED | {"epochs": 1, "lr": 1e-4})
    if not packed:
        bench.model.pack = None
        bench.learner.shortcuts = []
    assert both_ways(bench, monkeypatch) == 2


def test_a_weight_that_two_layers_share_is_read_singly(labelled, tiny, monkeypatch):
    bench = Bench("finetune", labelled, tiny("bert"), **SMALL_LABELLED | {"epochs": 1, "lr": 1e-4})
    attention = bench.model.backbone.encoder.layer[0].attention
    attention.output.dense.weight = attention.self.value.weight
    assert both_ways(bench, monkeypatch) == 11


def test_a_language_model_is_read_singly(corpora, tiny, monkeypatch):
    assert both_ways(Bench("cpt", corpora, tiny("gpt2"), **SMALL), monkeypatch) == 11
