"""The regularisers and adapters of classification, on language models."""

import pytest
import torch

from clbench import UserError
from helpers import CAUSAL, SMALL, Bench

FEW = SMALL | {"train_size": 8}


@pytest.mark.parametrize("family", CAUSAL)
def test_lora_learns_and_leaves_every_pretrained_weight_alone(family, corpora, tiny):
    bench = Bench("lora", corpora, tiny(family), **SMALL)
    old = {weight: weight.detach().clone() for weight in bench.model.parameters()}
    before = sum(bench.score(0).loss)
    bench.train(0)
    assert sum(bench.score(0).loss) < before
    assert all(torch.equal(weight, value) for weight, value in old.items())


@pytest.mark.parametrize(
    ("name", "base", "settings"),
    [
        ("ewc", "cpt", {}),
        ("olora", "lora", {"lora.per_task": True}),
        ("ella", "lora", {"lora.per_task": True}),
    ],
)
@pytest.mark.parametrize("others", ["", "+cacpt+replay"])
def test_a_regulariser_is_its_base_method_at_strength_zero_only(corpora, tiny, name, base, settings, others):
    def losses(strategy, own):
        return Bench(strategy + others, corpora, tiny("gpt2"), **FEW | own | {"epochs": 2}).train(0, 1)

    plain = losses(base, settings)
    assert losses(name, {f"{name}.strength": 0}) == pytest.approx(plain, abs=1e-5)
    assert losses(name, {f"{name}.strength": 1e5}) != pytest.approx(plain, abs=1e-3)


def test_ewc_stores_two_numbers_per_trainable_weight_whatever_the_tasks(run_language):
    costs = [run_language("ewc", FEW, tasks=tasks).cost for tasks in ("farm", "farm,sea,sky")]
    assert [cost.stored_bytes for cost in costs] == [2 * 4 * costs[0].trainable_parameters] * 2


@pytest.mark.parametrize(("strategy", "settings"), [("ewc+olora", {}), ("ewc+lora", {"lora.per_task": True})])
def test_ewc_is_refused_where_no_weight_trains_twice(run_language, strategy, settings):
    with pytest.raises(UserError, match="none trains twice"):
        run_language(strategy, settings)
