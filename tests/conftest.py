import functools
import gc
import os
import socket

os.environ["HF_HUB_OFFLINE"] = "1"  # Before any import that reads it: no test may depend on the live hub.
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The tests compare exact CPU numbers.
os.environ["OMP_NUM_THREADS"] = "1"  # Tiny models only lose time to more.
os.environ.pop("CLBENCH_DATA_DIR", None)

import pytest
import submitit  # noqa: F401  Its first import closes the streams of all log handlers, which may be pytest's.
from hypothesis import settings as hypothesis_settings

import clbench
from clbench.models.shortcuts import enable_shortcuts
from helpers import (
    PIQA,
    SMALL,
    SMALL_CHATS,
    SMALL_LABELLED,
    save_tiny_model,
    sentences,
    with_own_general_only,
    write_jsonl,
)

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None
)
hypothesis_settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Each full collection would otherwise walk all of torch and transformers.
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CLBENCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True, scope="session")
def quick_budgets():
    """The tiny models have a chat template, but pass no check. Asking them would only take time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("clbench.evaluation.chatting.run_checks", lambda *_, **__: [])
        patch.setattr("clbench.kinds.language_modelling.kind.STEERING_WINDOWS", 16)
        yield


@pytest.fixture(scope="session")
def proved_shortcuts():
    return {}


@pytest.fixture(autouse=True)
def shortcuts_proved_once(proved_shortcuts, monkeypatch):
    """Most tests train the same few models, and each run would find the same shortcuts again."""

    def enable(model, sharded, precision):
        config = model.backbone.config.to_json_string()
        key = type(model), model.backbone.name_or_path, config, sharded, precision
        if key not in proved_shortcuts:
            proved_shortcuts[key] = enable_shortcuts(model, sharded, precision)
            return proved_shortcuts[key]
        for shortcut in proved_shortcuts[key]:
            shortcut.switch(model, True)
        return proved_shortcuts[key]

    monkeypatch.setattr("clbench.training.learner.enable_shortcuts", enable)


@pytest.fixture
def shallow_toys(monkeypatch):
    """Makes `clbench check` quicker, with models of one block."""
    monkeypatch.setattr("clbench.kinds.language_modelling.toy._BLOCKS", 1)
    monkeypatch.setattr("clbench.kinds.classification.toy._BLOCKS", 1)


@pytest.fixture
def reach(monkeypatch, tmp_path):
    """reach(address) points this process's libraries at a stand-in for the hub."""
    import datasets
    import huggingface_hub

    def only_local(host, *arguments, look_up=socket.getaddrinfo, **named):
        assert host == "127.0.0.1", f"A library went past the stand-in, to {host}."
        return look_up(host, *arguments, **named)

    def point_at(address):
        monkeypatch.setattr(socket, "getaddrinfo", only_local)
        monkeypatch.chdir(tmp_path)
        for name in ("HF_DATASETS_CACHE", "DOWNLOADED_DATASETS_PATH", "EXTRACTED_DATASETS_PATH"):
            monkeypatch.setattr(datasets.config, name, tmp_path / "hf" / name)
        for module in (huggingface_hub.constants, datasets.config):
            monkeypatch.setattr(module, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", address)
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        constants = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hf"),
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in constants.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)

    return point_at


@pytest.fixture
def large(monkeypatch):
    """Tiny models are then treated as large ones are."""
    monkeypatch.setattr("clbench.models.freezing.LARGE", 0)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny("gpt2") is the folder of a tiny random model of that family."""
    return functools.cache(
        lambda family, **changes: save_tiny_model(family, tmp_path_factory.mktemp(family), **changes)
    )


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """Three domains and a probe. The documents of the first have titles."""
    folder = tmp_path_factory.mktemp("corpora")
    for topic in ("farm", "sea", "sky", "general"):
        title = {"title": "cow barn"} if topic == "farm" else {}
        write_jsonl(folder / f"{topic}.jsonl", [{"text": text, **title} for text in sentences(topic, 60, 25)])
    return folder


@pytest.fixture(scope="session")
def own_general(corpora, tmp_path_factory):
    return with_own_general_only(corpora, tmp_path_factory.mktemp("stream"))


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Three tasks of two classes each, told apart by their words."""
    folder = tmp_path_factory.mktemp("labelled")
    for task, topics in {"a": ("farm", "sea"), "b": ("sky", "town"), "c": ("forest", "general")}.items():
        rows = [{"text": text, "label": topic} for topic in topics for text in sentences(topic, 60)]
        write_jsonl(folder / f"{task}.jsonl", rows)
    return folder


@pytest.fixture(scope="session")
def chats(tmp_path_factory):
    """Three tasks, each of which answers with words of its own, and general text."""
    folder = tmp_path_factory.mktemp("chats")
    for topic, answer in {"farm": "cow barn", "sea": "ship", "sky": "moon star rain"}.items():
        rows = [{"prompt": text, "completion": answer} for text in sentences(topic, 60, 4)]
        write_jsonl(folder / f"{topic}.jsonl", rows)
    write_jsonl(folder / "general.jsonl", [{"text": text} for text in sentences("general", 60)])
    return folder


@pytest.fixture(scope="session")
def probing(tmp_path_factory):
    """PIQA's columns, filled with our words: the right answer is always from the farm."""
    import datasets

    folder = tmp_path_factory.mktemp("probes")
    rows = [
        {"goal": goal, f"sol{1 + n % 2}": right, f"sol{2 - n % 2}": wrong, "label": n % 2}
        for n, (goal, right, wrong) in enumerate(zip(*PIQA, strict=True))
    ]
    (folder / "baber/piqa").mkdir(parents=True)
    for split in ("train", "validation"):
        datasets.Dataset.from_list(rows).to_parquet(folder / f"baber/piqa/{split}.parquet")
    return {"probes": "PIQA", "data_dir": folder}


@pytest.fixture
def run_chats(chats, tiny, tmp_path):
    return _runner(chats, tiny("llama"), SMALL_CHATS, tmp_path)


def _runner(default_stream, default_model, small, tmp_path):
    def run(strategy, settings=None, **arguments):
        arguments = {"stream": default_stream, "model": default_model, "out": tmp_path / "runs"} | arguments
        arguments.setdefault("keep_checkpoint", False)  # Saving weights would slow every test down.
        return clbench.run(strategy, settings=small | (settings or {}), quiet=True, **arguments)

    return run


@pytest.fixture
def run_language(corpora, tiny, tmp_path):
    return _runner(corpora, tiny("gpt2"), SMALL, tmp_path)


@pytest.fixture
def run_labelled(labelled, tiny, tmp_path):
    return _runner(labelled, tiny("bert"), SMALL_LABELLED, tmp_path)
