"""The shares of a step that `anchor` gives to each weight under a budget."""

from collections import Counter

import pytest
import torch

from clbench import Example
from clbench.strategies.parts.pace import sensitivity, token_shares
from clbench.strategies.parts.sampling import write
from clbench.training.context import TaskContext
from helpers import SMALL, Bench

ONE_STEP = SMALL | {"train_size": 8, "batch_size": 8, "epochs": 1, "lr": 1e-3, "anchor.budget": 1e6}


def test_a_token_moves_as_far_as_it_is_common_in_the_task_and_rare_in_the_samples():
    shares = token_shares(torch.tensor([0.0, 192, 576, 576]), torch.tensor([5.0, 0, 0, 16]))
    assert shares.tolist() == [0, 0.5, 0.75, 0.5]


def test_sensitivity_foretells_how_far_random_steps_change_the_predictions(own_general, tiny):
    bench = Bench("cpt", own_general, tiny("gpt2", initializer_range=0.2), **SMALL)
    model, weights = bench.model, list(bench.model.backbone.transformer.h.parameters())
    torch.manual_seed(0)
    samples = [Example(tuple(text), -1) for text in write(model, 64, 12, 1, None)[0].tolist()]
    found = sensitivity(weights, samples, TaskContext(bench.learner, bench.tasks[0].info, 0))

    inputs, size, divergences = bench.kind.collate(samples).inputs, 1e-3, []
    with torch.no_grad():
        before, start = model(inputs).logits.log_softmax(1), [weight.clone() for weight in weights]
        for _ in range(30):
            for weight, value in zip(weights, start, strict=True):
                weight.copy_(value + size * torch.randn_like(value).sign())
            after = model(inputs).logits.log_softmax(1)
            divergences.append((before.exp() * (before - after)).sum(1).mean())
    assert (size * found) ** 2 / 2 == pytest.approx(torch.stack(divergences).mean().item(), rel=0.2)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_each_weight_takes_its_share_of_the_first_step(own_general, tiny, family):
    """AdamW's first step moves every weight that has a gradient by the learning rate."""
    bench = Bench("anchor", own_general, tiny(family, initializer_range=0.2), **ONE_STEP)
    before, head = bench.weights(), bench.model.head.weight.detach().clone()
    bench.train(0)

    used = Counter(token for window in bench.tasks[0].train for token in window.tokens)
    drawn = Counter(bench.strategy.stages[0].expected.flatten().tolist())
    ratio = used.total() / drawn.total()
    due = [1e-3 * used[t] / (used[t] + 24 * ratio * drawn[t] + 192) for t in range(len(head))]
    moved = (bench.model.head.weight - head).abs().amax(1)
    assert moved.tolist() == pytest.approx(due, rel=0.01, abs=1e-7) and 0 in due

    common = bench.strategy.pace.common.item()
    inner = [(weight - before[name]).abs().max() for name, weight in bench.weights().items() if "mlp" in name]
    assert common < 1 and torch.stack(inner).tolist() == pytest.approx([1e-3 * common] * len(inner), rel=0.01)


def test_a_larger_budget_holds_the_samples_less_firmly(own_general, tiny):
    def sample_weight(budget):
        bench = Bench("anchor", own_general, tiny("gpt2"), **ONE_STEP | {"anchor.budget": budget})
        bench.train(0)
        rows = list(bench.tasks[0].train)
        added = bench.strategy.batch(rows, TaskContext(bench.learner, bench.tasks[0].info, 0))[len(rows) :]
        return sum(sum(row.weights) for row in added) / sum(len(row.tokens) for row in rows)

    assert [sample_weight(budget) for budget in (0, 0.002, 0.032)] == pytest.approx([4, 4, 1])


@pytest.mark.parametrize("other", ["lora", "llama_pro", "cacpt"])
def test_it_learns_within_the_budget_beside_another_method(own_general, tiny, other):
    model = tiny("gpt2", num_hidden_layers=4, initializer_range=0.2)
    bench = Bench(f"anchor+{other}", own_general, model, **SMALL | {"anchor.budget": "2%", "lr": 0.02})
    domain = bench.score(0).perplexity()
    bench.train(0)
    assert bench.score(0).perplexity() < 0.95 * domain
    assert bench.learner.steering.rise(bench.learner) <= 0.02


def test_tokens_that_a_model_reads_but_cannot_write_are_left_alone(own_general, tiny):
    bench = Bench("anchor", own_general, tiny("llama"), **ONE_STEP)
    words, width = bench.model.head.weight.shape
    bench.model.backbone.set_input_embeddings(table := torch.nn.Embedding(words + 8, width))
    before = table.weight.detach().clone()
    bench.train(0)
    moved = (table.weight != before).any(1)
    assert moved[:words].any() and not moved[words:].any()


def test_under_a_budget_a_quarter_of_the_samples_open_like_code(own_general, tiny):
    bench = Bench("anchor", own_general, tiny("gpt2"), **SMALL | {"anchor.budget": 0.5, "epochs": 2})
    bench.train(0)
    texts = [bench.model.tokenizer.decode(text) for text in bench.strategy.stages[0].texts]
    assert [text.startswith(("def area", "for (int")) for text in texts] == [True, False, False, False] * 2
    assert bench.plan.overrides["anchor.code"] == 0.25
