"""A model's folder gives the model that it holds, or a message that names the cause."""

import json
import os
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from clbench import UserError
from clbench.runs.export.exporter import export
from clbench.training.loop import Loop
from helpers import SMALL, SMALL_LABELLED, Bench

CAUSAL = transformers.AutoModelForCausalLM


@pytest.fixture
def edited(family, tmp_path):
    """A copy of a tiny model, with other keys in its config.json or other tensors."""

    def edit(name, tensors=None, **config):
        folder = shutil.copytree(family(name), tmp_path / "edited")
        (folder / "config.json").write_text(
            json.dumps(json.loads((folder / "config.json").read_text()) | config)
        )
        weights = load_file(folder / "model.safetensors")
        save_file(weights | (tensors(weights) if tensors else {}), folder / "model.safetensors")
        return folder

    return edit


@pytest.fixture
def base_scores(corpora):
    return lambda model, **settings: Bench("cpt", corpora, model, **SMALL | settings).score(0).loss


def with_adapter(model, **config):
    torch.manual_seed(0)
    return peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, lora_alpha=64, **config))


@pytest.mark.parametrize("config", [{}, {"task_type": "CAUSAL_LM", "modules_to_save": ["lm_head"]}])
def test_an_adapter_is_loaded_on_its_base(family, tmp_path, base_scores, run_language, config):
    adapted = with_adapter(CAUSAL.from_pretrained(family("llama")), **config)
    for name, weight in adapted.named_parameters():
        weight.data *= 2 if "modules_to_save" in name else 1
    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(shutil.copytree(family("llama"), tmp_path / "merged"))
    scores = base_scores(tmp_path / "adapter")
    assert scores == pytest.approx(base_scores(tmp_path / "merged"))
    assert scores != pytest.approx(base_scores(family("llama")), rel=1e-4)
    export(
        run_language("lora", model=tmp_path / "adapter", tasks="farm", keep_checkpoint=True).path,
        tmp_path / "out",
    )
    assert not (tmp_path / "out/adapter_config.json").exists()


@pytest.mark.parametrize("auto", [transformers.AutoModel, transformers.AutoModelForSequenceClassification])
def test_an_adapter_that_was_trained_under_another_head_serves_classification(
    family, labelled, tmp_path, auto
):
    task = {} if auto is transformers.AutoModel else {"task_type": "SEQ_CLS"}
    adapted = with_adapter(auto.from_pretrained(family("bert")), **task)
    adapted.save_pretrained(tmp_path / "adapter")
    expected = adapted.merge_and_unload().base_model.encoder.state_dict()
    found = Bench("finetune", labelled, tmp_path / "adapter", **SMALL_LABELLED).model.backbone.encoder
    torch.testing.assert_close(found.state_dict(), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda adapter, base: shutil.copytree(base, adapter, dirs_exist_ok=True),
            "both a whole model and an adapter",
        ),
        (lambda adapter, base: shutil.rmtree(base), "is an adapter, and the base model.*does not exist"),
        (lambda adapter, _: (adapter / "adapter_model.safetensors").unlink(), "unpickles nothing"),
        (
            lambda adapter, _: save_file({}, adapter / "adapter_model.safetensors"),
            "does not fit its base model",
        ),
    ],
)
def test_an_adapter_that_cannot_be_trusted_is_refused(edited, tmp_path, base_scores, change, cause):
    base = edited("llama")
    with_adapter(CAUSAL.from_pretrained(base)).save_pretrained(tmp_path / "adapter")
    change(tmp_path / "adapter", base)
    with pytest.raises(UserError, match=cause):
        base_scores(tmp_path / "adapter")


def scales(_):
    return {"model.layers.0.mlp.up_proj.weight_scale": torch.ones(())}


