"""Methods that add a second gradient or reweigh rows, against values worked out by hand."""

import math
from statistics import median
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cross_entropy

from clbench import Example
from clbench.strategies.agem import project
from clbench.strategies.derpp import squared_errors
from clbench.strategies.inflora import free_directions
from clbench.training.context import TaskContext
from helpers import SMALL, SMALL_LABELLED, Bench


@pytest.mark.parametrize(("gradient", "expected"), [((1.0, -3.0), (2.0, -2.0)), ((3.0, -1.0), (3.0, -1.0))])
def test_agem_projects_only_a_gradient_that_opposes_the_reference(gradient, expected):
    pieces = [torch.tensor([value]) for value in gradient]
    assert project(pieces, [torch.ones(1), torch.ones(1)]) == (gradient != expected)
    assert tuple(torch.cat(pieces).tolist()) == expected


def test_derpp_measures_each_example_on_the_logits_that_it_stored():
    old = Example((1,), 0, logits=((1.0, 2.0),), logit_ids=((0, 1),))
    window = Example((1, 2), 0, logits=((5.0,), (0.0,)), logit_ids=((2,), (0,)))
    logits = torch.tensor([[2.0, 4.0, 9.0], [0.0, 0.0, 2.0], [1.0, 7.0, 7.0]])
    assert squared_errors(logits, SimpleNamespace(examples=[old, window])).tolist() == [2.5, 5.0]


def test_centred_derpp_ignores_a_shift_of_all_logits():
    batch = SimpleNamespace(examples=[Example((1,), 0, logits=((1.0, 2.0),), logit_ids=((0, 1),))])
    assert squared_errors(torch.tensor([[-99.0, -98.0]]), batch, centred=True).tolist() == [0]
    assert squared_errors(torch.tensor([[-99.0, -94.0]]), batch, centred=True).tolist() == [4]


def test_derpp_keeps_the_logits_from_the_end_of_a_rows_own_task(labelled, tiny):
    bench = Bench("derpp", labelled, tiny("bert"), **SMALL_LABELLED)
    bench.train(0)
    rows = list(bench.strategy.buffer.examples)
    logits = bench.model(bench.kind.collate(rows).inputs).logits.tolist()
    bench.train(1)
    kept = {
        row.tokens: dict(zip(*row.logit_ids, *row.logits, strict=True))
        for row in bench.strategy.buffer.examples
    }
    for row, expected in zip(rows, logits, strict=True):
        assert kept[row.tokens] == pytest.approx(dict(enumerate(expected)), abs=1e-3)


def test_lwf_is_the_divergence_from_the_last_model_on_the_old_classes(labelled, tiny):
    bench = Bench("lwf", labelled, tiny("bert"), **SMALL_LABELLED, **{"lwf.strength": 3})
    bench.train(0)
    batch = bench.kind.collate(list(bench.tasks[0].eval)[:4])
    old = bench.model(batch.inputs).logits.tolist()
    bench.train(1)
    output = bench.model(batch.inputs)
    ctx = TaskContext(bench.learner, bench.tasks[1].info, 0)
    ctx.current_rows = batch
    expected = 0
    for (a, b), (c, d, *_) in zip(old, output.logits.tolist(), strict=True):
        p, q = 1 / (1 + math.exp((b - a) / 2)), 1 / (1 + math.exp((d - c) / 2))
        expected += 3 / 4 * (p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q)))
    assert expected > 0
    assert bench.strategy.penalty(bench.model, output, ctx).item() == pytest.approx(expected, rel=1e-2)


def test_flow_weighs_a_row_by_its_loss_against_the_median(corpora, tiny):
    bench = Bench("flow", corpora, tiny("gpt2"), **SMALL)
    bench.train(0)
    data, losses = bench.tasks[1].train, []
    for row in data:
        batch = bench.kind.collate([row])
        losses.append(cross_entropy(bench.model(batch.inputs).logits, torch.tensor(row.tokens)).item())
    weighted = bench.strategy.examples(data, TaskContext(bench.learner, bench.tasks[1].info, 0))
    expected = [math.exp(-loss / median(losses)) for loss in losses]
    expected = [weight * len(expected) / sum(expected) for weight in expected]
    assert [row.weights[0] for row in weighted] == pytest.approx(expected, rel=1e-4)


def test_inflora_takes_the_strongest_directions_that_are_still_free():
    moment = torch.diag(torch.tensor([50.0, 4.0, 40.0, 6.0]))
    free, needed = free_directions(moment, used=torch.eye(4)[:1], energy=0.95)
    torch.testing.assert_close(free.abs(), torch.eye(4)[[2, 3, 1]])
    assert needed == 2  # 50 + 40 + 6 is the first sum to reach 95.


def test_inflora_adapters_read_nothing_that_earlier_tasks_used(labelled, tiny):
    bench = Bench("inflora", labelled, tiny("bert"), **SMALL_LABELLED, **{"inflora.energy": 0.7})
    bench.train(0)
    used = bench.strategy.used0.clone()
    bench.train(1)
    bank = bench.strategy.bank
    down = bank.layers[0].lora_A[bank.names[1]].weight
    assert len(used)
    assert down.any()
    assert (down @ used.T).abs().max() < 1e-5
