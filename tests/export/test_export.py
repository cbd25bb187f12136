import json
import math

import pytest
import torch
import transformers

import clbench
from clbench import Strategy, UserError
from clbench.runs.export.exporter import export
from helpers import CAUSAL, SMALL, SMALL_LABELLED, Bench, call, sentences

CASES = [
    *((strategy, family) for strategy in ("cacpt+llama_pro", "olora") for family in CAUSAL),
    ("llama_pro", "qwen2"),
    ("cpt", "gpt2"),
    ("ewc+lora+replay", "llama"),
]


@pytest.mark.parametrize(("strategy", "family"), CASES)
def test_plain_transformers_gives_the_runs_perplexity(
    run_language, corpora, tiny, tmp_path, strategy, family
):
    result = run_language(strategy, model=tiny(family), tasks="farm,sea", keep_checkpoint=True)
    export(result.path.parent, tmp_path / "out")
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not any(report.values())
    windows = Bench("cpt", corpora, tmp_path / "out", **SMALL).tasks[1].eval
    rows = [torch.tensor([[0, *window.tokens]]) for window in windows]
    loss = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
    perplexity = math.exp(loss / sum(len(window.tokens) for window in windows))
    assert perplexity == pytest.approx(result.matrices["perplexity"][-1][1], rel=1e-4)
    assert perplexity < result.matrices["perplexity"][0][1]


@pytest.mark.parametrize(
    "strategy", ["dlepm", "experts", "l2p", "adapter_fusion", "lda", "lora+replay", "finetune"]
)
def test_a_classifier_predicts_as_its_run_did(run_labelled, labelled, tiny, tmp_path, strategy):
    settings = {"dlepm.calibration_steps": 20} if strategy == "dlepm" else {}
    result = run_labelled(strategy, settings, tasks="a,b", keep_checkpoint=True)
    export(result.path.parent, tmp_path / "out")
    classifier = clbench.load_classifier(tmp_path / "out")
    bench = Bench("finetune", labelled, tiny("bert"), **SMALL_LABELLED)
    for task in bench.tasks[:2]:
        texts = [bench.model.tokenizer.decode(row.tokens, skip_special_tokens=True) for row in task.eval]
        stored = result.scores[-1][task.info.name]
        assert classifier.predict(texts) == [result.classes[n] for n in stored.task_agnostic]
        assert classifier.predict(texts, task.info.name) == [result.classes[n] for n in stored.task_aware]
    assert "replay" not in (tmp_path / "out/classifier.json").read_text()


def test_the_command_exports_a_routed_classifier_for_new_text(run_labelled, tmp_path, capsys):
    result = run_labelled("dlepm", {"dlepm.calibration_steps": 50}, keep_checkpoint=True)
    assert "load_classifier" in call(capsys, "export", result.path.parent, tmp_path / "out")[1]
    texts = [sentences(topic, 1, 19)[0] for topic in ("sea", "sky", "forest")]
    assert clbench.load_classifier(tmp_path / "out").predict(texts) == ["sea", "sky", "forest"]

    card = tmp_path / "out/classifier.json"
    stored = json.loads(card.read_text())
    (tmp_path / "evil.py").write_text("raise SystemExit")
    changes = {
        "newer clbench": {"schema": 2},
        "runs no code": {"strategy_settings": {f"{tmp_path}/evil.py:X": {}}},
    }
    for cause, change in changes.items():
        card.write_text(json.dumps(stored | change))
        with pytest.raises(UserError, match=cause):
            clbench.load_classifier(tmp_path / "out")


def test_the_plan_says_whether_weights_are_kept(corpora, tiny, tmp_path, capsys):
    for keep, words in {False: "add --keep-checkpoint", True: "Weights: kept"}.items():
        clbench.run("cpt", corpora, model=tiny("gpt2"), settings=SMALL, out=tmp_path, keep_checkpoint=keep)
        assert words in " ".join(capsys.readouterr().err.split()).partition("train farm")[0]


def test_refusals_write_nothing(run_language, tmp_path):
    class Hooking(Strategy):
        def grow(self, model, task):
            model.backbone.transformer.ln_f.register_forward_hook(lambda _, __, states: -states)

    with pytest.raises(UserError, match=r"were not kept.*--keep-checkpoint"):
        export(run_language("cpt").path.parent, tmp_path / "out")
    hooked = run_language(Hooking, keep_checkpoint=True).path.parent
    with pytest.raises(UserError, match="'hooking' is not installed"):
        export(hooked, tmp_path / "out")
    with pytest.raises(UserError, match="would answer differently"):
        export(hooked, tmp_path / "out", Hooking)
    with pytest.raises(UserError, match="already exists"):
        export(hooked, tmp_path / "runs")
    assert [entry.name for entry in tmp_path.iterdir()] == ["runs"]


def test_an_edited_strategy_is_not_taken_for_the_one_that_trained(run_labelled, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "from clbench import Strategy\nclass Mine(Strategy):\n    def grow(self, model, task): pass\n"
    )
    run = run_labelled(f"{file}:Mine", tasks="a", keep_checkpoint=True).path.parent
    export(run, tmp_path / "before", f"{file}:Mine")
    file.write_text(file.read_text().replace("pass", "model.head.requires_grad_(False)"))
    with pytest.raises(UserError, match="has changed since it was trained"):
        export(run, tmp_path / "after", f"{file}:Mine")