def changed(how):
    key = "model.layers.0.mlp.up_proj.weight"
    return lambda weights: {key: how(weights[key])}


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        (
            "llama",
            {"tensors": scales, "quantization_config": {"quant_method": "modelopt"}},
            "method 'modelopt'",
        ),
        ("llama", {"tensors": scales}, "holds model.layers.0.mlp.up_proj.weight_scale"),
        ("llama", {"tensors": changed(lambda w: w.to(torch.int8))}, "up_proj.weight has 8 bits"),
        (
            "llama",
            {"tensors": changed(lambda w: w.to(torch.float8_e4m3fn)), "quantization_config": FP8},
            "up_proj.weight has 8 bits, and no scale",
        ),
        ("llama", {"tensors": changed(torch.log)}, "up_proj.weight holds NaN"),
        ("llama", {"num_hidden_layers": 1}, "holds model.layers.1"),
        ("llama", {"num_hidden_layers": 3}, "it has no model.layers.2"),
        ("gpt2", {"n_positions": 128}, r"wpe.weight has the shape \[64, 32\], where it expects \[128, 32\]"),
        ("llama", {"vocab_size": 300}, "more tokens than the model has embeddings"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "depends on later tokens"),
        ("llama", {"is_causal": False}, "depends on later tokens"),
        ("bert", {}, "needs a causal model.*'bert'"),
    ],
)
def test_a_model_that_is_not_what_it_says_is_refused(edited, run_language, monkeypatch, name, changes, cause):
    monkeypatch.delattr(Loop, "train_task")
    with pytest.raises(UserError, match=cause):
        run_language("cpt", model=edited(name, **changes))


def test_fp8_weights_are_dequantised(edited, family, base_scores, tmp_path):
    plain = load_file(family("llama") / "model.safetensors")
    rounded = {k: (w * 64).to(torch.float8_e4m3fn) for k, w in plain.items() if k.endswith("proj.weight")}
    factors = {f"{key}_scale_inv": torch.full((1, 1), 1 / 64) for key in rounded}
    quantised = edited("llama", lambda _: rounded | factors, quantization_config=FP8)
    widened = shutil.copytree(family("llama"), tmp_path / "widened")
    save_file(plain | {k: w.float() / 64 for k, w in rounded.items()}, widened / "model.safetensors")
    assert base_scores(quantised) == pytest.approx(base_scores(widened))


@pytest.mark.parametrize(
    "changes",
    [
        {"return_dict": False, "output_attentions": True},
        {"attn_implementation": "kernels-community/flash-attn"},
        {"tensors": lambda _: {"score.weight": torch.ones(2), "model.rotary_emb.inv_freq": torch.ones(2)}},
    ],
)
def test_what_does_not_belong_to_the_model_changes_nothing(edited, family, base_scores, changes):
    assert base_scores(edited("llama", **changes)) == base_scores(family("llama"))


def test_the_saved_precision_is_that_of_the_tensors(edited, corpora):
    assert (
        Bench("cpt", corpora, edited("llama", dtype="bfloat16"), **SMALL).kind.record.saved_dtype == "float32"
    )


def test_a_folder_as_people_keep_it(family, corpora, tmp_path, monkeypatch):
    folder = shutil.copytree(family("llama"), tmp_path / "mine", ignore=shutil.ignore_patterns("model.*"))
    CAUSAL.from_pretrained(family("llama")).bfloat16().save_pretrained(folder, max_shard_size="40KB")
    (folder / "._model.safetensors").write_text("What macOS leaves on a shared disk.")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Bench("cpt", corpora, "~/mine", **SMALL).kind.record.saved_dtype == "bfloat16"
    with pytest.raises(UserError, match="Give the model's folder"):
        Bench("cpt", corpora, folder / "config.json", **SMALL)


def test_a_head_of_its_own_stays_untied_through_an_export(edited, family, run_language, tmp_path):
    honest = run_language("cpt", model=family("llama"), tasks="farm")
    result = run_language(
        "cpt", model=edited("llama", tie_word_embeddings=True), tasks="farm", keep_checkpoint=True
    )
    export(result.path, tmp_path / "out")
    assert result.scores == honest.scores
    assert not transformers.AutoConfig.from_pretrained(tmp_path / "out").tie_word_embeddings


def test_a_bert_that_hides_later_tokens_is_a_language_model(family, base_scores):
    assert len(base_scores(family("bert", causal=True, is_decoder=True))) == SMALL["eval_size"]


def test_a_spare_special_token_needs_no_embedding(edited, family, run_language, run_labelled, tmp_path):
    folder = edited("gemma3_text")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"pad_token": "<spare>"})
    tokenizer.save_pretrained(folder)
    result = run_language("cpt", model=folder, tasks="farm", keep_checkpoint=True)
    export(result.path, tmp_path / "out")
    assert result.scores == run_language("cpt", model=family("gemma3_text"), tasks="farm").scores
    assert run_labelled("lda", model=folder).metrics.fa > 50


