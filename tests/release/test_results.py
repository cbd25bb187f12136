"""Results, stream files and sweep files that 030f88c stored."""

import csv
import io
import json
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

import clbench
from helpers import call
from release.stored import CASES, assert_holds, files, read, upgraded

pytestmark = pytest.mark.usefixtures("copy")

FOLDERS = read("folders.json")
RESULTS = sorted(file.relative_to(CASES) for file in CASES.glob("*/*/result.json"))
OF_EACH_KIND = ["--strategy cpt --stream language.yaml", "--strategy finetune --stream labelled.yaml"]


def without_schema(file):
    return {key: value for key, value in read(file).items() if key != "schema"}


def rows(capsys, *runs):
    status, out, err = call(capsys, "compare", *runs, "--format", "csv")
    assert status == 0, err
    return list(csv.DictReader(io.StringIO(out)))


def test_every_result_opens_whole_and_is_left_as_it_was():
    before = files(".")
    assert len(RESULTS) == 53
    for file in RESULTS:
        result = clbench.load_result(file.parent)
        assert_holds(result.model_dump(mode="json"), without_schema(file), place=str(file))
    assert files(".") == before


@pytest.mark.parametrize("flags", OF_EACH_KIND)
def test_a_results_values_are_its_attributes(flags):
    result, stored = clbench.load_result(FOLDERS[flags]), without_schema(f"{FOLDERS[flags]}/result.json")
    assert [key for key in stored if not hasattr(result, key)] == []
    for part in ("metrics", "cost", "model"):
        plain = {key: value for key, value in stored[part].items() if not isinstance(value, dict)}
        assert {key: getattr(getattr(result, part), key) for key in plain} == plain
    name, matrix = next(iter(stored["matrices"].items()))
    assert result.matrix(name).loc[f"after {stored['tasks'][-1]}"].tolist() == matrix[-1]


def test_every_result_is_verified(capsys):
    status, out, err = call(capsys, "verify", "finished", "kept", "swept")
    assert status == 0, out + err
    assert sorted(out.splitlines()) == sorted(f"ok {file.parent}" for file in RESULTS)


@pytest.mark.parametrize("form", ["terminal", "markdown", "csv", "latex"])
def test_every_result_is_compared(capsys, monkeypatch, form):
    monkeypatch.setenv("COLUMNS", "300")
    status, out, err = call(capsys, "compare", "finished", "kept", "swept", "--format", form)
    assert status == 0, err
    names = re.findall(r"[\w:+]+", out.replace("\\", ""))
    assert {read(file)["strategy"] for file in RESULTS} <= set(names)


@pytest.mark.parametrize(
    ("view", "matrix"), [("task-agnostic", "accuracy"), ("task-aware", "task_aware_accuracy")]
)
def test_a_board_shows_the_stored_score(capsys, view, matrix):
    folder = FOLDERS[OF_EACH_KIND[1]]
    final = read(f"{folder}/result.json")["matrices"][matrix][-1]
    row, _commonest_class = rows(capsys, folder, "--view", view)
    assert float(row["FA"]) == pytest.approx(sum(final) / len(final), abs=0.05)


@pytest.mark.parametrize("flags", OF_EACH_KIND)
def test_a_new_seed_joins_the_stored_runs_row(capsys, flags):
    assert call(capsys, "run", *shlex.split(flags), "--seed", 5, "--out", "new")[0] == 0
    runs = [row["Runs"] for row in rows(capsys, FOLDERS[flags], "new")]
    assert list(filter(None, runs)) == ["2"]  # The base model's row has none.


@pytest.mark.parametrize("flags", FOLDERS)
def test_the_same_command_finds_its_folder_and_does_not_train(capsys, flags):
    if "avalanche:" in flags and not find_spec("avalanche"):
        pytest.skip("the avalanche extra is not installed")
    before, words = files("finished"), shlex.split(upgraded(flags))
    status, out, err = call(capsys, "run", *words, "--out", "finished", "--json")
    assert status == 0, err
    assert files("finished") == before
    assert_holds(json.loads(out), without_schema(f"{FOLDERS[flags]}/result.json"))


def test_the_python_call_finds_the_commands_folder():
    settings = {"cacpt.rules": ["first_k", "90/10"], "cacpt.k": 2, "lr": 1e-3}
    result = clbench.run("cacpt", "language.yaml", tasks=["farm"], settings=settings, out="finished")
    (folder,) = (folder for flags, folder in FOLDERS.items() if "first_k" in flags)
    assert result.path.samefile(Path(folder, "result.json"))


def test_a_dry_run_lists_the_sweeps_runs_as_finished(capsys):
    status, out, err = call(capsys, "sweep", "sweep.yaml", "--out", "swept", "--dry-run")
    assert status == 0, err
    assert "To do: 0 of 7 runs" in out


def test_the_sweep_launches_nothing(capsys):
    before = files("swept")
    status, _, err = call(capsys, "sweep", "sweep.yaml", "--out", "swept")
    assert status == 0 and "Finished before: 7" in err
    assert files("swept") == before
