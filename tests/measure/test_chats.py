"""The half of a budget that concerns a chat model's answers."""

import json
import math
import shutil

import pytest

from clbench import UserError
from clbench.evaluation.chat_checks import asking
from clbench.evaluation.chat_checks.checks import load_checks
from clbench.models.chat import ChatModel
from clbench.results.chat_checks import CheckedAnswer
from clbench.results.verify import contradictions
from helpers import SMALL, Bench, call, sentences, set_flags, write_jsonl

SMALL_FLAGS = set_flags({"max_length": 24, "eval_size": 2})


def size_of(model):
    return model.backbone.get_input_embeddings().weight.abs().sum().item()


@pytest.fixture
def splits_asked(monkeypatch):
    """The first model that is asked passes ten checks. One with other weights passes two of them."""
    splits, sizes = [], []

    def run_checks(subject, split):
        splits.append(split)
        sizes.append(size_of(subject.model))
        right = 10 if sizes[-1] == sizes[0] else 2
        return [
            CheckedAnswer(
                group="sums", question=f"{n} + 0?", answer=str(n) if n < right else "{}", passed=n < right
            )
            for n in range(10)
        ]

    monkeypatch.setattr("clbench.evaluation.chatting.run_checks", run_checks)
    return splits


def test_lost_answers_fail_any_budget_and_an_unchanged_model_passes(
    splits_asked, tiny, trained, own_general, capsys, tmp_path
):
    flags = ["--stream", own_general, "--tasks", "farm", "--budget", "900%", *SMALL_FLAGS]
    assert call(capsys, "measure", tiny("gpt2"), tiny("gpt2"), *flags, "--out", tmp_path / "same")[0] == 0
    status, out, _ = call(
        capsys, "measure", tiny("gpt2"), trained / "checkpoint-5", *flags, "--out", tmp_path / "lost"
    )
    assert status == 1 and "answers are clearly lost in chat: sums" in out
    assert "5 of the 8 chat answers" in out and "2 + 0?" in out
    assert set(splits_asked) == {"test"}
    (stored,) = tmp_path.glob("lost/*/result.json")
    assert call(capsys, "verify", stored)[0] == 0
    content = json.loads(stored.read_text())
    content["chat_checks"]["checkpoint-5"][-1]["passed"] = True
    stored.write_text(json.dumps(content))
    assert call(capsys, "verify", stored)[0] == 1


def test_the_real_checks_are_asked_of_every_stage(measure, trained, monkeypatch):
    monkeypatch.setattr("clbench.evaluation.chatting.run_checks", asking.run_checks)
    monkeypatch.setattr(asking, "load_checks", lambda split: load_checks(split)[:4])
    result = measure(trained / "checkpoint-5", tasks="farm")
    base, later = ([answer.question for answer in answers] for answers in result.chat_checks.values())
    assert base == later != [] and result.changes[-1].name == "chat: all checks"


def test_the_callback_stops_at_lost_answers(splits_asked, trainer_for, forgetting, own_general, tmp_path):
    callback = forgetting(stream=own_general, tasks="farm", budget="900%", every=2)
    trainer_for(tmp_path, [callback]).train()
    assert (callback.stopped_at, callback.restored_step, callback.changes[-1].lost) == (2, 0, 8)


def test_steering_asks_only_the_validation_checks(splits_asked, own_general, tiny):
    bench = Bench("cpt+budget", own_general, tiny("gpt2"), **SMALL | {"train_size": 4, "budget.rise": 9})
    before = size_of(bench.model)
    bench.train(0)
    assert size_of(bench.model) == before and bench.learner.steering.rise(bench.learner) == 0
    bench.grow(1)  # This brings back the unscaled weights.
    assert bench.learner.steering.rise(bench.learner) == math.inf
    assert set(splits_asked) == {"validation"}


def test_general_chats_need_not_improve_for_a_checkpoint_to_be_kept(measure, tiny, corpora, tmp_path):
    write_jsonl(tmp_path / "chats.jsonl", [{"prompt": "cow", "completion": "barn"}])
    tasks = [
        {"name": "chats", "train": "chats.jsonl", "role": "probe"},
        {"name": "general", "train": str(corpora / "general.jsonl")},
    ]
    (stream := tmp_path / "own.yaml").write_text(json.dumps({"embedded_general": False, "tasks": tasks}))
    result = measure(tiny("gpt2"), stream=stream, budget="3%", settings={"max_new_tokens": 1})
    assert result.to_keep == result.stages[1].name


def test_a_model_without_a_chat_template_is_asked_nothing(splits_asked, tiny, corpora, capsys, tmp_path):
    model = shutil.copytree(tiny("gpt2"), tmp_path / "plain", ignore=shutil.ignore_patterns("*.jinja"))
    flags = ["--stream", corpora, "--tasks", "farm", *SMALL_FLAGS, "--out", tmp_path]
    status, out, err = call(capsys, "measure", model, model, *flags)
    assert status == 0 and not splits_asked and "chat checks" not in out + err


def test_every_general_chat_of_the_user_is_judged(
    measure, tiny, trained, chats, corpora, tmp_path, monkeypatch
):
    sizes = []

    def text(model, prompt, answer):
        sizes.append(size_of(model))
        return "cow" if sizes[-1] == sizes[0] else "ship"

    monkeypatch.setattr(ChatModel, "text", text)
    prompts = zip(sentences("town", 8, 3), ["cow"] * 3 + ["owl"] * 5, strict=True)
    rows = [{"prompt": prompt, "completion": right} for prompt, right in prompts]
    file = write_jsonl(tmp_path / "own/general-chats.jsonl", rows)
    result = measure(
        trained / "checkpoint-5", stream=file.parent, budget="900%", settings={"max_new_tokens": 1}
    )
    # All three right answers are lost, but they are too few for the interval to show it.
    assert (result.changes[0].lost, result.changes[0].verdict) == (3, "cannot tell")
    assert contradictions(result) == []
    assert result.standings()["checkpoint-5"].lost_answers == ["general-chats"]
    shutil.copy(chats / "farm.jsonl", file.parent)
    trained_on = Bench("finetune", file.parent, tiny("gpt2"), **SMALL).tasks
    assert [task.info.name for task in trained_on] == ["farm"]
    shutil.copy(corpora / "farm.jsonl", file.parent)
    with pytest.raises(UserError, match="--stream of its own"):
        measure(trained, stream=file.parent)
