import json
import re
import subprocess
import sys

import pytest

from clbench import UserError, load_result
from clbench.reporting.run import run_tables
from clbench.results.store import results_in
from helpers import ROOT


def test_a_result_has_the_documented_keys_and_no_others(run_language, run_labelled):
    table = (ROOT / "docs/metrics.md").read_text().partition("## `result.json`")[2]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.M)))
    language, labelled = (
        json.loads(r.path.read_text()) for r in (run_language("cacpt"), run_labelled("lda"))
    )
    assert language.keys() | labelled.keys() == {"schema", *documented}


def test_a_result_states_what_was_run(run_language):
    stored = json.loads(run_language("cacpt").path.read_text())
    assert {
        key: stored[key] for key in ("schema", "strategy", "seed", "tasks", "resumed_from_task", "probes")
    } == {
        "schema": 2,
        "strategy": "cacpt",
        "seed": 42,
        "tasks": ["farm", "sea", "sky"],
        "resumed_from_task": 0,
        "probes": {},
    }
    assert stored["metrics"]["general_ppl"] == stored["matrices"]["perplexity"][3][3]
    assert all(value > 0 for key, value in stored["cost"].items() if key != "stored_bytes")
    assert [len(stage["general"]["loss"]) for stage in stored["scores"]] == [6] * 4


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text[:500], "not whole, valid JSON"),
        (lambda text: "[]", "not a clbench result"),
        (lambda text: text.replace('"schema": 2', '"schema": 3'), "has schema 3"),
        (lambda text: text.replace('"seed": 42', '"seed": "x"'), "not a valid result: seed"),
        (lambda text: text.replace('"sky"', '"sun"', 1), "do not cover its tasks"),
    ],
)
def test_a_damaged_result_is_refused(run_language, edit, cause):
    path = run_language("cpt").path
    path.write_text(edit(path.read_text()))
    with pytest.raises(UserError, match=cause):
        load_result(path)


def test_a_result_does_not_hide_the_runs_beneath_it(tmp_path):
    places = [".", "a", "a/b", "a/b/c/d", "e/f"]
    for place in [*places, "a/.again", "a/b/c/d/too deep"]:
        (tmp_path / place).mkdir(parents=True, exist_ok=True)
        (tmp_path / place / "result.json").touch()
    assert results_in(tmp_path) == [tmp_path / place / "result.json" for place in places]


def test_reading_results_and_showing_help_need_no_heavy_import(run_language):
    code = "import sys, clbench.cli; assert 'pydantic' not in sys.modules; "
    code += "clbench.load_result(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, run_language("cpt").path], check=True)


@pytest.mark.parametrize("kind", ["language", "classification"])
def test_a_stored_result_of_schema_1_opens_whole(kind):
    file = ROOT / f"tests/results/schema1/{kind}.json"
    result = load_result(file)
    stored = json.loads(file.read_text()) | {"schema": 2}
    dumped = result.model_dump(
        mode="json", exclude_unset=True, exclude={"data": {"__all__": {"fingerprint"}}}
    )
    assert {key: dumped[key] for key in stored} == stored
    assert len(run_tables(result)) > 1
