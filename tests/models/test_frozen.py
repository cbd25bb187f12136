"""A model whose weights stay in their saved type gives the numbers of its fp32 copy."""

import copy
import shutil

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

import clbench
from clbench.models.causal import open_causal_model
from clbench.models.frozen import frozen, is_as_saved, unfreeze
from clbench.runs.export.exporter import export
from helpers import SMALL, Bench

SHORT = {"train_size": 12, "eval_size": 4, "epochs": 1}
OPERATIONS = [
    lambda w: w.T,
    lambda w: w[1:],
    lambda w: w[:, ::2],
    lambda w: w.expand(2, *w.shape)[1],
    lambda w: w.chunk(2)[-1],
    lambda w: w.detach(),
    lambda w: w.clone(),
    lambda w: w.mul_(1.001),
    lambda w: w.half().float(),
    lambda w: w @ torch.ones(w.shape[1], 3),
]


@given(st.lists(st.sampled_from(OPERATIONS), max_size=4), st.sampled_from([torch.bfloat16, torch.float16]))
def test_any_operations_give_what_they_give_on_the_widened_tensor(operations, dtype):
    saved = torch.randn(12, 8, generator=torch.Generator().manual_seed(0)).to(dtype)
    before, ours, theirs = saved.clone(), frozen(saved), saved.float()
    one, other = ours, theirs
    for operation in operations:
        one, other = operation(one), operation(other)
    assert one.tolist() == other.tolist() and ours.tolist() == theirs.tolist()
    assert torch.equal(saved, before)


def test_a_copy_shares_the_saved_values_until_either_is_written_to():
    layer = nn.Linear(4, 4)
    layer.weight = nn.Parameter(frozen(torch.ones(4, 4, dtype=torch.bfloat16)))
    other, weight = copy.deepcopy(layer), layer.weight
    assert other.weight.saved is weight.saved
    unfreeze([weight])
    weight.data += 1e-4
    assert type(layer.weight) is nn.Parameter and weight[0, 0].item() == pytest.approx(1.0001)
    assert other.weight[0, 0] == 1 and is_as_saved(other.weight)


@pytest.mark.parametrize("autocast", [False, True])
def test_autograd_keeps_no_widened_weight(autocast):
    weight, kept = frozen(torch.randn(16, 8).half()), []
    inputs = torch.randn(3, 8, requires_grad=True)
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t)
    with hooks, torch.autocast("cpu", enabled=autocast):
        nn.functional.linear(inputs, weight).sum().backward()
    assert kept and all(map(is_as_saved, kept))
    torch.testing.assert_close(inputs.grad[0], weight.sum(0), atol=0.1 if autocast else 1e-5, rtol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_large_product_is_made_in_strips(mode, monkeypatch):
    monkeypatch.setattr("clbench.models.widening._CPU_STRIP", 40)
    saved, bias, inputs = torch.randn(23, 8).bfloat16(), torch.randn(23), torch.randn(2, 3, 8)
    weight = nn.Parameter(frozen(saved))
    with mode():
        for each in (bias, None):
            expected = nn.functional.linear(inputs, saved.float(), each)
            torch.testing.assert_close(nn.functional.linear(inputs, weight, each), expected)
        torch.testing.assert_close(expected @ weight, expected @ saved.float())


def both_ways(run, monkeypatch, tmp_path, strategy, **arguments):
    wide = run(strategy, SHORT, out=tmp_path / "wide", **arguments)
    monkeypatch.setattr("clbench.models.freezing.LARGE", 0)
    monkeypatch.setenv("CLBENCH_CACHE_DIR", str(tmp_path / "other-cache"))
    narrow = run(strategy, SHORT, out=tmp_path / "narrow", **arguments)
    assert narrow.path.parent.name == wide.path.parent.name
    assert narrow.training_loss == wide.training_loss and narrow.scores == wide.scores
    assert narrow.cost.stored_bytes == wide.cost.stored_bytes
    return narrow


@pytest.mark.parametrize(
    ("strategy", "family"),
    [
        *(("cpt", "gpt_neox"), ("lora", "gemma2"), ("lora", "mixtral"), ("llama_pro", "llama")),
        *(("lwf+lora", "gpt2"), ("anchor+lora", "llama"), ("inflora", "gpt2"), ("experts", "llama")),
    ],
)
def test_a_language_run_has_the_same_numbers(strategy, family, run_language, tiny, monkeypatch, tmp_path):
    model = tiny(family, dtype=torch.bfloat16)
    both_ways(run_language, monkeypatch, tmp_path, strategy, model=model, tasks="farm,sea")


@pytest.mark.parametrize("strategy", ["lora", "l2p", "lda"])
def test_a_classifier_has_the_same_numbers_and_exports(strategy, run_labelled, tiny, monkeypatch, tmp_path):
    model = tiny("bert", dtype=torch.float16)
    result = both_ways(
        run_labelled, monkeypatch, tmp_path, strategy, model=model, tasks="a", keep_checkpoint=True
    )
    export(result.path, tmp_path / "classifier")
    assert clbench.load_classifier(tmp_path / "classifier").predict(["cow barn"])[0] in result.classes


def test_only_what_trains_is_widened_and_the_teacher_shares_the_rest(large, corpora, tiny):
    bench = Bench("lwf+lora", corpora, tiny("llama", dtype=torch.bfloat16), **SMALL | SHORT)
    bench.train(0, 1)
    teacher = dict(bench.learner.teacher.get(0).named_parameters())
    for name, weight in bench.model.named_parameters():
        if "lora" in name:
            assert type(weight) is nn.Parameter and not torch.equal(weight, teacher[name])
        elif weight.ndim > 1:
            assert weight.saved.dtype == torch.bfloat16 and weight.saved is teacher[name].saved


def test_a_tensor_that_was_saved_more_precisely_is_not_rounded(large, tiny, tmp_path):
    folder = shutil.copytree(tiny("llama", dtype=torch.bfloat16), tmp_path / "mixed")
    tensors = load_file(folder / "model.safetensors") | {"model.norm.weight": torch.full((32,), 1.0001)}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    ours, _ = open_causal_model(str(folder)).load()
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = torch.arange(8)[None]
    assert ours.lm_head.weight.saved.dtype == torch.bfloat16
    assert torch.equal(ours(tokens).logits, theirs(tokens).logits)
