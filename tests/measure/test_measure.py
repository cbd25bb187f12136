import json
import math
import shutil
import weakref

import peft
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import clbench
from clbench import UserError
from clbench.models.pretrained import Pretrained
from clbench.reporting.entry import read_entries
from clbench.reporting.measurement import measurement_sentences
from clbench.results.baseline import changes
from clbench.results.verify import contradictions
from clbench.results.worst import read_worst
from helpers import SMALL_CHATS, call, sentences, set_flags, write_jsonl
from stand_in_hub import commit_of, serving

CAUSAL, TOKENIZER = transformers.AutoModelForCausalLM, transformers.AutoTokenizer
FLAGS = set_flags({"max_length": 24, "eval_size": 8})
SHORT = {"sea": sentences("sea", 4, 2), "general": sentences("general", 4, 2)}


@pytest.fixture
def short(tmp_path):
    """A stream whose scored documents are `SHORT`, each of which fits in one window."""
    for name, texts in SHORT.items():
        write_jsonl(tmp_path / f"short/{name}/test.jsonl", [{"text": text} for text in texts])
        write_jsonl(tmp_path / f"short/{name}/train.jsonl", [{"text": "cow"}])
    return tmp_path / "short"


@torch.no_grad()
def plain_loss(model, tokenizer, text):
    """By transformers alone: the summed loss and the number of tokens."""
    ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer(text).input_ids, tokenizer.eos_token_id]])
    return model.eval()(ids, labels=ids).loss.item() * (ids.shape[1] - 1), ids.shape[1] - 1


def plain_perplexity(model, tokenizer, texts):
    losses, counts = zip(*(plain_loss(model, tokenizer, text) for text in texts), strict=True)
    return math.exp(sum(losses) / sum(counts))


def found(result, name):
    return [change for change in result.changes if change.name == name]


def test_a_trainers_folder_is_scored_in_numeric_order_as_by_transformers(measure, trained, tiny, short):
    files = {path: path.read_bytes() for path in trained.rglob("*") if path.is_file()}
    result, tokenizer = measure(trained, stream=short), TOKENIZER.from_pretrained(tiny("gpt2"))
    stages = [("base model", None), ("checkpoint-5", 5), ("checkpoint-10", 10)]
    assert [(stage.name, stage.step) for stage in result.stages] == stages
    expected = [
        [plain_perplexity(CAUSAL.from_pretrained(folder), tokenizer, texts) for texts in SHORT.values()]
        for folder in (tiny("gpt2"), trained / "checkpoint-5", trained / "checkpoint-10")
    ]
    torch.testing.assert_close(result.matrix().to_numpy().tolist(), expected, rtol=1e-5, atol=0)
    assert result.metrics.general_ppl_ratio == pytest.approx(expected[2][1] / expected[0][1], rel=1e-5)
    assert files == {path: path.read_bytes() for path in trained.rglob("*") if path.is_file()}


def test_an_export_has_the_numbers_of_its_run(measure, run_language, capsys, tmp_path):
    run = run_language("cpt", {"eval_size": 8}, tasks="farm", keep_checkpoint=True)
    call(capsys, "export", run.path.parent, tmp_path / "export")
    result = measure(tmp_path / "export", tasks="farm")
    assert result.matrices["perplexity"] == run.matrices["perplexity"]
    assert [c.interval for c in result.changes] == [c.interval for c in changes(run)]
    assert (result.changes[0].name, result.changes[0].verdict) == ("farm", "better")


def test_without_a_stream_the_embedded_texts_are_scored_and_fit_a_short_model(tiny, trained, tmp_path):
    result = clbench.measure(tiny("gpt2"), [trained], settings={"eval_size": 4}, out=tmp_path, quiet=True)
    assert (result.tasks, len(result.general), result.settings["max_length"]) == ([], 4, 64)
    assert result.changes[-1].change == pytest.approx(result.metrics.general_ppl_ratio - 1)
    assert contradictions(result) == []


@pytest.mark.parametrize("added", [[], ["farmyard", "barnyard"]])
def test_an_adapter_whose_base_has_moved_is_merged_into_the_given_one(measure, tiny, short, tmp_path, added):
    model, tokenizer = CAUSAL.from_pretrained(tiny("llama")), TOKENIZER.from_pretrained(tiny("llama"))
    if tokenizer.add_tokens(added):
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        tokenizer.save_pretrained(tmp_path / "adapter")
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    model.peft_config["default"].base_model_name_or_path = "/another/machine/base"
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=bool(added))
    result = measure(tmp_path / "adapter", base=tiny("llama"), stream=short)
    expected = plain_perplexity(model, tokenizer, SHORT["sea"])
    assert result.metrics.domain_ppl == pytest.approx(expected, rel=1e-5)
    assert result.metrics.base_domain_ppl != pytest.approx(expected, rel=1e-4)
    assert result.other_tokenizer == (["adapter"] if added else [])


