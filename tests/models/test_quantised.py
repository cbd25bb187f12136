"""4-bit and 8-bit models, held to transformers with bitsandbytes."""

import functools
import sys

import pytest
import torch
import transformers

import clbench
from clbench.models.causal import open_causal_model
from clbench.models.pretrained import Pretrained
from clbench.reporting.grouping import protocol
from clbench.runs.export.exporter import export
from clbench.training.optimizer import moments
from helpers import SMALL, Bench, call
from models.families import save_family

SHORT = {"train_size": 8, "eval_size": 4}
TOKENS = torch.arange(3, 13)[None]
WIDE = {"hidden_size": 64}  # bitsandbytes quantises in blocks of 64.


def in_transformers(folder, auto_class=transformers.AutoModelForCausalLM, **bits):
    config = transformers.BitsAndBytesConfig(bnb_4bit_quant_type="nf4", **bits)
    model = auto_class.from_pretrained(folder, quantization_config=config, device_map="cpu")
    for layer in model.modules():
        layer.support_avx512bf16_for_cpu = False  # That kernel rounds to bf16.
    return model


@pytest.fixture(scope="module")
def saved(tiny, tmp_path_factory):
    @functools.cache
    def save(family, **bits):
        folder = tmp_path_factory.mktemp("quantised")
        in_transformers(tiny(family, **WIDE), **bits).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(tiny(family, **WIDE)).save_pretrained(folder)
        return folder

    return save


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_quantising_on_loading_and_a_saved_model_both_give_transformers_logits(
    family, tiny, saved, monkeypatch
):
    monkeypatch.setattr("clbench.models.quantization._QUANTISED_AT_ONCE", 1024)
    folder = tiny(family, **WIDE)
    expected = in_transformers(folder, load_in_4bit=True)(TOKENS).logits
    on_loading, record = open_causal_model(str(folder)).load(quantize=True)
    from_files, saved_record = open_causal_model(str(saved(family, load_in_4bit=True))).load()
    exact, exact_record = open_causal_model(str(folder)).load()
    for model in (on_loading, from_files):
        torch.testing.assert_close(model(TOKENS).logits, expected)
    assert not torch.allclose(exact(TOKENS).logits, expected, atol=1e-3)
    assert record == exact_record
    assert (saved_record.saved_dtype, saved_record.parameters) == ("4-bit", record.parameters)


def test_layers_that_transformers_leaves_exact_are_not_quantised(tiny, tmp_path):
    tokenizer, auto_class = (
        transformers.AutoTokenizer.from_pretrained(tiny("llama")),
        transformers.AutoModelForSeq2SeqLM,
    )
    config = transformers.T5Config(vocab_size=len(tokenizer), d_model=64, d_kv=8, d_ff=64, num_layers=1)
    torch.manual_seed(0)
    auto_class.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    theirs = in_transformers(tmp_path, auto_class, load_in_4bit=True)
    ours, _ = Pretrained(str(tmp_path), auto_class).load(quantize=True)
    given = {"input_ids": TOKENS, "decoder_input_ids": TOKENS}
    torch.testing.assert_close(ours(**given).logits, theirs(**given).logits)


def test_a_model_with_nothing_to_quantise_is_refused(run_language, tiny, tmp_path):
    folder = save_family("falcon", tiny("llama"), tmp_path / "falcon")
    with pytest.raises(clbench.UserError, match="quantises no layer"):
        run_language("lora", SHORT | {"quantize": "4bit"}, model=folder)


@pytest.mark.parametrize(
    "bits", [{"load_in_8bit": True}, {"load_in_4bit": True, "bnb_4bit_use_double_quant": True}]
)
def test_other_saved_models_have_the_weights_that_transformers_dequantises(bits, saved):
    folder = saved("llama", **bits)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu").dequantize()
    ours, _ = open_causal_model(str(folder)).load()
    torch.testing.assert_close(ours(TOKENS).logits, theirs(TOKENS).logits)


