"""Checkpoints and the classifier that 030f88c stored."""

from pathlib import Path

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

from helpers import call
from release.stored import TOLERANCE, assert_holds, assert_same_answers, files, read, run, upgraded

pytestmark = pytest.mark.usefixtures("copy")

KEPT, KILLED = read("kept.json"), read("killed.json")


@pytest.mark.parametrize("name", KILLED)
def test_a_killed_run_resumes_at_its_step_and_ends_as_the_unbroken_one(capsys, name):
    case, steps = KILLED[name], []
    # Starting the task or the run afresh would give the same numbers, but take more steps.
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        result = run(capsys, case["flags"], "--out", "killed")
    assert (result["resumed_from_task"], len(steps)) == (1, case["steps_left"])
    assert_holds(result, case["unbroken"], TOLERANCE)
    assert call(capsys, "verify", case["folder"])[0] == 0


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_checkpoint_is_continued_as_the_release_continued_it(capsys, name):
    case, before = KEPT[name], files("kept")
    result = run(capsys, case["flags"], "--continue-from", case["folder"], "--out", "new")
    assert result["resumed_from_task"] == 2
    assert_holds(result, case["continued"], TOLERANCE)
    assert call(capsys, "verify", "new")[0] == 0
    assert files("kept") == before


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_checkpoint_is_not_trained_again(capsys, name):
    case, before = KEPT[name], files("kept")
    tasks = ",".join(read(f"{case['folder']}/result.json")["tasks"])
    run(capsys, upgraded(case["flags"]), "--tasks", tasks, "--keep-checkpoint", "--out", "kept")
    assert files("kept") == before


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_checkpoint_exports_a_model_that_answers_the_same(capsys, name):
    Path("models").rename("gone")  # An export needs no original model.
    status, _, err = call(capsys, "export", KEPT[name]["folder"], "exported")
    assert status == 0, err
    assert_same_answers("exported", KEPT[name]["exported"])


def test_the_exported_classifier_predicts_the_same():
    assert_same_answers("classifier", read("classifier-answers.json"))