@pytest.fixture
def bytewise(tiny, tmp_path):
    """A model whose tokens are single bytes."""
    folder = shutil.copytree(tiny("gpt2"), tmp_path / "bytewise")
    vocabulary = ["<eos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    raw = Tokenizer(models.BPE({token: number for number, token in enumerate(vocabulary)}, []))
    raw.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=raw, eos_token="<eos>").save_pretrained(folder)
    return folder


def test_another_tokenizer_is_compared_in_bits_per_byte(measure, bytewise, short):
    result = measure(bytewise, stream=short)
    model, tokenizer = CAUSAL.from_pretrained(bytewise), TOKENIZER.from_pretrained(bytewise)
    bits = sum(plain_loss(model, tokenizer, text)[0] for text in SHORT["sea"]) / math.log(2)
    (change,) = found(result, "sea")
    assert (change.quantity, change.after) == (
        "bits per byte",
        pytest.approx(bits / len("".join(SHORT["sea"]))),
    )
    assert "compared in bits per byte" in " ".join(measurement_sentences(result))
    assert contradictions(result) == []


def test_another_tokenizer_reads_the_very_bytes_that_the_base_did(measure, bytewise, tmp_path):
    """Even under a cap, and where its tokens overflow the model. Each byte costs a uniform model the same."""
    uniform = CAUSAL.from_pretrained(bytewise)
    torch.nn.init.zeros_(uniform.get_output_embeddings().weight)
    uniform.save_pretrained(bytewise)
    stream = write_jsonl(tmp_path / "general.jsonl", [{"text": f"é {t}"} for t in sentences("sea", 20, 200)])
    base, other = (stage["general"] for stage in measure(bytewise, stream=stream).scores)
    assert max(base.text_bytes) > uniform.config.n_positions
    assert other.loss == pytest.approx(
        [size * math.log(uniform.config.vocab_size) for size in base.text_bytes]
    )


def test_new_special_tokens_change_nothing_in_a_plain_text(measure, tiny, short, tmp_path):
    folder = shutil.copytree(tiny("gpt2"), tmp_path / "chat")
    special = {"pad_token": "[PAD]", "bos_token": "<cls>", "eos_token": "<pad>"}
    TOKENIZER.from_pretrained(folder, **special).save_pretrained(folder)
    result = measure(folder, stream=short)
    assert {(change.quantity, change.change) for change in result.changes} == {("perplexity", 0)}


def test_one_model_is_in_memory_at_a_time(measure, trained, monkeypatch):
    load, loaded, alive = Pretrained.load, [], []

    def watched(self, **options):
        alive.append(sum(weight() is not None for weight in loaded))
        backbone, record = load(self, **options)
        loaded.extend(map(weakref.ref, backbone.parameters()))
        return backbone, record

    monkeypatch.setattr(Pretrained, "load", watched)
    measure(trained, tasks="farm")
    assert alive == [0, 0, 0, 0]


def test_the_worst_texts_are_beside_the_result_and_not_in_it(measure, trained, tiny, short):
    result, tokenizer = (
        measure(trained / "checkpoint-10", stream=short),
        TOKENIZER.from_pretrained(tiny("gpt2")),
    )
    before, after = (
        {text: plain_perplexity(CAUSAL.from_pretrained(folder), tokenizer, [text]) for text in SHORT["sea"]}
        for folder in (tiny("gpt2"), trained)
    )
    expected = sorted((t for t in before if after[t] > before[t]), key=lambda t: before[t] / after[t])
    worst = [text for text in read_worst(result.path.parent) if text.name == "sea"]
    assert [text.text for text in worst] == expected != []
    assert worst[0].after == pytest.approx(after[expected[0]], rel=1e-5)
    assert expected[0] not in result.path.read_text()


def test_generation_counts_lost_answers_and_shows_them(measure, run_chats, chats, capsys, tmp_path):
    learning = {"epochs": 6, "eval_size": 6}
    for task in ("farm", "sea"):
        run = run_chats("finetune", learning, tasks=task, keep_checkpoint=True)
        call(capsys, "export", run.path.parent, tmp_path / task)
    settings = SMALL_CHATS | learning
    result = measure(
        tmp_path / "sea", base=tmp_path / "farm", stream=chats, tasks="farm,sea", settings=settings
    )
    outcomes = [(c.name, c.change, c.lost, c.gained, c.verdict) for c in result.changes[:2]]
    assert outcomes == [("farm", -100, 6, 0, "worse"), ("sea", 100, 0, 6, "better")]
    assert result.metrics.general_ppl == pytest.approx(run.metrics.general_ppl)
    before, after = next(read_worst(result.path.parent)).answers
    assert before == "cow barn" != after
    assert "cow barn" not in result.path.read_text()
    assert contradictions(result) == []
    assert "no effect: epochs, lr" in " ".join(result.notes)


