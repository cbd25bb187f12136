"""What 2713f6a stored: results and checkpoints of schema 2, answers, a measurement, advice and a board."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

import clbench
from clbench.reporting.ranked import find_board
from clbench.results.advice import load_advice
from helpers import call
from release.stored import CASES, TOLERANCE, assert_holds, assert_same_answers, files, read, run

STORED = CASES.with_name("2713f6a")
KEPT, KILLED = read("kept.json", STORED), read("killed.json", STORED)
(_, MEASURED), (ADVISE, ADVISED) = read("commands.json", STORED).items()
RESULTS = sorted(file.relative_to(STORED) for file in STORED.rglob("result.json"))
EARLIER_SCORING = "--set scorer=superni --set max_new_tokens=64"
"""The changelog's upgrade step for a generation run that was made with the defaults of its time."""


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """Works in a copy of the cases, beside the models and data of 030f88c on which they were made."""
    unused = shutil.ignore_patterns("finished", "kept*", "killed*", "swept")
    shutil.copytree(CASES, tmp_path / "cases", ignore=unused)
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "cases", dirs_exist_ok=True))
    monkeypatch.syspath_prepend(Path.cwd())


def test_every_result_opens_whole_verifies_and_is_left_as_it_was(capsys):
    before = files(".")
    assert len(RESULTS) == 6
    for file in RESULTS:
        stored = {key: value for key, value in read(file, STORED).items() if key != "schema"}
        assert_holds(clbench.load_result(file.parent).model_dump(mode="json"), stored, place=str(file))
    status, out, err = call(capsys, "verify", "kept", "measured", "submitted")
    assert status == 0, out + err
    assert sorted(out.splitlines()) == sorted(f"ok {file.parent}" for file in RESULTS)
    assert files(".") == before


def test_the_stored_answers_are_held_against_the_scores(capsys):
    file = Path(KEPT["generation"]["folder"], "answers.jsonl")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[1:]))
    status, out, _ = call(capsys, "verify", file.parent)
    assert status == 1 and "answers.jsonl" in out


def test_one_report_shows_every_run_the_measurement_and_the_advice(capsys):
    before = files(".")
    status, _, err = call(capsys, "report", "kept", "submitted", MEASURED, ADVISED, "--show-text")
    assert status == 0, err
    page = Path("report.html").read_text("utf-8")
    assert [name for name in ("budget+lwf", "wise_ft", "lora", "lda", "tuned") if name not in page] == []
    assert "clbench advise" in page
    assert before.items() <= files(".").items()


def test_the_advice_opens_whole_and_a_search_under_todays_rule_leaves_it_alone(capsys):
    stored, before = read(f"{ADVISED}/advice.json", STORED), files("advised")
    assert_holds(json.loads(load_advice(ADVISED).to_json()), stored)
    status, out, err = call(capsys, *shlex.split(ADVISE), "--minutes", 0.0001, "--out", "advised", "--json")
    assert (status, json.loads(out)["trials"]) == (0, []), err
    assert before.items() < files("advised").items()


def test_the_boards_file_opens_and_its_submitted_row_is_reproduced():
    board = find_board("board.yaml")  # Submitting would spend half a minute on the strategy's checks.
    assert (board.stream, board.model, board.trials) == ("labelled.yaml", "models/encoder", 2)
    assert board.settings == {"train_size": "8", "eval_size": "4", "epochs": "1", "max_length": "16"}
    assert [(each.seed, list(each.order)) for each in board.runs] == [(1, ["a", "b"]), (2, ["b", "a"])]
    found = clbench.reproduce("submitted/board-lda")
    assert found.agrees and found.new == pytest.approx(found.shipped)


def assert_resumes(case, resume):
    steps = []
    # Starting the task or the run afresh would give the same numbers, but take more steps.
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        result = resume()
    assert (result["resumed_from_task"], len(steps)) == (1, case["steps_left"])
    assert_holds(result, case["unbroken"], TOLERANCE)


@pytest.mark.parametrize(("kind", "upgrade"), [("language", ""), ("generation", EARLIER_SCORING)])
def test_a_killed_run_resumes_at_its_step_and_ends_as_the_unbroken_one(capsys, kind, upgrade):
    case = KILLED[kind]
    assert_resumes(case, lambda: run(capsys, f"{case['flags']} {upgrade} --out killed"))
    assert call(capsys, "verify", case["folder"])[0] == 0


def test_a_killed_run_with_a_teacher_resumes(capsys):
    case = KILLED["classification"]
    assert_resumes(case, lambda: run(capsys, f"{case['flags']} --out killed"))


@pytest.mark.parametrize("kind", KEPT)
def test_a_kept_checkpoint_is_continued_as_the_release_continued_it(capsys, kind):
    case, before = KEPT[kind], files("kept")
    result = run(capsys, case["flags"], "--continue-from", case["folder"], "--out", "new")
    assert result["resumed_from_task"] == 2
    expected = case["continued"]
    if kind == "language":  # It trains the same, but today's rule for a budget scales the last stage.
        expected = {"training_loss": expected["training_loss"]}
        for name, rows in case["continued"]["matrices"].items():
            assert_holds(result["matrices"][name][:-1], rows[:-1], TOLERANCE)
        (rise,) = result["curves"]["sky"]["validation rise"].values()
        assert 0 < rise <= 0.03
    assert_holds(result, expected, TOLERANCE)
    assert call(capsys, "verify", "new")[0] == 0
    assert files("kept") == before


@pytest.mark.parametrize("kind", KEPT)
def test_a_kept_checkpoint_exports_a_model_that_answers_the_same(capsys, kind):
    status, _, err = call(capsys, "export", KEPT[kind]["folder"], "exported")
    assert status == 0, err
    assert_same_answers("exported", KEPT[kind]["exported"])


def test_a_budgeted_run_is_not_continued_under_a_shared_setting_that_is_newer_than_it(capsys):
    case = KEPT["language"]
    flags = [*shlex.split(case["flags"]), "--continue-from", case["folder"], "--set", "quantize=4bit"]
    status, _, err = call(capsys, "run", *flags, "--out", "new")
    assert status == 2 and "differs in quantize" in err
