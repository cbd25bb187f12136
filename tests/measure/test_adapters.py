"""An adapter scores as it does in PEFT, which is the oracle of every test here."""

import itertools
import json
import math
import shutil

import peft
import pytest
import torch
import transformers
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import clbench
from clbench import Strategy, UserError
from clbench.results.answers import read_answers
from clbench.runs.export.exporter import export
from helpers import PIQA, sentences, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CAUSAL, TOKENIZER = transformers.AutoModelForCausalLM, transformers.AutoTokenizer
TEXTS = [f"{text} seafarer" for text in sentences("sea", 3, 2)]
BOTH_ENDS = ["embed_tokens", "lm_head"]
FOLDERS = itertools.count()


@pytest.fixture(scope="module")
def base(tiny):
    """Its weights are large enough for any change in them to show in the perplexity."""
    return lambda tied=True: tiny("llama", tie_word_embeddings=tied, initializer_range=0.2)


@pytest.fixture(scope="module")
def sea(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sea")
    for name, texts in {"sea": TEXTS, "general": ["the of"]}.items():
        write_jsonl(folder / f"{name}/test.jsonl", [{"text": text} for text in texts])
        write_jsonl(folder / f"{name}/train.jsonl", [{"text": "cow"}])
    return folder


def adapt(base, config, folder, added=(), noise=0.1, **saving):
    """Saves an adapter with random weights. Returns it as PEFT loads it again, and its tokenizer."""
    torch.manual_seed(0)
    tokenizer = TOKENIZER.from_pretrained(base)

    def plain():
        model = CAUSAL.from_pretrained(base)
        model.resize_token_embeddings(len(tokenizer))
        return model

    if tokenizer.add_tokens(list(added)):
        tokenizer.save_pretrained(folder)
    config.task_type = "CAUSAL_LM"
    model = peft.get_peft_model(plain(), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += noise * torch.randn_like(weight)
    model.save_pretrained(folder, **saving)
    return peft.PeftModel.from_pretrained(plain(), folder).eval(), tokenizer


@torch.no_grad()
def log_likelihood(model, tokens, last):
    logits = model(input_ids=torch.tensor([tokens[:-1]])).logits[0, -last:].float()
    return -torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[-last:]), reduction="sum").item()


def total_loss(model, tokenizer):
    rows = [[0, *tokenizer(text).input_ids, 0] for text in TEXTS]
    return -sum(log_likelihood(model, row, len(row) - 1) for row in rows)


def perplexity(model, tokenizer):
    return math.exp(total_loss(model, tokenizer) / sum(len(tokenizer(text).input_ids) + 1 for text in TEXTS))


@st.composite
def loras(draw):
    roles = {end: draw(st.sampled_from(["frozen", "adapted", "saved"])) for end in BOTH_ENDS}
    variant = draw(
        st.sampled_from(
            [{}, {"use_dora": True}, {"use_rslora": True}, {"rank_pattern": {"q_proj": 2}}, {"bias": "all"}]
        )
    )
    return peft.LoraConfig(
        r=draw(st.integers(1, 6)),
        target_modules=["q_proj", *(end for end in BOTH_ENDS if roles[end] == "adapted")],
        modules_to_save=[end for end in BOTH_ENDS if roles[end] == "saved"],
        **variant,
    )


