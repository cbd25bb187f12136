"""The author's path, with the code and the commands taken from the guide itself."""

import re
import shlex
import subprocess
import sys
from functools import partial

import pytest

import clbench
from clbench.runs.plan.registry import find
from helpers import ROOT, SMALL_LABELLED, call, set_flags


def blocks(language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs/strategies.md").read_text("utf-8"), re.DOTALL
    )


def test_the_guides_method_is_checked_run_and_compared(
    labelled, tiny, tmp_path, monkeypatch, capsys, shallow_toys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mas.py").write_text(blocks("python")[0], "utf-8")
    toys = ["--model", tiny("bert"), *set_flags(SMALL_LABELLED)]
    printed = {}
    for _, name, *words in map(shlex.split, blocks("sh")[0].splitlines()):
        words = [labelled if word == "topics" else word for word in words]
        status, printed[name], _ = call(capsys, name, *words, *(toys if name == "run" else []))
        assert status == 0, printed[name]
    assert re.search(r"penalty +passed", printed["check"])
    assert "mas" in printed["compare"] and "finetune" in printed["compare"]
    plain, mas = map(clbench.load_result, sorted((tmp_path / "runs").iterdir()))
    assert mas.training_loss["a"] == plain.training_loss["a"]
    assert mas.training_loss["b"][1] > plain.training_loss["b"][1]
    assert mas.cost.stored_bytes == 2 * 4 * mas.model.parameters


def test_the_guides_notebook_cells_give_a_data_frame(run_labelled, monkeypatch):
    def on_toys(run, strategy, _, settings):
        monkeypatch.setattr(clbench, "run", run, raising=False)
        return run_labelled(strategy, settings)

    monkeypatch.setattr(clbench, "run", partial(on_toys, clbench.run), raising=False)
    notebook = {"__name__": "a_notebook"}
    for cell in blocks("python"):
        exec(cell, notebook)
    result = notebook["result"]
    frame = result.matrix()
    assert (list(frame.index), list(frame)) == (["after a", "after b", "after c"], ["a", "b", "c"])
    assert frame.iloc[-1].mean() == pytest.approx(result.metrics.fa)
    assert frame.isna().sum().tolist() == [0, 1, 2]


def test_other_matrices_are_labelled_too():
    language, routed = (
        clbench.load_result(ROOT / f"tests/results/schema1/{kind}.json")
        for kind in ("language", "classification")
    )
    assert language.matrix().loc["base model", "general"] == language.metrics.base_general_ppl
    assert language.matrix("bits_per_byte").loc["after sea", "general"] == language.metrics.general_bpb
    assert routed.matrix("routing").loc["b", 1] == routed.matrices["routing"][1][0]
    aware = routed.model_copy(update={"headline_view": "task_aware"})
    assert aware.matrix().equals(routed.matrix("task_aware_accuracy"))
    with pytest.raises(clbench.UserError, match="Did you mean 'accuracy'"):
        routed.matrix("acuracy")


def test_a_package_registers_strategies_and_a_broken_one_harms_no_other(
    run_labelled, tmp_path, monkeypatch, capsys
):
    (package := tmp_path / "package").mkdir()
    (package / "mas.py").write_text(blocks("python")[0], "utf-8")
    (package / "exiting.py").write_text("raise SystemExit('no GPU here')")
    (package / "pyproject.toml").write_text(
        '[project]\nname = "a-plug-in"\nversion = "1"\n[tool.setuptools]\npy-modules = ["mas", "exiting"]\n'
        + blocks("toml")[0]
        + 'missing = "no_such_module:X"\nexiting = "exiting:X"\n'
    )
    # setuptools writes the package's metadata beside it, as an editable install would, with no network.
    build = [sys.executable, "-c", "import setuptools; setuptools.setup()", "egg_info"]
    subprocess.run(build, cwd=package, check=True, capture_output=True)
    monkeypatch.syspath_prepend(package)
    monkeypatch.setitem(sys.modules, "mas", None)  # So that the end of the test removes it again.
    del sys.modules["mas"]

    status, listing, _ = call(capsys, "list")
    assert status == 0 and "mas.strength" in listing and "ewc.strength" in listing
    assert "The plug-in 'missing' failed to import: ModuleNotFoundError" in listing
    with pytest.raises(
        clbench.UserError, match="plug-in 'exiting' failed to import: SystemExit: no GPU here"
    ):
        find("exiting")
    result = run_labelled("mas+replay", {"mas.strength": 3})
    assert (result.strategy, result.strategy_settings["mas"]) == ("mas+replay", {"strength": 3})
    assert result.cost.stored_bytes > 2 * 4 * result.model.parameters
