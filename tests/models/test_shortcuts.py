"""Each faster way against its plain counterpart."""

from dataclasses import replace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from clbench import Example, Strategy
from clbench.models.shortcuts import cross_entropy, dropout, fused_loss, packing, products
from clbench.models.shortcuts.unmodified import is_unmodified
from clbench.reporting.board import boards_of
from clbench.reporting.entry import read_entry
from clbench.training.optimizer import clip_gradients
from helpers import CAUSAL, ENCODERS, SMALL, SMALL_LABELLED, Bench

SIZES = st.integers(1, 12)


@pytest.fixture(autouse=True)
def shortcuts_proved_once():
    """Here, every model proves its shortcuts anew."""


def same_gradients(ours, theirs, weights):
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)
    found, expected = (torch.autograd.grad(loss, weights) for loss in (ours, theirs))
    torch.testing.assert_close([g.to_dense() for g in found], list(expected), rtol=1e-4, atol=1e-5)


@given(rows=SIZES, vocabulary=SIZES, chunk=SIZES, tile=SIZES, bias=st.booleans())
def test_the_tiled_loss_is_cross_entropy(rows, vocabulary, chunk, tile, bias):
    torch.manual_seed(rows)
    head, features = nn.Linear(5, vocabulary, bias), (4 * torch.randn(rows, 5)).requires_grad_()
    targets, weights = torch.randint(vocabulary, (rows,)), torch.rand(rows)
    plain = nn.functional.cross_entropy(head(features), targets, reduction="none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_entropy, "MOST_ROWS", chunk)
        patch.setattr(cross_entropy, "CPU_TILE_WIDTH", tile)
        torch.testing.assert_close(cross_entropy.token_losses(features, head, targets), plain)
        ours = cross_entropy.weighted_loss(features, head.weight, head.bias, targets, weights)
    same_gradients(3 * ours, 3 * plain @ weights, [features, *head.parameters()])


def test_a_target_whose_whole_tile_is_improbable_has_its_gradient(monkeypatch):
    monkeypatch.setattr(cross_entropy, "CPU_TILE_WIDTH", 1)
    features, matrix = nn.Parameter(torch.ones(1, 1)), nn.Parameter(torch.tensor([[500.0], [0.0]]))
    loss = cross_entropy.weighted_loss(features, matrix, None, torch.tensor([1]), torch.ones(1))
    loss.backward()
    assert loss.item() == 500
    assert [features.grad.item(), *matrix.grad[:, 0].tolist()] == pytest.approx([500, 1, -1])


@pytest.mark.parametrize("layer", [nn.Linear, transformers.pytorch_utils.Conv1D])
def test_products_by_convolution_are_products(layer, monkeypatch):
    monkeypatch.setattr(products, "convolutions_are_faster", lambda: True)
    torch.manual_seed(0)
    module = layer(200, 200)
    inputs, mix = torch.randn(3, 50, 200, requires_grad=True), torch.randn(3, 50, 200) / 100

    def losses():
        first = (module(inputs).tanh_() * mix).sum()
        return first, torch.autograd.grad(first, inputs, create_graph=True)[0].square().sum()

    def along_mix():
        return torch.func.jvp(module, (inputs,), (mix,))[1]

    plain, change = losses(), along_mix()
    module.__class__ = products.Linear if layer is nn.Linear else products.Conv1D
    torch.testing.assert_close(along_mix(), change)
    same_gradients(sum(losses()), sum(plain), [inputs, *module.parameters()])


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in CAUSAL),
        ("llama", {"num_key_value_heads": 1, "tie_word_embeddings": True}),
        ("gpt2", {"hidden_size": 192}),
        ("gemma2", {"final_logit_softcapping": 0.1}),
        ("cohere", {"logit_scale": 5.0}),
    ],
)
def test_a_step_has_the_loss_and_gradient_of_transformers(corpora, tiny, monkeypatch, family, changes):
    monkeypatch.setattr(products, "convolutions_are_faster", lambda: True)
    bench = Bench("cpt", corpora, tiny(family, **changes), **SMALL)
    plain = transformers.AutoModelForCausalLM.from_pretrained(tiny(family, **changes))
    windows = [Example(tuple(range(260, 260 + length)), 0) for length in (19, 2, 34)]
    batch = bench.kind.collate(windows)
    bench.learner.loss(bench.learner.predict(batch.inputs, 0), batch, 1 / 55).backward()
    for window in windows:
        row = torch.tensor([[0, *window.tokens]])
        (plain(row, labels=row).loss * len(window.tokens) / 55).backward()
    gradients = [[weight.grad for weight in model.parameters()] for model in (bench.model.backbone, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("family", [*ENCODERS, *CAUSAL])
@pytest.mark.parametrize("training", [False, True])
def test_a_packed_row_gives_each_text_its_own_features(labelled, tiny, monkeypatch, family, training):
    monkeypatch.setattr(packing, "QUERY_BLOCK", 5)
    monkeypatch.setattr(packing, "GROUP_TOKENS", 12)
    monkeypatch.setattr(packing, "drop", lambda values, _: values)  # Training's path, with nothing dropped.
    changes = {"attention_dropout": 0.1} if family in ("llama", "gpt_neox") else {}
    bench = Bench("finetune", labelled, tiny(family, **changes), **SMALL_LABELLED)
    rows = [Example(tuple(range(260, 260 + length)), 0, classes=(0,)) for length in (3, 4, 5, 17, 1)]
    bench.grow(0)
    for module in bench.model.modules():
        module.training = training and not isinstance(module, nn.Dropout)
    assert bench.model.pack(bench.model, {"attention_mask": torch.ones(1, 2)})
    plain = transformers.AutoModel.from_pretrained(tiny(family, **changes))
    alone = [plain(torch.tensor([row.tokens])).last_hidden_state[0].mean(0) for row in rows]
    torch.testing.assert_close(bench.model.embed(bench.kind.collate(rows).inputs), torch.stack(alone))


@pytest.mark.parametrize("part", ["backbone", "backbone.embeddings"])
def test_a_strategys_hook_sees_a_row_for_each_text(labelled, tiny, part):
    bench, rows = Bench("finetune", labelled, tiny("bert"), **SMALL_LABELLED), []
    bench.grow(0)
    bench.model.get_submodule(part).register_forward_pre_hook(
        lambda _, __, named: rows.append(len(named["input_ids"])), with_kwargs=True
    )
    bench.model(bench.kind.collate(list(bench.tasks[0].train)[:5]).inputs)
    assert rows == [5]


class Peeks(Strategy):
    def penalty(self, model, output, ctx):
        with torch.no_grad():
            return 0 * output.logits.sum()


class HooksTheLogits(Strategy):
    def begin_task(self, model, data, ctx):
        model.backbone.register_forward_hook(lambda _, __, output: replace(output, logits=3 * output.logits))


class PatchesTheHead(Strategy):
    def begin_task(self, model, data, ctx):
        model.head.forward = lambda states: 3 * states @ model.head.weight.T


class PenalisesTheGradient(Strategy):
    def begin_task(self, model, data, ctx):
        self.first = next(ctx.batches(data))

    def penalty(self, model, output, ctx):
        (gradient,) = torch.autograd.grad(ctx.loss(self.first), model.head.weight, create_graph=True)
        return gradient.square().sum()


@pytest.mark.parametrize("strategy", [Peeks, HooksTheLogits, PatchesTheHead, PenalisesTheGradient])
def test_a_users_strategy_trains_as_it_would_without_shortcuts(corpora, tiny, strategy):
    def losses(shortcuts):
        with sdpa_kernel(SDPBackend.MATH):  # The fused attention has no second derivative.
            return Bench(
                [strategy], corpora, tiny("gpt2"), **SMALL, dropout=False, shortcuts=shortcuts
            ).train(0)

    assert losses(True) == pytest.approx(losses(False), abs=1e-4)


def test_shortcuts_can_be_turned_off_and_share_a_row(run_language, tiny):
    fast, plain = (run_language("cacpt", {"dropout": False, "shortcuts": on}) for on in (True, False))
    assert {"packing", "selected logits", "fused loss", "fast dropout"} <= set(fast.shortcuts)
    assert plain.shortcuts == []
    assert plain.metrics.domain_ppl == pytest.approx(fast.metrics.domain_ppl, rel=1e-3)
    (board,) = boards_of(read_entry(run.path) for run in (fast, plain))
    assert [row.name for row in board.rows if row.entries] == ["cacpt lr=0.01 dropout=false"]


def test_without_shortcuts_the_model_is_as_transformers_made_it(corpora, tiny, monkeypatch):
    monkeypatch.setattr(products, "convolutions_are_faster", lambda: True)
    bench = Bench("lora", corpora, tiny("gpt2", hidden_size=192), **SMALL, shortcuts=False)
    bench.train(0)
    assert not [m for m in bench.model.backbone.modules() if type(m).__module__.startswith("clbench")]
    assert bench.model.backbone.config._attn_implementation == "sdpa"


@pytest.mark.parametrize(
    ("name", "owner", "function", "fault"),
    [
        ("oneDNN products", products, "product", lambda right: lambda *a: 1.01 * right(*a)),
        ("packing", packing, "scaled_dot_product_attention", lambda right: lambda *a, **k: right(*a)),
        ("packing", packing, "scaled_dot_product_attention", lambda _: None),
        ("fused loss", fused_loss, "token_losses", lambda right: lambda *a: right(*a) + 0.01),
        (
            "fused loss",
            fused_loss,
            "weighted_loss",
            lambda right: lambda *a: 2 * right(*a) - right(*a).detach(),
        ),
        ("fast dropout", dropout, "dropout", lambda right: lambda values, p: right(values, p) * (1 - p)),
    ],
)
def test_a_shortcut_that_differs_stays_off(corpora, tiny, monkeypatch, name, owner, function, fault):
    def loaded():
        bench = Bench("cpt", corpora, tiny("gpt2", hidden_size=192), **SMALL)
        return {shortcut.name for shortcut in bench.learner.shortcuts}, bench.score(0).loss

    monkeypatch.setattr(products, "convolutions_are_faster", lambda: True)
    sound, right = loaded()
    monkeypatch.setattr(owner, function, fault(getattr(owner, function)))
    enabled, found = loaded()
    assert sound - enabled == {name}
    assert found == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize("function", ["weighted_loss", "token_losses"])
def test_a_shortcut_that_differs_only_under_bf16_is_off_only_there(corpora, tiny, monkeypatch, function):
    def enabled(precision):
        # Such large weights make rounding errors as large as a trained model's.
        bench = Bench("cpt", corpora, tiny("gpt2", initializer_range=0.5), **SMALL, precision=precision)
        return {shortcut.name for shortcut in bench.learner.shortcuts}

    def wrong_under_bf16(*arguments):
        return right(*arguments) * (1.5 if passes[-1] else 1)

    def deferred(*arguments):
        passes.append(torch.is_autocast_enabled("cpu"))
        return defer(*arguments)

    sound, passes = enabled("fp32"), []
    assert enabled("bf16") == sound
    right, defer = getattr(fused_loss, function), fused_loss._deferred
    monkeypatch.setattr(fused_loss, "_deferred", deferred)
    monkeypatch.setattr(fused_loss, function, wrong_under_bf16)
    assert (enabled("fp32"), sound - enabled("bf16")) == (sound, {"fused loss"})


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("strategy", ["cacpt+llama_pro", "olora"])
@pytest.mark.parametrize("family", CAUSAL)
def test_built_in_strategies_keep_the_shortcuts(corpora, tiny, family, strategy, checkpointing):
    bench = Bench(strategy, corpora, tiny(family), **SMALL | {"gradient_checkpointing": checkpointing})
    bench.grow(0)
    assert is_unmodified(bench.model)


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_dropout_keeps_its_share_and_the_mean_and_follows_the_seed(probability):
    def draws():
        torch.manual_seed(0)
        return [dropout.dropout(torch.ones(999, 201), probability) for _ in range(2)]

    first, second = draws()
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - probability)], rel=1e-4)
    assert (first == 0).float().mean() == pytest.approx(probability, abs=0.005)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(probability**2, abs=0.005)
    assert torch.equal(draws()[0], first)


@pytest.mark.parametrize("scale", [1e-4, 1.0])
def test_clipping_is_torchs(corpora, tiny, scale):
    torch.manual_seed(0)
    ours, theirs = ([nn.Parameter(torch.empty(size)) for size in (3, (1100, 1000))] for _ in range(2))
    for one, other in zip(ours, theirs, strict=True):
        one.grad = scale * torch.randn_like(one)
        other.grad = one.grad.clone()
    norm = clip_gradients(ours, Bench("cpt", corpora, tiny("gpt2"), **SMALL).kind.settings)
    assert norm == pytest.approx(nn.utils.clip_grad_norm_(theirs, 1.0).item(), rel=1e-4)
    torch.testing.assert_close([w.grad for w in ours], [w.grad for w in theirs])
