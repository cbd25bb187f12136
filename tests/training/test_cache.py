import os
import shutil
from pathlib import Path

import pytest
import torch

from clbench import Strategy
from clbench.kinds.language_modelling.kind import LanguageModelling
from clbench.kinds.language_modelling.windows import WindowCutter
from clbench.models.model import Model
from clbench.training.meter import CostMeter
from clbench.training.processes import Processes
from helpers import save_tiny_model, sentences, write_jsonl

COUNTED = {"tokens_processed", "tokens_supervised", "tokens_scored"}


def calls_of(owner, name, monkeypatch):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


def outcome(result):
    return result.scores, result.cost.model_dump(include=COUNTED)


def test_another_strategy_reuses_tokens_and_base_scores_at_the_same_cost(run_language, monkeypatch):
    run_language("cpt", tasks="farm")
    cut, scored = [], calls_of(LanguageModelling, "score", monkeypatch)
    original = WindowCutter.cut
    monkeypatch.setattr(WindowCutter, "cut", lambda *a: (cut.append(w) or w for w in original(*a)))
    warm = run_language("cacpt", tasks="farm", seed=1)
    assert (len(cut), len(scored)) == (0, 1)
    monkeypatch.setenv("CLBENCH_CACHE_DIR", "off")
    assert outcome(run_language("cacpt", tasks="farm", seed=1, overwrite=True)) == outcome(warm)
    assert cut and len(scored) > 2


def test_a_strategy_of_ones_own_reuses_base_scores_and_cannot_spoil_them(run_language, monkeypatch):
    class Zeroing(Strategy):
        def accept(self, model, settings):
            model.head.weight.data.zero_()

    class Own(Strategy): ...

    zeroed, plain = (run_language(strategy, tasks="farm") for strategy in (Zeroing, "cpt"))
    assert zeroed.scores[0] != plain.scores[0]
    scored = calls_of(LanguageModelling, "score", monkeypatch)
    assert outcome(run_language(Own, tasks="farm")) == outcome(plain)
    assert len(scored) == 1


def test_frozen_features_are_reused_at_the_same_cost(run_labelled, monkeypatch):
    plain = {"shortcuts": False}  # Trying them takes passes too.
    cold = run_labelled("lda", plain)
    embedded = calls_of(Model, "embed", monkeypatch)
    assert outcome(run_labelled("lda", plain, overwrite=True)) == outcome(cold)
    assert len(embedded) == 1  # The pass that finds the model's width.


def test_a_strategy_of_ones_own_cannot_spoil_the_features_of_others(run_labelled, monkeypatch):
    class Zeroing(Strategy):
        def grow(self, model, task):
            model.backbone.embeddings.word_embeddings.weight.data.zero_()

    run_labelled(["lda", Zeroing])
    after = run_labelled("lda")
    monkeypatch.setenv("CLBENCH_CACHE_DIR", "off")
    assert outcome(run_labelled("lda", overwrite=True)) == outcome(after)


def test_a_hit_is_charged_the_time_that_the_work_took(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(CostMeter, "_now", lambda _: now[0])

    def work():
        now[0] += 7
        return torch.ones(2)

    for _ in range(2):
        meter = CostMeter(Processes())
        with meter.timing("train"):
            assert meter.cached("key", work).tolist() == [1, 1]
        assert meter.cost.train_seconds == now[0] == 7


@pytest.mark.parametrize("change", ["text", "weights", "tokenizer", "max_length", "precision", "damage"])
def test_no_change_is_answered_from_the_cache(run_language, corpora, tmp_path, monkeypatch, change):
    stream, model = shutil.copytree(corpora, tmp_path / "data"), save_tiny_model("gpt2", tmp_path / "model")
    arguments = {"stream": stream, "model": model, "tasks": "sea", "overwrite": True}
    run_language("cpt", **arguments)
    if change == "text":
        write_jsonl(stream / "sea.jsonl", [{"text": text} for text in sentences("town", 60, 25)])
    if change == "weights":
        save_tiny_model("gpt2", model, torch.bfloat16)
    if change == "tokenizer":
        config = model / "tokenizer_config.json"
        config.write_text(config.read_text().replace("<eos>", "<cls>"))
    if change == "damage":
        for entry in Path(os.environ["CLBENCH_CACHE_DIR"]).glob("*/*/*"):
            entry.write_bytes(entry.read_bytes()[:-9])
    settings = {key: value for key, value in {"max_length": 20, "precision": "bf16"}.items() if key == change}
    warm = run_language("cpt", settings, **arguments)
    monkeypatch.setenv("CLBENCH_CACHE_DIR", "off")
    assert outcome(run_language("cpt", settings, **arguments)) == outcome(warm)