@settings(
    max_examples=12, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(config=loras(), tied=st.booleans(), added=st.sampled_from([(), ("seafarer", "barnyard")]))
def test_any_lora_scores_as_in_peft(measure, base, sea, tmp_path, config, tied, added):
    folder = tmp_path / str(next(FOLDERS))
    expected = total_loss(*adapt(base(tied), config, folder, added))
    result = measure(folder, base=base(tied), stream=sea)
    assert sum(result.scores[-1]["sea"].loss) == pytest.approx(expected, rel=1e-4)


OTHERS = {
    "lora on a tied head": lambda: peft.LoraConfig(target_modules=["lm_head"]),
    "lora that is tied too": lambda: peft.LoraConfig(target_modules=BOTH_ENDS, ensure_weight_tying=True),
    "pissa": lambda: peft.LoraConfig(init_lora_weights="pissa"),
    "activated lora": lambda: peft.LoraConfig(alora_invocation_tokens=[0]),
    "repeated layers": lambda: peft.LoraConfig(layer_replication=[[0, 2], [1, 2]]),
    "ia3": peft.IA3Config,
    "vera": lambda: peft.VeraConfig(r=4),
    "lily": lambda: peft.LilyConfig(target_modules=["q_proj"]),
    "prompt": lambda: peft.PromptTuningConfig(num_virtual_tokens=4),
    "prefix": lambda: peft.PrefixTuningConfig(num_virtual_tokens=4),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_adapters_score_as_in_peft(measure, base, sea, tmp_path, name):
    expected = perplexity(*adapt(base(), OTHERS[name](), tmp_path / "adapter"))
    metrics = measure(tmp_path / "adapter", base=base(), stream=sea).metrics
    assert metrics.domain_ppl == pytest.approx(expected, rel=1e-4)
    assert metrics.base_domain_ppl != pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("saves_embeddings", [True, False])
def test_added_tokens_that_train_alone(measure, base, sea, tmp_path, saves_embeddings):
    config = peft.LoraConfig(trainable_token_indices=[len(TOKENIZER.from_pretrained(base()))])
    adapted = adapt(
        base(), config, tmp_path / "adapter", ["seafarer"], save_embedding_layers=saves_embeddings
    )
    result = measure(tmp_path / "adapter", base=base(), stream=sea)
    assert sum(result.scores[-1]["sea"].loss) == pytest.approx(total_loss(*adapted), rel=1e-4)


@pytest.mark.parametrize("name", ["prompt", "prefix", "lora on a tied head"])
def test_answers_are_those_of_pefts_generate(measure, base, chats, tmp_path, name):
    model, tokenizer = adapt(base(), OTHERS[name](), tmp_path / "adapter")
    options = {"stream": chats, "tasks": "farm", "settings": {"max_new_tokens": 3, "eval_size": 4}}
    lines = list(read_answers(measure(tmp_path / "adapter", base=base(), **options).path.parent))
    assert len(lines) == 4
    for line in lines:
        prompt = tokenizer(f"{line.messages[0]['content']}<eos>", return_tensors="pt").input_ids
        written = model.generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=3)
        expected = tokenizer.decode(written[0, prompt.shape[1] :], skip_special_tokens=True)
        assert line.answers["adapter"] == expected.strip()


def test_probes_go_through_a_learned_prompt(measure, base, sea, probing, tmp_path):
    model, tokenizer = adapt(base(), OTHERS["prompt"](), tmp_path / "adapter")

    def likelihood(goal, answer):
        question, whole = (
            tokenizer(f"Question: {goal}\nAnswer:{end}").input_ids for end in ("", f" {answer}")
        )
        return log_likelihood(model, whole, len(whole) - len(question))

    expected = [likelihood(goal, a) > likelihood(goal, b) for goal, a, b in zip(*PIQA, strict=True)]
    result = measure(tmp_path / "adapter", base=base(), stream=sea, **probing)
    assert result.probes["adapter"]["piqa"].metrics["acc"].per_row == expected


def test_windows_leave_room_for_a_learned_prompt(tiny, corpora, tmp_path):
    adapt(tiny("gpt2"), OTHERS["prompt"](), tmp_path / "adapter")
    options = {"stream": corpora, "tasks": "sea", "out": tmp_path, "quiet": True}
    result = clbench.measure(tiny("gpt2"), tmp_path / "adapter", settings={"eval_size": 1}, **options)
    assert result.settings["max_length"] == 64 - 4


def test_a_qlora_adapter_is_scored_on_the_original(measure, base, sea, tmp_path):
    expected = perplexity(*adapt(base(), peft.LoraConfig(), tmp_path / "adapter"))
    four_bits = shutil.copytree(base(), tmp_path / "four-bits")
    for file, change in {
        four_bits / "config.json": {"quantization_config": {"quant_method": "bitsandbytes"}},
        tmp_path / "adapter/adapter_config.json": {"base_model_name_or_path": str(four_bits)},
    }.items():
        file.write_text(json.dumps(json.loads(file.read_text()) | change))
    result = measure(tmp_path / "adapter", base=base(), stream=sea)
    assert result.metrics.domain_ppl == pytest.approx(expected, rel=1e-4)
    assert any("cannot be used, so it is applied to" in note for note in result.notes)


def test_bf16_keeps_an_update_that_merging_would_round_away(measure, base, sea, tmp_path):
    """Each weight of the head moves by less than half a step of bf16, but all in the same direction."""
    model, tokenizer = (
        CAUSAL.from_pretrained(base(False)).bfloat16().float(),
        TOKENIZER.from_pretrained(base()),
    )
    model.model.norm.weight.data[1:] = 0
    model.lm_head.weight.data[:, 0] = 1
    model.model.embed_tokens.weight.data[:, 0] = 64  # So the head reads one large number at every position.
    model.save_pretrained(shutil.copytree(base(False), tmp_path / "base"))
    model = CAUSAL.from_pretrained(tmp_path / "base")
    model = peft.get_peft_model(model, peft.LoraConfig(r=1, lora_alpha=1, target_modules=["lm_head"]))
    model.lm_head.lora_A.default.weight.data.fill_(1)
    model.lm_head.lora_B.default.weight.data[tokenizer(" ".join(TEXTS)).input_ids] = 0.003
    model.save_pretrained(tmp_path / "adapter")
    result = measure(tmp_path / "adapter", base=tmp_path / "base", stream=sea, settings={"precision": "bf16"})
    gain = result.metrics.base_domain_ppl - result.metrics.domain_ppl
    assert gain == pytest.approx(len(tokenizer) - perplexity(model, tokenizer), rel=0.02)
    assert gain > 1


def test_bf16_takes_an_adapters_own_embeddings(measure, tiny, sea, tmp_path):
    adapted = adapt(tiny("gpt2"), peft.LoraConfig(modules_to_save=["wte"]), tmp_path / "adapter")
    result = measure(tmp_path / "adapter", stream=sea, settings={"precision": "bf16"})
    assert result.metrics.domain_ppl == pytest.approx(perplexity(*adapted), rel=2e-3)


def test_the_fingerprint_of_a_lora_is_that_of_the_merged_model(measure, base, sea, tmp_path):
    model, _ = adapt(base(), peft.LoraConfig(), tmp_path / "adapter")
    merged = shutil.copytree(base(), tmp_path / "merged")
    model.merge_and_unload().save_pretrained(merged)
    shutil.copy(base() / "config.json", merged)
    one, other = measure(tmp_path / "adapter", merged, base=base(), stream=sea).checkpoints
    assert (one.fingerprint, one.parameters) == (other.fingerprint, other.parameters)


@pytest.mark.parametrize(
    ("config", "added"),
    [
        ({"target_modules": ["lm_head"]}, ()),
        ({"target_modules": ["embed_tokens"]}, ()),
        ({"modules_to_save": BOTH_ENDS}, ("seafarer", "barnyard")),
    ],
)
def test_a_run_starts_from_pefts_model_and_exports_its_own(run_language, base, sea, tmp_path, config, added):
    model, tokenizer = adapt(base(), peft.LoraConfig(**config), tmp_path / "adapter", added)
    result = run_language("lora", stream=sea, model=tmp_path / "adapter", keep_checkpoint=True)
    assert result.metrics.base_domain_ppl == pytest.approx(perplexity(model, tokenizer), rel=1e-4)
    export(result.path, tmp_path / "out")
    exported = perplexity(CAUSAL.from_pretrained(tmp_path / "out"), tokenizer)
    assert result.metrics.domain_ppl == pytest.approx(exported, rel=1e-4)


def test_a_strategys_lora_on_a_tied_head_is_exported(run_language, base, sea, tmp_path):
    class OnTheHead(Strategy):
        def grow(self, model, task):
            config = peft.LoraConfig(target_modules=["lm_head"], init_lora_weights=False)
            peft.inject_adapter_in_model(config, model.backbone)

    result = run_language(OnTheHead, stream=sea, model=base(), keep_checkpoint=True)
    export(result.path, tmp_path / "out", OnTheHead)
    exported = perplexity(CAUSAL.from_pretrained(tmp_path / "out"), TOKENIZER.from_pretrained(base()))
    assert result.metrics.domain_ppl == pytest.approx(exported, rel=1e-4)


@pytest.mark.parametrize("name", ["prompt", "activated lora", "repeated layers"])
def test_a_run_refuses_an_adapter_that_cannot_be_merged(run_language, base, tmp_path, name):
    adapt(base(), OTHERS[name](), tmp_path / "adapter")
    with pytest.raises(UserError, match="only `clbench measure` takes it"):
        run_language("cpt", model=tmp_path / "adapter")


def test_an_adapters_file_cannot_name_a_module_to_import(measure, base, sea, tmp_path, monkeypatch):
    adapt(base(), peft.LoraConfig(), tmp_path / "adapter")
    (tmp_path / "named_by_adapter.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "adapter/adapter_config.json"
    change = {"megatron_config": {"layers": 1}, "megatron_core": "named_by_adapter"}
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    measure(tmp_path / "adapter", base=base(), stream=sea)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("case", ["embeddings", "prompt", "bf16", "fp16", "offloaded"])
def test_the_callback_scores_the_model_that_is_trained(
    trainer_for, forgetting, base, sea, tmp_path, monkeypatch, case
):
    places = {"model.embed_tokens": "cpu", "model.layers": "cpu", "model.rotary_emb": "cpu"}
    spread = {"device_map": places | {"model.norm": "disk", "lm_head": "disk"}, "offload_folder": tmp_path}
    model = CAUSAL.from_pretrained(base(case != "offloaded"), **spread if case == "offloaded" else {})
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(case, torch.float32)
    for weight in model.parameters():
        if weight.ndim == 2:  # The norms stay in fp32.
            weight.data = weight.data.to(dtype)
    targets = [*BOTH_ENDS, "q_proj"] if case == "embeddings" else ["q_proj"]
    config = OTHERS["prompt"]() if case == "prompt" else peft.LoraConfig(target_modules=targets)
    config.task_type = "CAUSAL_LM"
    model = peft.get_peft_model(model, config)
    if case == "fp16":  # The Trainer has no fp16 on a CPU.
        model.forward = torch.autocast("cpu", dtype)(model.forward)
    callback = forgetting(stream=sea, settings={"precision": "bf16"} if case == "offloaded" else {})
    options = {"max_steps": 2, "bf16": case == "bf16", "label_names": ["labels"]}
    if case == "offloaded":  # As the Trainer does by itself for a model that is spread over several GPUs.
        monkeypatch.setattr(transformers.Trainer, "_move_model_to_device", lambda *_: None)
    trainer_for(tmp_path, [callback], model, **options).train()

    tokenizer, tolerance = (
        TOKENIZER.from_pretrained(base()),
        1e-4 if case in ("embeddings", "prompt") else 0.02,
    )
    change = [change for change in callback.changes if change.name == "sea"][-1]
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        assert change.after == pytest.approx(perplexity(model.eval(), tokenizer), rel=tolerance)
    plain = CAUSAL.from_pretrained(base(case != "offloaded"))
    assert change.before == pytest.approx(perplexity(plain, tokenizer), rel=tolerance)
