"""Which runs share a folder, a row and a board."""

import json
import shutil
from typing import NamedTuple

import pytest
from pydantic import create_model

from clbench import load_result
from clbench.config.settings import RunSettings
from clbench.data.rows import Row
from clbench.reporting.board import boards_of
from clbench.reporting.entry import read_entry
from clbench.reporting.run import run_tables
from clbench.results.schema import Draft
from clbench.results.verify import contradictions
from clbench.runs.plan import configuration
from clbench.strategies.replay import Replay, ReplaySettings
from helpers import ROOT, call, sentences, write_jsonl

MINE = """
from clbench import Strategy

class Mine(Strategy):
    def weigh(self, example):
        return example.weighted([{}] + [1] * (len(example.tokens) - 1))
"""


def rows(*results):
    (board,) = boards_of(read_entry(result.path) for result in results)
    return {row.name: len(row.entries) for row in board.rows if row.entries}


def test_an_edited_strategy_gets_a_row_of_its_own(run_language, tmp_path, capsys):
    runs = []
    for seed, weight in ((1, 2), (2, 3), (3, 3)):
        (tmp_path / "mine.py").write_text(MINE.format(weight))
        runs.append(run_language(f"{tmp_path}/mine.py:Mine", seed=seed, tasks="farm"))
    names = [f"mine lr=0.01 code={run.code['mine'].source_hash[:8]}" for run in runs]
    assert rows(*runs) == {names[0]: 1, names[1]: 2}
    _, out, _ = call(capsys, "compare", tmp_path / "runs")
    assert all(name in out for name in names)


def test_a_raised_version_is_another_run_and_another_row(run_language, monkeypatch):
    before = run_language("replay", tasks="farm")
    monkeypatch.setattr(Replay, "version", Replay.version + 1)
    after = run_language("replay", tasks="farm")
    assert after.path != before.path
    assert list(rows(before, after)) == [f"replay lr=0.01 code=v{Replay.version - n}" for n in (1, 0)]


@pytest.mark.parametrize("key", ["novel", "replay.novel"])
def test_a_new_setting_counts_only_away_from_its_default(run_language, monkeypatch, key):
    old = run_language("replay", tasks="farm", keep_checkpoint=True)
    monkeypatch.setattr(configuration, "RunSettings", create_model("S", __base__=RunSettings, novel=(int, 0)))
    monkeypatch.setattr(Replay, "Settings", create_model("R", __base__=ReplaySettings, novel=(int, 0)))
    assert run_language("replay", {key: 0}, tasks="farm").path == old.path
    assert run_language("replay", tasks="farm,sea", continue_from=old.path).resumed_from_task == 1
    second_seed, changed = (
        run_language("replay", tasks="farm", seed=2),
        run_language("replay", {key: 1}, tasks="farm"),
    )
    assert rows(old, second_seed, changed) == {"replay lr=0.01": 2, "replay lr=0.01 novel=1": 1}


def test_a_new_column_counts_only_where_it_is_filled():
    wider = NamedTuple("Wider", [(part, str) for part in ("novel", *Row._fields)])
    row = Row("a text", label="x")
    assert Row.digest(wider("", *row)) == row.digest()
    assert Row.digest(wider("42", *row)) != row.digest()


def test_runtime_settings_and_probes_make_neither_a_board_nor_a_row(run_language, tmp_path):
    plain = run_language("cpt", tasks="farm")
    probed = run_language("cpt", {"micro_batch_size": 2, "probe_size": 5}, tasks="farm", seed=2)
    content = json.loads(probed.path.read_text())
    content["data_origins"]["piqa"] = "hub"
    probed.path.write_text(json.dumps(content))
    assert rows(plain, probed) == {"cpt lr=0.01": 2}


def test_each_task_has_a_fingerprint_of_its_own_rows(run_language, corpora, tmp_path):
    edited = shutil.copytree(corpora, tmp_path / "edited")
    write_jsonl(edited / "sea.jsonl", [{"text": text} for text in sentences("town", 60, 25)])
    one, other = run_language("cpt", tasks="farm,sea"), run_language("cpt", stream=edited, tasks="sea,farm")
    same = {name: size.fingerprint == other.data[name].fingerprint for name, size in one.data.items()}
    assert same == {"farm": True, "sea": False, "general": True}


@pytest.mark.parametrize(
    ("name", "stages", "general"),
    [("language", slice(None), ["general"]), ("classification", slice(1, None), [])],
)
def test_schema_1_is_migrated(name, stages, general):
    result = load_result(ROOT / f"tests/results/schema1/{name}.json")
    expected = [("base model", 0), *((f"after {task}", n) for n, task in enumerate(result.tasks, 1))]
    assert [(stage.name, stage.tasks_done) for stage in result.stages] == expected[stages]
    assert (result.schema_version, result.general, contradictions(result)) == (2, general, [])
    assert {str(code) for code in result.code.values()} == {"v1"}
    assert {size.fingerprint for size in result.data.values()} == {None}


def test_a_users_code_in_schema_1_is_unknown(tmp_path):
    content = json.loads((ROOT / "tests/results/schema1/language.json").read_text())
    (tmp_path / "result.json").write_text(json.dumps(content | {"strategy_settings": {"mine": {}}}))
    assert str(load_result(tmp_path).code["mine"]) == "unknown"


def test_a_stage_inside_a_task_is_shown_but_is_no_tasks_end(run_language):
    result = run_language("cpt", tasks="farm,sea")
    fields = result.model_dump(exclude={"metrics", "matrices"})
    fields["stages"].insert(2, {"name": "sea, step 1", "tasks_done": 1, "step": 1})
    fields["scores"].insert(2, fields["scores"][0])
    wider = result.from_scores(Draft(**fields))
    assert list(wider.matrix().index) == ["base model", "after farm", "sea, step 1", "after sea"]
    assert (wider.metrics, run_tables(wider)[1], contradictions(wider)) == (
        result.metrics,
        run_tables(result)[1],
        [],
    )
