"""The shipped results, and all that is said of them."""

from collections import Counter
from pathlib import Path

import pytest

from clbench import load_result
from clbench.leaderboard.address import LINKS
from clbench.leaderboard.claims import read_papers
from clbench.leaderboard.evidence import Answers, Recorded
from clbench.leaderboard.index import ResultIndex
from clbench.reporting.board import boards_of
from clbench.reporting.captions import description
from clbench.reporting.entry import read_entries, read_entry
from clbench.reporting.pages.answers import sample_answers
from clbench.results.store import shipped_results
from clbench.results.verify import contradictions
from clbench.runs.sweep.grid import expand
from clbench.runs.sweep.spec import read_sweep
from helpers import ROOT
from made_up import classified, submitted


@pytest.fixture(scope="module")
def results():
    return [load_result(file) for file in shipped_results()]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return __import__


def test_each_is_sound_and_a_board_reads_the_same_figures(results):
    assert len(results) > 50
    for result in results:
        assert contradictions(result) == [], result.path
        entry, metrics = read_entry(result.path), result.metrics.model_dump()
        for view, outcome in entry.outcomes.items():
            stored = metrics["task_aware"] if view == "task-aware" else metrics
            shared = stored.keys() & outcome.figures.keys()
            assert len(shared) >= 3 and all(stored[key] == outcome.figures[key] for key in shared)


def test_each_ranked_row_of_answers_has_some_to_show(results):
    rows = Counter()
    for result in results:
        if result.submission and result.kind == "generation":
            rows[result.submission.row] += "<td>" in "".join(sample_answers(result, show_text=True))
    assert set(rows.values()) == {1}


def test_they_are_small_and_name_no_machines_paths(results):
    assert sum(result.path.stat().st_size for result in results) < 15e6
    for result in results:
        assert " /" not in result.command
        assert result.seed == 42 or not any(getattr(s, "tsne", None) for s in result.scores[-1].values())


def test_anyone_can_get_their_data(results):
    assert {result.data_origins[name] for result in results for name in result.data} == {"embedded", "pinned"}


def test_those_not_submitted_are_the_runs_of_the_sweep_files(results):
    planned = Counter(
        (run.strategy, Path(run.stream).name, run.seed)
        for file in (ROOT / "leaderboard" / "sweeps").glob("*.yaml")
        for run in expand(read_sweep(file), lambda name: name.split("+"))
    )
    swept = (result for result in results if not result.submission)
    assert Counter((result.strategy, result.stream, result.seed) for result in swept) == planned


def test_all_evidence_that_names_rows_finds_some_and_links_to_their_runs():
    boards = ResultIndex([], shipped=True).contents().boards.values()
    evidence = [each for paper in read_papers() for claim in paper.claims for each in claim.evidence]
    # No shipped board has questions.
    for each in (each for each in evidence if not isinstance(each, Recorded | Answers)):
        findings = [finding for board in boards for finding in each.findings(board, LINKS)]
        assert findings and all('href="run?board=' in finding.text for finding in findings), each


def test_the_readmes_table_is_the_generated_one(script):
    readme = script("readme")
    assert readme.TABLE.search((ROOT / "README.md").read_text("utf-8"))[0] == readme.headline_table()


def test_the_readmes_table_has_ranked_boards_and_then_the_trial(script, monkeypatch, tmp_path):
    files = submitted(tmp_path, "mine", [(1, {"a": "10", "b": "11"}), (2, {"b": "11", "a": "10"})])
    trial = next(file for file in shipped_results() if file.parent.name.startswith("domains-cpt"))
    local = classified(tmp_path, "other", {"c": "10"})
    monkeypatch.setattr(script("readme"), "shipped_results", lambda: [local, trial, *files])
    lines = script("readme").headline_table().splitlines()[2:]
    assert [line.split(" | ")[0] for line in lines] == ["| `contest`", "| `domains` (trial run)"]


def test_the_trial_board_keeps_the_key_that_links_hold():
    files = [file for file in shipped_results() if file.parent.name.startswith("domains-")]
    (board,) = boards_of(read_entries(files, shipped=True)[0])
    assert board.key == "23f2184b64" and "trial run" in description(board)
