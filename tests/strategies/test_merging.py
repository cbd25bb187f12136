"""Methods that combine weights, against the weights of plain training."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from clbench import Strategy, UserError
from clbench.strategies.parts.order import kth_smallest
from clbench.strategies.parts.scaling import largest_scale
from helpers import SMALL, SMALL_LABELLED, Bench

PLAIN = SMALL | {"dropout": False, "batch_size": 8}


@pytest.fixture
def bench(corpora, tiny):
    return lambda strategy, **settings: Bench(strategy, corpora, tiny("gpt2"), **PLAIN | settings)


def test_wise_ft_keeps_a_share_of_the_change_and_trains_on_from_there(bench):
    merged, plain = bench("wise_ft", **{"wise_ft.alpha": 0.25}), bench("cpt")
    for task in range(2):
        start = plain.weights()
        merged.train(task), plain.train(task)
        expected = {name: 0.75 * start[name] + 0.25 * weight for name, weight in plain.weights().items()}
        torch.testing.assert_close(merged.weights(), expected)
        plain.model.load_state_dict(merged.model.state_dict())


def test_magmax_gives_each_weight_half_of_its_largest_change(bench):
    merged, plain = bench("magmax"), bench("cpt")
    base, trained = plain.weights(), []
    for task in range(3):
        assert merged.train(task) == plain.train(task)
        trained.append(plain.weights())
    for name, weight in merged.weights().items():
        changes = torch.stack([weights[name] - base[name] for weights in trained])
        largest = changes.gather(0, changes.abs().argmax(0, keepdim=True))[0]
        torch.testing.assert_close(weight, base[name] + largest / 2)


def test_mofo_takes_adams_step_only_where_the_momentum_is_largest(bench):
    filtered, plain, reference = (bench(name, batch_size=16) for name in ("mofo", "cpt", "cpt"))
    base = plain.weights()
    filtered.train(0), plain.train(0)
    batch = reference.kind.collate(list(reference.tasks[0].train))
    reference.learner.loss(reference.model(batch.inputs), batch, 1).backward()
    name, weight = next((n, w) for n, w in reference.model.named_parameters() if "mlp" in n and w.dim() == 2)
    # After one step, the momentum is a multiple of the gradient.
    moves = weight.grad.abs() >= weight.grad.abs().flatten().topk(math.ceil(0.15 * weight.numel())).values[-1]
    torch.testing.assert_close(filtered.weights()[name], plain.weights()[name].where(moves, base[name]))


SIZES = st.floats(min_value=0, width=32) | st.floats(1, 1.015625, width=32) | st.sampled_from([0.0, 1.0])


@given(st.lists(SIZES, min_size=1), st.sampled_from([torch.float32, torch.bfloat16]))
def test_the_kth_smallest_entry_is_the_one_that_sorting_finds(values, dtype):
    sizes = torch.tensor([values], dtype=dtype)
    found = [kth_smallest(sizes, k + 1).item() for k in range(len(values))]
    assert found == sorted(sizes[0].tolist())


@given(st.floats(0.001, 5), st.floats(0.7, 4), st.floats(0.005, 0.5))
def test_the_search_for_a_scale_stays_in_budget_and_uses_most_of_it(full_loss, power, budget):
    def rise(scale):
        return math.expm1(full_loss * scale**power)

    scale = largest_scale(rise, budget)
    assert rise(scale) <= budget
    assert scale == 1 or math.log1p(rise(scale)) >= 0.85 * math.log1p(budget)


def test_the_base_model_is_kept_if_no_scale_fits():
    assert largest_scale(lambda scale: math.inf, 0.03) == 0


@pytest.mark.parametrize(
    ("strategy", "setting"), [("cpt+budget", "budget.rise"), ("anchor", "anchor.budget")]
)
def test_a_budget_holds_where_plain_training_breaks_it(run_language, own_general, strategy, setting):
    settings = {"lr": 0.02, "epochs": 2, "eval_size": 24, "anchor.strength": 0.01}
    settings = {key: value for key, value in settings.items() if "." not in key or strategy == "anchor"}
    free = run_language(strategy.split("+")[0], settings, tasks="farm").matrices["perplexity"]
    held = run_language(strategy, settings | {setting: "2%"}, stream=own_general, tasks="farm")
    (base_domain, base_general), (domain, general) = held.matrices["perplexity"]
    assert free[1][1] > 1.05 * base_general
    assert general <= 1.02 * base_general
    assert domain < 0.9 * base_domain
    assert held.traits["steers_by_probes"]


@pytest.mark.parametrize("other", ["wise_ft", "magmax"])
def test_a_budget_has_the_last_word_after_another_merge(own_general, tiny, other):
    bench = Bench(f"budget+{other}", own_general, tiny("gpt2", initializer_range=0.2), **SMALL | {"lr": 0.02})
    for task in range(3):
        bench.train(task)
        assert bench.learner.steering.rise(bench.learner) <= 0.03 + 1e-6


def test_the_weights_of_every_phase_are_merged(labelled, tiny):
    def last_layer(strategy):
        bench = Bench(strategy, labelled, tiny("bert"), **SMALL_LABELLED)
        bench.train(0)
        return bench.plan.strategy.by_name["adapter_fusion"].adapters[0][0].up.weight

    plain = last_layer("adapter_fusion")  # It starts at zero.
    assert plain.any()
    torch.testing.assert_close(last_layer("adapter_fusion+wise_ft"), plain / 2)


@pytest.mark.parametrize(
    ("other", "own"), [("magmax", {}), ("budget", {}), ("anchor", {"anchor.budget": 0.1})]
)
def test_blocks_that_are_renumbered_cannot_be_merged_with_the_base(bench, other, own):
    with pytest.raises(UserError, match="renumbers the blocks"):
        bench(f"llama_pro+{other}", **own, **{"llama_pro.growth": "add"})


def test_weights_that_were_set_aside_return_to_their_own_blocks(corpora, tiny):
    class Undo(Strategy):
        def consolidate(self, model, ctx):
            return {name: weight * 0 for name, weight in ctx.trainable().items()}, False

    model, adding = tiny("gpt2", num_hidden_layers=4), {"llama_pro.growth": "add", "llama_pro.blocks": 2}
    plain, undone = (
        Bench(parts, corpora, model, **PLAIN | adding) for parts in (["llama_pro"], ["llama_pro", Undo])
    )
    plain.train(0), undone.train(0)
    earlier = list(zip(plain.model.parameters(), undone.model.parameters(), strict=True))
    plain.grow(1), undone.grow(1)
    assert all(torch.equal(*pair) for pair in earlier)
