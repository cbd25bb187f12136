"""Going on from a finished run, and from inside a task."""

import random

import pytest

from clbench import Strategy, UserError
from clbench.results.verify import contradictions
from helpers import sentences, write_jsonl


@pytest.mark.parametrize("strategy", ["cacpt+replay", "ewc+llama_pro"])
def test_a_continued_language_run_ends_as_an_unbroken_one(run_language, tmp_path, strategy):
    earlier = run_language(strategy, tasks="farm,sea", keep_checkpoint=True)
    files = {file: file.read_bytes() for file in earlier.path.parent.rglob("*") if file.is_file()}
    continued = run_language(strategy, continue_from=earlier.path.parent)
    unbroken = run_language(strategy, out=tmp_path / "unbroken")
    assert (continued.resumed_from_task, continued.training_loss) == (2, unbroken.training_loss)
    expected = unbroken.matrices["perplexity"]
    expected[1][2] = None  # The weights after the first task are gone, so the new one has no score there.
    assert continued.matrices["perplexity"] == expected
    assert contradictions(continued) == [] and "--continue-from" in continued.command
    assert all(file.read_bytes() == content for file, content in files.items())


def test_a_continued_classifier_ends_as_an_unbroken_one(run_labelled, tmp_path):
    earlier = run_labelled("olora", tasks="a,b", keep_checkpoint=True)
    continued = run_labelled("olora", continue_from=earlier.path.parent)
    assert continued.matrices == run_labelled("olora", out=tmp_path / "unbroken").matrices
    assert (continued.resumed_from_task, contradictions(continued)) == (2, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tasks": "sea,farm"}, "--tasks farm,NEW"),
        ({"seed": 1}, "differs in seed"),
        ({"settings": {"lr": 0.5}}, "differs in lr"),
    ],
)
def test_a_different_run_is_not_continued(run_language, change, cause):
    earlier = run_language("cpt", tasks="farm", keep_checkpoint=True)
    with pytest.raises(UserError, match=cause):
        run_language("cpt", continue_from=earlier.path.parent, **change)


def test_a_new_task_is_not_scored_on_what_the_earlier_run_trained(run_language, tmp_path):
    farm = sentences("farm", 30)
    splits = {"farm/train": farm, "sea/train": sentences("sea", 30), "sea/test": farm[:10]}
    for name, texts in (splits | {"general": sentences("general", 30)}).items():
        write_jsonl(tmp_path / f"stream/{name}.jsonl", [{"text": text} for text in texts])
    earlier = run_language("cpt", stream=tmp_path / "stream", tasks="farm", keep_checkpoint=True)
    with pytest.raises(UserError, match=r"texts that 'sea' is scored on .* training rows of 'farm'"):
        run_language("cpt", stream=tmp_path / "stream", continue_from=earlier.path.parent)


@pytest.mark.parametrize(("task", "step"), [(0, 3), (1, 6)])
def test_a_long_task_resumes_at_the_very_step(run_language, tmp_path, task, step):
    steps, stops = [], [(task, step)]

    class Stopping(Strategy):
        def batch(self, rows, ctx):
            if (here := (ctx.task.index, ctx.step)) in stops:
                raise KeyboardInterrupt(stops.pop())
            steps.append(here)
            return random.sample(rows, 3)

    arguments = {"strategy": ["ewc", "replay", Stopping], "settings": {"epochs": 2}, "tasks": "farm,sea"}
    with pytest.raises(KeyboardInterrupt):
        run_language(**arguments, checkpoint_minutes=0)
    resumed = run_language(**arguments)
    assert steps == [(index, number) for index in range(2) for number in range(8)]
    unbroken = run_language(**arguments, out=tmp_path / "unbroken")
    assert (resumed.scores, resumed.training_loss) == (unbroken.scores, unbroken.training_loss)
    assert resumed.cost.tokens_processed == unbroken.cost.tokens_processed


def test_a_run_that_scored_wikipedia_alone_is_continued_with_that(run_language, corpora, monkeypatch):
    with monkeypatch.context() as release:
        release.setattr("clbench.data.general.GENERAL_TEXTS", {"general": "wikipedia"})
        earlier = run_language("cpt", stream=corpora / "farm.jsonl", keep_checkpoint=True)
    result = run_language("cpt", stream=corpora / "sea.jsonl", continue_from=earlier.path.parent)
    assert (result.tasks, result.general, result.resumed_from_task) == (["farm", "sea"], ["general"], 1)
