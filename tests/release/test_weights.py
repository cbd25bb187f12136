"""Checkpoints and the classifier that the release stored."""

import json
import shlex
from pathlib import Path

import pytest
import torch
import transformers
from torch.optim.optimizer import register_optimizer_step_post_hook

import clbench
from helpers import call
from release.stored import assert_holds, files, read

pytestmark = pytest.mark.usefixtures("copy")

KEPT, KILLED = read("kept.json"), read("killed.json")
TOLERANCE = 2e-4  # Another processor rounds otherwise. Losing any stored state moves the numbers by more.


def run(capsys, flags, *more):
    status, out, err = call(capsys, "run", *shlex.split(flags), *more, "--json")
    assert status == 0, err
    return json.loads(out)


def assert_same_answers(folder, stored):
    if "logits" in stored:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        logits = model(torch.tensor([stored["tokens"]])).logits[0, -1, -len(stored["logits"]) :]
        assert_holds(logits.tolist(), stored["logits"], TOLERANCE)
    else:
        classifier, texts = clbench.load_classifier(folder), stored["texts"]
        assert (classifier.classes, classifier.predict(texts)) == (stored["classes"], stored["all"])
        assert {task: classifier.predict(texts, task=task) for task in classifier.tasks} == stored["tasks"]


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
    run(capsys, case["flags"], "--tasks", tasks, "--keep-checkpoint", "--out", "kept")
    assert files("kept") == before


@pytest.mark.parametrize("name", KEPT)
def test_a_kept_checkpoint_exports_a_model_that_answers_the_same(capsys, name):
    Path("models").rename("gone")  # An export needs no original model.
    status, _, err = call(capsys, "export", KEPT[name]["folder"], "exported")
    assert status == 0, err
    assert_same_answers("exported", KEPT[name]["exported"])


def test_the_exported_classifier_predicts_the_same():
    assert_same_answers("classifier", read("classifier-answers.json"))