def test_no_kernel_is_fetched(family, base_scores, monkeypatch):
    asked = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr(
        transformers.PreTrainedModel,
        "set_use_kernels",
        lambda _, use, *__: asked.append((use, os.getenv("USE_HUB_KERNELS"))),
    )
    base_scores(family("llama"))
    assert (asked, os.getenv("USE_HUB_KERNELS")) == ([(False, "NO")], None)


def test_a_model_with_relative_positions_has_no_length_limit(family, labelled):
    bench = Bench("finetune", labelled, family("xlnet"), **SMALL_LABELLED | {"max_length": 5000})
    assert bench.model.embed(bench.model.sample_inputs([600])).shape == (1, 32)


def test_gradient_checkpointing_is_refused_where_there_is_none(family, run_labelled):
    with pytest.raises(UserError, match=r"no gradient checkpointing.*'mpnet'"):
        run_labelled("finetune", {"gradient_checkpointing": True}, model=family("mpnet"))


@pytest.mark.parametrize("shortcuts", [True, False])
def test_bf16_scores_come_from_an_fp32_head(edited, base_scores, shortcuts):
    """The blocks add nothing and the logits are large, so that all of bf16's error would be the head's."""

    def head_alone(weights):
        silent = {key: 0 * w for key, w in weights.items() if "o_proj" in key or "down_proj" in key}
        return silent | {"lm_head.weight": 100 * weights["lm_head.weight"]}

    folder = edited("llama", head_alone)
    assert base_scores(folder, precision="bf16", shortcuts=shortcuts) == pytest.approx(
        base_scores(folder), rel=1e-6
    )


@pytest.mark.parametrize("shortcuts", [True, False])
def test_a_mixture_of_experts_trains_on_transformers_own_loss(family, corpora, shortcuts):
    bench = Bench("cpt", corpora, family("mixtral"), **SMALL | {"train_size": 1}, shortcuts=shortcuts)
    (window,) = bench.tasks[0].train
    tokens = torch.tensor([[0, *window.tokens]])
    output = CAUSAL.from_pretrained(family("mixtral"))(tokens[:, :-1], output_router_logits=True)
    expected = torch.nn.functional.cross_entropy(output.logits[0], tokens[0, 1:]) + 0.5 * output.aux_loss
    assert bench.train(0) == pytest.approx([expected.item()], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "targets", "expected"),
    [
        ("phi3", "", {"qkv_proj"}),
        ("granite", "", {"q_proj", "v_proj"}),
        ("modernbert", "", {"Wqkv"}),
        ("distilbert", "", {"q_lin", "v_lin"}),
        ("mpnet", "", {"q", "v"}),
        ("llama", "K_proj, mlp.up_proj", {"k_proj", "up_proj"}),
        ("gpt2", "all-linear", {"c_attn", "c_proj", "c_fc"}),
    ],
)
def test_which_layers_lora_adapts(family, labelled, name, targets, expected):
    bench = Bench("olora", labelled, family(name), **SMALL_LABELLED, **{"olora.targets": targets})
    bench.grow(0)
    bench.grow(1)
    adapted = [key for key, module in bench.model.named_modules() if module in bench.strategy.bank.layers]
    assert {key.rpartition(".")[2] for key in adapted} == expected
    assert all(list(layer.lora_A) == ["adapter0", "adapter1"] for layer in bench.strategy.bank.layers)


@pytest.mark.parametrize(
    ("strategy", "name", "changes", "cause"),
    [
        ("llama_pro", "opt", {"do_layer_norm_before": False}, "normalise or scale the residual stream"),
        ("llama_pro", "gpt2", {"scale_attn_by_inverse_layer_idx": True}, "depend on their depth"),
        ("llama_pro", "qwen3_moe", {"decoder_sparse_step": 2}, "depend on their depth"),
        ("adapter_fusion", "albert", {}, "no separate block"),
    ],
)
def test_growth_that_cannot_work_is_refused(family, corpora, labelled, strategy, name, changes, cause):
    stream, small = (corpora, SMALL) if strategy == "llama_pro" else (labelled, SMALL_LABELLED)
    with pytest.raises(UserError, match=cause):
        Bench(strategy, stream, family(name, **changes), **small)
