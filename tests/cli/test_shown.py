"""A finished run is shown without planning it, but never after one of its inputs has changed."""

import json
import shutil
import subprocess
import sys

import pytest

from clbench.config.request import Request
from clbench.runs.run import api, shown
from helpers import SMALL, call, save_tiny_model, sentences, set_flags, write_jsonl


@pytest.fixture
def command(tmp_path, tiny, monkeypatch, capsys):
    """The arguments of a run that has finished, on copies of the data and the model."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny("gpt2"), "model")
    for name in ("farm", "general"):
        write_jsonl(tmp_path / f"{name}.jsonl", [{"text": text} for text in sentences(name, 60, 25)])
    tasks = [{"name": name, "train": f"{name}.jsonl"} for name in ("farm", "general")]
    (tmp_path / "own.yaml").write_text(json.dumps({"embedded_general": False, "tasks": tasks}))
    arguments = ["run", "--strategy", "cpt", "--stream", "own.yaml", "--model", "model", *set_flags(SMALL)]
    assert call(capsys, *arguments)[0] == 0
    return arguments


def test_showing_and_listing_load_no_torch_and_print_the_same(command, capsys, monkeypatch):
    program = "import sys, clbench.cli; sys.modules['torch'] = None; clbench.cli.main()"
    quick = subprocess.run([sys.executable, "-c", program, *command], capture_output=True, text=True)
    assert subprocess.run([sys.executable, "-c", program, "list"], capture_output=True).returncode == 0
    monkeypatch.setenv("CLBENCH_CACHE_DIR", "off")
    status, out, err = call(capsys, *command)
    assert (quick.returncode, quick.stdout.split(), quick.stderr.split()) == (
        status,
        out.split(),
        err.split(),
    )
    assert "clbench export" in out


@pytest.mark.parametrize("change", ["data", "stream", "model", "weights", "seed", "setting", "overwrite"])
def test_any_change_is_planned_afresh(command, change, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(api, "run", lambda *_, **__: sys.exit("planned"))
    assert call(capsys, *command)[0] == 0
    if change == "data":
        (tmp_path / "farm.jsonl").write_text((tmp_path / "farm.jsonl").read_text().replace("cow", "hen"))
    elif change == "stream":
        (tmp_path / "own.yaml").write_text((tmp_path / "own.yaml").read_text().replace("false", "true"))
    elif change == "model":
        save_tiny_model("llama", tmp_path / "model")
    elif change == "weights":
        shutil.rmtree(*tmp_path.glob("runs/*/checkpoint"))
    flags = {"seed": ["--seed", "1"], "setting": ["--set", "epochs=2"], "overwrite": ["--overwrite"]}
    assert call(capsys, *command, *flags.get(change, []))[0] == "planned"


def test_a_local_file_beside_a_pinned_one_is_watched(tmp_path):
    pinned = {"url": "https://example.invalid/a.jsonl", "sha256": "0" * 64}
    task = {"name": "a", "train": [pinned], "test": "test.jsonl"}
    (tmp_path / "s.yaml").write_text(json.dumps({"tasks": [task]}))
    found = []
    for text in ("one", "quite another"):
        write_jsonl(tmp_path / "test.jsonl", [{"text": text}])
        found.append(shown._inputs(Request(["cpt"], str(tmp_path / "s.yaml"))))
    assert found[0] != found[1]
