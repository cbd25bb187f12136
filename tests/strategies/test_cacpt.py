import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clbench import Example
from clbench.data.examples import lazy
from clbench.strategies.cacpt import CaCpt, CaCptSettings
from clbench.training.context import TaskContext
from helpers import CAUSAL, SMALL, Bench

TEN = Example(tuple(range(10)), 0, metadata=(7, 7))


@pytest.mark.parametrize(
    ("settings", "weights", "context"),
    [
        ({}, [1, 2, 2, 2, 2, 2, 2, 3, 4, 5], (7, 7)),
        ({"rules": "metadata"}, [1] * 10, (7, 7)),
        ({"rules": "sequential"}, [0] + [1] * 9, ()),
        ({"rules": "90/10"}, [0] * 9 + [1], ()),
        ({"rules": "80/20"}, [0] * 8 + [1] * 2, ()),
        ({"rules": "70/30"}, [0] * 7 + [1] * 3, ()),
        ({"rules": "first_k", "k": 4}, [0] * 4 + [1] * 6, ()),
    ],
)
def test_each_rule(settings, weights, context):
    weighed = CaCpt(CaCptSettings(**settings)).weigh(TEN)
    assert (list(weighed.weights), weighed.context) == (weights, context)


def test_weights_without_metadata():
    assert CaCpt().weigh(Example(TEN.tokens, 0)).weights == (0, 1, 1, 1, 1, 1, 1, 2, 3, 4)


def test_among_materialised_samples_a_replayed_window_counts_as_one():
    assert sum(CaCpt(CaCptSettings(materialize=True)).weigh(TEN).weights) == pytest.approx(25 / 13)


def papers_samples(window):
    """The 13 samples as the paper describes them: (masked context, target)."""
    body = list(window.tokens)
    parts = [body[len(body) * n // 10 : len(body) * (n + 1) // 10] for n in range(10)]
    head = [0, *window.metadata]

    def joined(chosen):
        return [token for part in chosen for token in part]

    sequential = [(head + joined(parts[:n]), parts[n]) for n in range(1, 10)]
    ratios = [(head + joined(parts[:n]), joined(parts[n:])) for n in (9, 8, 7)]
    return [(head, body), *sequential, *ratios]


@pytest.mark.parametrize("family", CAUSAL)
def test_one_pass_has_the_gradient_of_the_13_samples(corpora, tiny, family):
    bench = Bench("cacpt", corpora, tiny(family), **SMALL)
    windows = [bench.tasks[0].train[0], Example(tuple(range(5, 22)), 0, metadata=(9, 8, 7))]
    peer = copy.deepcopy(bench.model.backbone)
    samples = [sample for window in windows for sample in papers_samples(window)]
    assert len(samples) == 26
    targets = sum(len(target) for _, target in samples)
    for context, target in samples:
        labels = torch.tensor([[-100] * len(context) + target])
        (peer(torch.tensor([context + target]), labels=labels).loss * len(target) / targets).backward()

    batch = bench.kind.collate([bench.strategy.weigh(window) for window in windows])
    TaskContext(bench.learner, bench.tasks[0].info, 0).loss(batch).backward()
    for ours, theirs in zip(bench.model.backbone.parameters(), peer.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-6, rtol=1e-4)


@given(st.integers(1, 60), st.booleans())
def test_materialised_samples_add_up_to_the_weights(length, titled):
    window = Example(tuple(range(length)), 0, metadata=(1,) * titled)
    literal = CaCpt(CaCptSettings(materialize=True))
    samples = [literal.weigh(sample) for sample in literal.examples(lazy([window]), None)]
    totals = [sum(sample.weights[i] for sample in samples if i < len(sample.tokens)) for i in range(length)]
    assert totals == list(CaCpt().weigh(window).weights)
    assert totals[-1] > 0
    assert length < 10 or len(samples) == 12 + titled
