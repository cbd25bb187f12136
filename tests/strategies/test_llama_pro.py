import pytest
import torch

from clbench import UserError
from clbench.strategies.parts.blocks import blocks_of
from helpers import CAUSAL, SMALL, Bench

FAMILIES = [*CAUSAL, "qwen2"]
TOKENS = torch.tensor([[0, 270, 281, 265, 290, 300]])


def deep(family, corpora, tiny, strategy="llama_pro", **own):
    settings = {f"llama_pro.{key}": value for key, value in own.items()}
    return Bench(strategy, corpora, tiny(family, num_hidden_layers=4), **SMALL | settings)


def new_positions(bench, before):
    return [index for index, block in enumerate(blocks_of(bench.model)) if block not in before]


@pytest.mark.parametrize("family", FAMILIES)
def test_an_expanded_model_starts_with_the_base_models_logits(family, corpora, tiny):
    bench = deep(family, corpora, tiny, blocks=2)
    before, blocks = bench.model.backbone(TOKENS).logits, list(blocks_of(bench.model))
    bench.grow(0)
    assert (new_positions(bench, blocks), bench.model.backbone.config.num_hidden_layers) == ([2, 5], 6)
    assert torch.equal(bench.model.backbone(TOKENS).logits, before)


@pytest.mark.parametrize("family", FAMILIES)
def test_only_new_blocks_train_and_each_has_its_own_slot_in_the_kv_cache(family, corpora, tiny):
    bench = deep(family, corpora, tiny, blocks=2)
    old = {weight: weight.detach().clone() for weight in bench.model.parameters()}
    before = bench.model.backbone(TOKENS).logits
    bench.train(0)
    assert all(torch.equal(weight, value) for weight, value in old.items())
    whole = bench.model.backbone(TOKENS, use_cache=False).logits
    assert not torch.allclose(whole, before, atol=1e-3)
    past = bench.model.backbone(TOKENS[:, :-1], use_cache=True).past_key_values
    last = bench.model.backbone(TOKENS[:, -1:], cache=past).logits
    torch.testing.assert_close(last[:, 0], whole[:, -1])


@pytest.mark.parametrize("checkpointing", [False, True])
def test_no_backward_pass_goes_below_the_first_new_block(corpora, tiny, checkpointing):
    settings = SMALL | {"llama_pro.positions": "2", "gradient_checkpointing": checkpointing}
    bench = Bench("llama_pro", corpora, tiny("llama", num_hidden_layers=4), **settings)
    bench.grow(0)
    in_graph = set()
    for index, block in enumerate(blocks_of(bench.model)):
        block.register_forward_hook(
            lambda _, __, out, n=index: in_graph.add(n) if out.requires_grad else None
        )
    bench.loop.train_task(bench.tasks[0], bench.cost)
    assert in_graph == {2, 3, 4}


@pytest.mark.parametrize(
    ("own", "expected"), [({}, [4]), ({"positions": "5, 1"}, [1, 5]), ({"blocks": 4}, [1, 3, 5, 7])]
)
def test_where_blocks_go(corpora, tiny, own, expected):
    bench = deep("gpt2", corpora, tiny, **own)
    blocks = list(blocks_of(bench.model))
    bench.grow(0)
    bench.grow(1)
    assert new_positions(bench, blocks) == expected


def test_added_blocks_freeze_those_of_earlier_tasks(corpora, tiny):
    bench = deep("llama", corpora, tiny, growth="add")
    bench.train(0)
    first = {weight: weight.detach().clone() for weight in bench.model.parameters()}
    bench.train(1)
    assert len(blocks_of(bench.model)) == 6
    assert all(torch.equal(weight, value) for weight, value in first.items())


@pytest.mark.parametrize(
    ("family", "own", "cause"),
    [
        ("gpt2", {"blocks": 5}, "at most 4"),
        ("gpt2", {"positions": "0"}, "from 1 to 4"),
        ("gpt2", {"positions": "2,2"}, "distinct"),
        ("gpt2", {"positions": "2", "blocks": 1}, "positions fix the layout"),
    ],
)
def test_refusals(corpora, tiny, family, own, cause):
    with pytest.raises(UserError, match=cause):
        deep(family, corpora, tiny, **own)
