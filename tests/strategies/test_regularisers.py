from types import SimpleNamespace

import pytest
import torch
from torch import nn

from clbench.strategies.ewc import Anchor, Ewc, EwcSettings
from helpers import SMALL_LABELLED, Bench


def test_ewc_penalty_gradient_and_an_anchor_that_survives_a_step():
    weight, ewc = nn.Parameter(torch.zeros(2)), Ewc(EwcSettings(strength=2))
    ewc.anchors.append(Anchor())
    ewc.anchors[0].move_to({"a.w": weight}, {"a.w": torch.tensor([1.0, 2.0])})
    weight.data += torch.tensor([3.0, 1.0])
    penalty = ewc.penalty(None, None, SimpleNamespace(trainable=lambda: {"a.w": weight, "new": weight}))
    penalty.backward()
    assert (penalty.item(), weight.grad.tolist()) == (11, [6, 4])


@pytest.mark.parametrize(("strength", "expected"), [(0.1, [0.3, 0.4]), (1e3, [3, 4]), (1e9, [3, 4])])
def test_the_limit_bounds_the_pull_by_a_batchs_gradient(strength, expected):
    weight, ewc = nn.Parameter(torch.zeros(2)), Ewc(EwcSettings(strength=strength, limit=1))
    ewc.anchors.append(Anchor())
    # An example's gradient has the length 10, so the mean of four has the length 5.
    ewc.anchors[0].move_to({"w": weight}, {"w": torch.tensor([20.0, 80.0])})
    weight.data += torch.tensor([0.15, 0.05])
    ctx = SimpleNamespace(trainable=lambda: {"w": weight}, settings=SimpleNamespace(batch_size=4))
    ewc.penalty(None, None, ctx).backward()
    assert weight.grad.tolist() == pytest.approx(expected)


def test_the_fisher_is_per_example_whatever_the_batch_size(labelled, tiny):
    bench = Bench("ewc", labelled, tiny("bert"), **SMALL_LABELLED | {"epochs": 1, "lr": 1e-4})
    bench.train(0)
    # For the head's bias, the gradient of one example's cross-entropy is its probabilities less its label.
    batch = bench.kind.collate(list(bench.tasks[0].train))
    expected = (bench.model(batch.inputs).logits.softmax(-1) - batch.targets.float()).square().mean(0)
    torch.testing.assert_close(bench.strategy.anchors[0].get_buffer("model/head/0/bias:importance"), expected)


def test_online_ewc_stores_the_same_after_each_task_and_only_for_trainable_weights(run_labelled):
    lora = run_labelled("lora").cost
    online, separate = (run_labelled("ewc+lora", {"ewc.online": on}).cost for on in (True, False))
    assert online.stored_bytes - lora.stored_bytes == 2 * 4 * lora.trainable_parameters
    assert separate.stored_bytes > 2 * online.stored_bytes


def two_adapters(strategy, labelled, tiny, **settings):
    bench = Bench(strategy, labelled, tiny("bert"), **SMALL_LABELLED | settings)
    bench.grow(0)
    bench.grow(1)
    bench.model.requires_grad_(False)
    layers = bench.strategy.bank.layers
    for weight in (weight for layer in layers for weight in layer.lora_A.parameters()):
        weight.zero_()
    return bench, layers[0]


def test_olora_penalty(labelled, tiny):
    bench, layer = two_adapters("olora", labelled, tiny, **{"olora.strength": 0.5})
    layer.lora_A["adapter0"].weight[:2, :3] = torch.tensor([[1, 0, 0], [0, 1, 0]])
    layer.lora_A["adapter1"].weight[0, :3] = torch.tensor([3, -4, 5])
    assert bench.strategy.penalty(None, None, None) == 0.5 * 7


def test_ella_penalty(labelled, tiny):
    bench, layer = two_adapters("ella", labelled, tiny, **{"ella.strength": 10, "ella.alpha": 8})
    for name, row in {"adapter0": [1, 2, 0], "adapter1": [3, -4, 5]}.items():
        layer.lora_A[name].weight[0, :3] = torch.tensor(row)
        layer.lora_B[name].weight[0, 0] = 1
    ctx = SimpleNamespace(task=bench.tasks[1].info)
    bench.strategy.begin_task(None, None, ctx)
    assert bench.strategy.penalty(None, None, ctx) == 10 * (3**2 + 8**2)


@pytest.mark.parametrize(
    ("strategy", "base", "base_settings"),
    [
        ("ewc", "finetune", {}),
        ("ewc+lora", "lora", {}),
        ("olora", "lora", {"lora.per_task": True}),
        ("ella", "lora", {"lora.per_task": True}),
    ],
)
def test_at_strength_0_it_is_its_base_method_and_at_its_default_it_is_not(
    labelled, tiny, strategy, base, base_settings
):
    def weights(name, settings):
        bench = Bench(name, labelled, tiny("bert"), **SMALL_LABELLED | settings)
        bench.train(0, 1)
        return torch.cat([weight.flatten() for weight in bench.weights().values()])

    plain = weights(base, base_settings)
    assert torch.equal(weights(strategy, {f"{strategy.partition('+')[0]}.strength": 0}), plain)
    assert (weights(strategy, {}) - plain).abs().max() > 1e-3