def test_qlora_learns_has_a_board_of_its_own_and_exports_for_peft(run_language, tiny, tmp_path, capsys):
    import peft

    folder = tiny("llama", **WIDE)
    run = functools.partial(run_language, "lora", model=folder, tasks="farm", keep_checkpoint=True)
    exact, result = run(SHORT), run(SHORT | {"quantize": "4bit"})
    (base, *_), (final, *_) = result.matrices["perplexity"]
    assert final < base != exact.matrices["perplexity"][0][0]
    assert protocol(result) != protocol(exact)
    _, boards, _ = call(capsys, "compare", tmp_path / "runs")
    assert boards.count(" · 4-bit") == 1 and "#2" not in boards

    assert "NF4" in export(result.path, tmp_path / "adapter", form="adapter")
    export(result.path, tmp_path / "whole")
    adapted = peft.PeftModel.from_pretrained(in_transformers(folder, load_in_4bit=True), tmp_path / "adapter")
    whole = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "whole")
    torch.testing.assert_close(adapted(TOKENS).logits, whole(TOKENS).logits)


def test_an_adapter_of_a_saved_4_bit_model_measures_as_it_was_trained(run_language, corpora, saved, tmp_path):
    folder = saved("llama", load_in_4bit=True)
    result = run_language("lora", SHORT, model=folder, tasks="farm", keep_checkpoint=True)
    export(result.path, tmp_path / "adapter", form="adapter")
    settings = {"max_length": 24, "eval_size": 4}
    measured = clbench.measure(
        folder,
        [tmp_path / "adapter"],
        stream=corpora,
        tasks="farm",
        settings=settings,
        out=tmp_path,
        quiet=True,
    )
    for ours, trained in zip(measured.scores, result.scores, strict=True):
        assert ours["farm"].loss == pytest.approx(trained["farm"].loss, rel=1e-5)


def test_a_saved_8_bit_model_is_not_said_to_be_in_4_bits(run_language, saved, tmp_path, capsys):
    folder = saved("llama", load_in_8bit=True)
    with pytest.raises(clbench.UserError, match="saved in 8 bits"):
        run_language("lora", SHORT | {"quantize": "4bit"}, model=folder, tasks="farm")
    result = run_language("lora", SHORT, model=folder, tasks="farm", keep_checkpoint=True)
    assert "NF4" not in export(result.path, tmp_path / "adapter", form="adapter")
    assert " · 8-bit" in call(capsys, "compare", tmp_path / "runs")[1]


def test_8_bit_adamw_trains_nearly_as_adamw_and_shows_its_moments(corpora, tiny):
    found = {}
    for optimizer in ("adamw", "adamw8bit"):
        bench = Bench("cpt", corpora, tiny("llama"), **SMALL | {"optimizer": optimizer, "lr": 1e-3})
        head, step = bench.model.head.weight, bench.loop._step

        def noting(module, weights, rows, ctx, cost, step=step, head=head, optimizer=optimizer):
            loss = step(module, weights, rows, ctx, cost)
            state = ctx.optimizer.state[head]
            found[optimizer] = loss, moments(state), sum(torch.as_tensor(v).nbytes for v in state.values())
            return loss

        bench.loop._step = noting
        bench.train(0)
    (loss, exact, size), (loss_8, rounded, size_8) = found.values()
    assert loss_8 == pytest.approx(loss, rel=1e-3) and size_8 < 0.3 * size
    for one, other in zip(exact, rounded, strict=True):
        assert (one - other).norm() < 0.1 * one.norm()


@pytest.mark.parametrize("settings", [{"quantize": "4bit"}, {"optimizer": "adamw8bit"}])
def test_without_bitsandbytes_the_extra_is_named(settings, run_language, monkeypatch):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(clbench.UserError, match=r"needs bitsandbytes.*clbench\[quantize\]"):
        run_language("lora", settings)