def test_probes_are_paired_row_by_row(measure, trained, probing):
    result = measure(trained / "checkpoint-10", tasks="farm", **probing)
    before, after = (stage["piqa"].metrics["acc_norm"].per_row for stage in result.probes.values())
    (change,) = found(result, "piqa")
    pairs = list(zip(before, after, strict=True))
    assert (change.lost, change.gained) == (pairs.count((1, 0)), pairs.count((0, 1))) != (0, 0)
    assert contradictions(result) == []


def test_the_budget_sets_the_status_and_json_is_the_stored_result(tiny, trained, corpora, capsys, tmp_path):
    words = ["measure", tiny("gpt2"), trained, "--stream", corpora, *FLAGS, "--out", tmp_path]
    status, out, _ = call(capsys, *words, "--budget", "1%", "--json")
    (stored,) = tmp_path.glob("*/result.json")
    assert (status, out) == (1, stored.read_text())
    embedded = ["general-wikipedia", "general-news", "general-speeches", "general-code"]
    assert json.loads(out)["general"] == ["general", *embedded]
    base, *later = (row[-5:] for row in json.loads(out)["matrices"]["perplexity"])
    most = 100 * max(after / before - 1 for row in later for before, after in zip(base, row, strict=True))
    assert call(capsys, *words, "--budget", f"{most - 0.01}%")[0] == 1
    status, out, _ = call(capsys, *words, "--budget", f"{most + 0.01}%")
    assert status == 0
    assert all(part in out for part in ("Within the budget", "Your texts that got worst", "better on farm"))


def test_a_measurement_is_verified_and_is_no_run(measure, trained, capsys):
    result = measure(trained)
    assert call(capsys, "verify", result.path)[0] == 0
    assert read_entries([result.path]) == ([], [])
    for name, *more in (["compare"], ["reproduce"], ["export", result.path.parent / "model"]):
        status, _, error = call(capsys, name, result.path.parent, *more)
        assert (status, "`clbench measure`" in error) == (2, True)
    result.path.write_text(result.path.read_text().replace('"worse"', '"better"', 1))
    status, out, _ = call(capsys, "verify", result.path)
    assert (status, "verdict is 'better', but its scores give 'worse'" in out) == (1, True)


def cut_short(folder):
    weights = folder / "checkpoint-10/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])


def pickled(folder):
    (folder / "checkpoint-10/model.safetensors").rename(folder / "checkpoint-10/pytorch_model.bin")


@pytest.mark.parametrize(
    ("damage", "arguments", "cause"),
    [
        (cut_short, {}, "Cannot load the model .*checkpoint-10"),
        (pickled, {}, "checkpoint-10 has no model.safetensors"),
        (shutil.rmtree, {}, "does not exist"),
        (None, {"budget": "3"}, "such as 3%"),
        (None, {"settings": {"eval_sise": 3}}, "Did you mean 'eval_size'"),
        (None, {"settings": {"max_length": 65}}, "at most 64"),
        (None, {"stream": None, "tasks": "farm"}, "no --stream"),
        (None, {"out": __file__}, "Choose another --out"),
    ],
)
def test_bad_input_is_refused_before_any_weights_load(
    measure, trained, tmp_path, monkeypatch, damage, arguments, cause
):
    monkeypatch.delattr(Pretrained, "load")
    folder = shutil.copytree(trained, tmp_path / "out")
    if damage:
        damage(folder)
    with pytest.raises(UserError, match=cause):
        measure(folder, **arguments)


def test_what_is_no_language_model_or_has_diverged_is_refused(measure, tiny, labelled, tmp_path):
    with pytest.raises(UserError, match="is a classification stream"):
        measure(tiny("gpt2"), stream=labelled)
    with pytest.raises(UserError, match="needs a causal model"):
        measure(tiny("bert"))
    model = CAUSAL.from_pretrained(tiny("gpt2"))
    for value, reason in ((math.nan, "ln_f.weight holds NaN"), (3e38, "diverged cannot be scored")):
        model.transformer.ln_f.weight.data.fill_(value)
        model.save_pretrained(tmp_path / "diverged")
        with pytest.raises(UserError, match=reason):
            measure(tmp_path / "diverged")


def test_revisions_on_the_hub(measure, tiny, trained, corpora, tmp_path, reach, capsys):
    def files(*folders):
        return {path.name: path.read_bytes() for folder in folders for path in folder.iterdir()}

    hub = {("lab/tiny", "main"): files(tiny("gpt2")), ("lab/tiny", "step/5"): files(trained / "checkpoint-5")}
    with serving(hub) as address:
        reach(address)
        words = ["lab/tiny", "lab/tiny@step/5", "--stream", corpora, *FLAGS, "--out", tmp_path, "--json"]
        status, out, err = call(capsys, "measure", *words)
    assert status == 0, err
    result = json.loads(out)
    assert result["checkpoints"][0]["revision"] == commit_of("lab/tiny", "step/5")
    assert (result["stages"][1]["name"], result["matrices"]) == (
        "lab/tiny@step/5",
        measure(trained / "checkpoint-5").matrices,
    )
