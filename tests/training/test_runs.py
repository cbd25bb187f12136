"""Run folders, checkpoints, and what is refused before training."""

import json
import shutil

import pytest
import torch

from clbench import Strategy, UserError
from clbench.results.store import locked, replacing
from clbench.training.loop import Loop
from helpers import SHARED_DATA, needs_real_data, save_tiny_model, sentences, write_jsonl


def test_a_finished_result_is_only_overwritten_when_asked(run_language):
    first = run_language("cpt", keep_checkpoint=True)
    stored = first.path.read_bytes()
    assert {file.suffix for file in first.path.parent.glob("checkpoint/**/*.*")} == {
        ".safetensors",
        ".json",
        ".jinja",
    }
    assert run_language("cpt") == first and first.path.read_bytes() == stored
    again = run_language("cpt", overwrite=True)
    assert (again.path, again.resumed_from_task, again.scores) == (first.path, 0, first.scores)
    assert first.path.read_bytes() != stored
    assert (first.path.parent / "checkpoint/state.json").exists()  # Kept weights are replaced, not lost.
    assert not (run_language("cpt", seed=1).path.parent / "checkpoint").exists()


def test_a_changed_model_file_or_setting_is_another_run(run_language, corpora, tmp_path):
    stream, model = shutil.copytree(corpora, tmp_path / "data"), tmp_path / "model"
    save_tiny_model("gpt2", model)

    def folder(**settings):
        return run_language("cpt", settings, stream=stream, model=model, tasks="sea").path

    folders = [folder(), folder(lr=0.02)]
    write_jsonl(stream / "sea.jsonl", [{"text": text} for text in sentences("town", 30)])
    folders.append(folder())
    save_tiny_model("gpt2", model, torch.bfloat16)
    folders.append(folder())
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tokenizer["model"]["merges"].pop()
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert len({*folders, folder()}) == 5


def test_two_runs_never_share_a_folder(run_language):
    with locked(run_language("cpt").path.parent), pytest.raises(UserError, match="same run is under way"):
        run_language("cpt", overwrite=True)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_resumed_run_remembers_which_weights_trained(run_labelled):
    seen = []

    class Stopping(Strategy):
        def begin_task(self, model, data, ctx):
            if ctx.task.index == 1:
                seen.append(set(ctx.trainable()))
                raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_labelled(["lora", Stopping])
    assert seen[0] == seen[1]


def test_overrides_hold_only_what_differs(run_language):
    result = run_language(
        "replay", {"epochs": "1", "eval_size": "all", "replay.share": "0.2", "Replay.Capacity": 9}
    )
    assert result.overrides == {
        "lr": 0.01,
        "max_length": 24,
        "train_size": 16,
        "eval_size": "all",
        "replay.capacity": 9,
    }


@pytest.mark.parametrize(
    ("strategy", "arguments", "cause"),
    [
        ("cacp", {}, "Did you mean 'cacpt'"),
        ("cpt+cpt", {}, "named twice"),
        ("dlepm", {}, "strategy for classification"),
        ("cpt", {"stream": "domain"}, "Did you mean 'domains'"),
        ("cpt", {"stream": "no/such.yaml"}, "does not exist"),
        ("cpt", {"preset": "quik"}, "Did you mean 'quick'"),
        ("cpt", {"tasks": "farm,see"}, "Did you mean 'sea'"),
        ("cpt", {"tasks": "farm,farm"}, "listed twice"),
        ("cpt", {"tasks": "general"}, "is general text"),
        ("cpt", {"model": "./nowhere"}, "does not exist"),
        ("cpt", {"model": "nobody/nothing"}, "Hugging Face hub"),
        ("cpt", {"settings": {"epoch": 1}}, "Did you mean 'epochs'"),
        ("cpt", {"settings": {"lr": "fast"}}, "Bad setting lr"),
        ("cpt", {"settings": {"lr": "nan"}}, "Bad setting lr"),
        ("cpt", {"settings": {"train_size": 0}}, "Bad setting train_size"),
        ("cpt", {"settings": {"max_length": 65}}, "at most 64 tokens"),
        ("cpt", {"settings": {"replay.share": 0.1}}, "no strategy of this run"),
        ("replay", {"settings": {"replay.shar": 0.1}}, "Did you mean 'replay.share'"),
        ("cacpt", {"settings": {"cacpt.k": 3}}, "only acts with"),
        ("cacpt", {"settings": {"cacpt.rules": "metadata"}}, "every target of task 'sea'"),
    ],
)
def test_faults_are_refused_before_training(run_language, monkeypatch, tmp_path, strategy, arguments, cause):
    monkeypatch.delattr(Loop, "train_task")
    with pytest.raises(UserError, match=cause):
        run_language(strategy, **arguments)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "Cannot load"),
    ],
)
def test_an_incomplete_or_pickled_model_is_refused(run_language, tiny, tmp_path, change, cause):
    change(shutil.copytree(tiny("gpt2"), tmp_path / "model"))
    with pytest.raises(UserError, match=cause):
        run_language("cpt", model=tmp_path / "model")


def test_labelled_and_unlabelled_tasks_do_not_mix(run_language, corpora, labelled, tmp_path):
    shutil.copy(labelled / "a.jsonl", shutil.copytree(corpora, tmp_path / "data"))
    with pytest.raises(UserError, match="'farm' has no label column, but 'a' has"):
        run_language("finetune", stream=tmp_path / "data")


@needs_real_data
def test_real_corpora_run_as_they_are(run_language):
    result = run_language("cacpt", stream=SHARED_DATA / "corpora", tasks="basque,french-law,climate")
    assert result.data_origins == dict.fromkeys(["basque", "french-law", "climate", "general"], "files")
