import json
import shlex
import shutil
from statistics import geometric_mean

import numpy as np
import pytest

import clbench
from clbench import UserError
from clbench.evaluation.steering import Steering
from clbench.models.pretrained import Pretrained
from clbench.reporting.advice import advice_sentences
from clbench.results.advice import load_advice
from clbench.tuning.advise import advising, clock, scoring
from helpers import call, set_flags, with_own_general_only


@pytest.fixture
def run_command(capsys, tmp_path):
    def run(choice, *more):
        words = shlex.split(choice.command)[1:]
        status, out, error = call(capsys, *words, *more, "--out", tmp_path / "runs", "--json")
        assert status == 0, error
        return json.loads(out)

    return run


def test_a_model_over_the_budget_on_test_rows_is_never_recommended(advise, monkeypatch):
    honest = Steering.rise  # The validation rows are made to show a sixth of the rise.
    monkeypatch.setattr(Steering, "rise", lambda *arguments: honest(*arguments) / 6)
    advice = advise(1, {"lr": 0.1, "anchor.strength": 0.01}, budget="1%")
    first, *_, last = advice.trials
    assert (first.state, first.limit, last.state) == ("over", 0.01, "finished")
    assert (
        advice.recommended.general_rise <= 0.01 > advice.recommended.settings["anchor.budget"] == last.limit
    )


def test_the_commands_repeat_the_reported_figures(advise, run_command, monkeypatch):
    report, reported = scoring.TestRows.report, []
    monkeypatch.setattr(scoring.TestRows, "report", lambda *a: reported.append(a[-1]) or report(*a))
    advice = advise(2, tasks="farm,sea", budget="1%", no_old_data=True)
    best, plain = advice.recommended, advice.plain
    assert [trial.label for trial in advice.trials] == ["anchor lr=0.003 anchor.strength=4", "cpt lr=5e-05"]
    assert (advice.trial_size, reported) == (None, [trial.label for trial in advice.trials])
    assert (best.strategy, best.settings["anchor.budget"], plain.strategy) == ("anchor", 0.01, "cpt+budget")
    assert best.domain_ppl < plain.domain_ppl < plain.base_domain_ppl
    assert best.general_rise <= 0.01
    for choice in (best, plain):
        metrics = run_command(choice)["metrics"]
        for key in ("domain_ppl", "general_ppl", "base_domain_ppl", "base_general_ppl"):
            assert getattr(choice, key) == pytest.approx(metrics[key], rel=1e-5)
    assert not any("replay" in name for name in advice.strategies)
    assert [path.name for path in advice.path.parent.iterdir() if path.name != ".lock"] == ["advice.json"]


def test_in_generation_adapters_are_ranked_by_the_answers_perplexity(
    advise, run_command, chats, tiny, tmp_path
):
    chats = with_own_general_only(chats, tmp_path)
    settings = {"max_new_tokens": 2, "eval_size": 4, "lr": 0.03}
    advice = advise(2, settings, stream=chats, model=tiny("llama"), adapters_only=True, budget="0.5%")
    assert [trial.label for trial in advice.trials] == ["anchor+lora anchor.strength=4", "lora"]
    best, run = advice.recommended, run_command(advice.recommended)
    assert best.domain_ppl == pytest.approx(geometric_mean(np.exp(run["matrices"]["loss"][-1])), rel=1e-5)
    assert best.general_ppl == pytest.approx(run["metrics"]["general_ppl"], rel=1e-5)


def test_after_trials_on_a_part_the_command_holds_the_budget_on_all(advise, run_command, monkeypatch):
    monkeypatch.setattr(clock.Clock, "affordable_size", lambda *_: 8)
    advice = advise(1, {"train_size": "all", "lr": 0.01, "anchor.strength": 0.01})
    assert "a part of the corpus, 8 examples" in " ".join(advice_sentences(advice))
    run = run_command(advice.recommended)
    assert run["data"]["farm"]["train_examples"] > 80
    (scale,), (rise,) = (run["curves"]["farm"][name].values() for name in ("scale", "validation rise"))
    assert scale < advice.recommended.scale
    assert 0.01 < rise <= 0.03


def test_an_interrupted_search_continues_as_an_unbroken_one(advise, monkeypatch, tmp_path):
    def comparable(advice):
        return [trial.model_dump(exclude={"seconds"}) for trial in advice.trials], advice.recommended

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(advising._Search, "report", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        advise(1)
    (weights,) = (tmp_path / "advice").glob("*/.weights")
    shutil.rmtree(weights)
    file = weights.with_name("advice.json")
    stored = json.loads(file.read_text())
    for content in (stored, {key: value for key, value in stored.items() if key != "finished"}):
        file.write_text(json.dumps(content))
        verdict, so_far = advice_sentences(load_advice(file))
        assert "unfinished" in verdict and load_advice(file).trials[0].label in so_far
    page = clbench.report(file, output=tmp_path / "report.html").read_text()
    assert "The search is unfinished" in page and "Nothing that was tried" not in page
    first = advise(0)
    assert advice_sentences(first)[0].startswith("Train with")
    assert (len(first.trials), first.recommended.trial) == (1, 0)
    continued = advise(1, minutes=90)
    assert (continued.path, continued.seconds > first.seconds) == (first.path, True)
    assert comparable(continued) == comparable(advise(2, out=tmp_path / "unbroken"))


def test_nothing_fits_a_budget_of_nothing(tiny, corpora, capsys, tmp_path, trials_per_call):
    trials_per_call(1)
    flags = set_flags({"max_length": 16, "train_size": 8, "micro_batch_size": 48})
    words = ["advise", "--stream", corpora, "--tasks", "farm", "--model", tiny("gpt2"), *flags]
    status, out, _ = call(capsys, *words, "--budget", "0%", "--out", tmp_path, "--json")
    (stored,) = tmp_path.glob("*/advice.json")
    assert (status, json.loads(out)["recommended"], out) == (0, None, stored.read_text())
    assert len(json.loads(out)["general"]) == 5  # The stream's own, and the four embedded ones.
    assert advice_sentences(load_advice(stored))[0].startswith("Nothing that was tried learns within")


def test_a_diverged_trial_is_only_a_bad_trial(advise):
    assert [trial.state for trial in advise(1, {"lr": 1e20}).trials] == ["diverged"]


def test_a_search_that_is_interrupted_before_anything_fits_is_unfinished(advise, monkeypatch, tmp_path):
    monkeypatch.setattr(advising._Search, "report", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        advise(1, {"lr": 1e20})
    (verdict,) = advice_sentences(load_advice(next(tmp_path.glob("advice/*"))))
    assert verdict.startswith("The search is unfinished")


def test_it_gives_up_a_trial_that_would_overrun_its_minutes(advise, monkeypatch):
    """On a clock by which every look at it takes a second."""
    looks = iter(range(10**6))
    monkeypatch.setattr(clock.Clock, "elapsed", property(lambda _: next(looks)))
    monkeypatch.setattr(clock.Clock, "keep_back", lambda self, _: setattr(self, "reserve", 5))
    advice = advise(100, minutes=0.4)
    assert advice.recommended and len(advice.trials) < 4
    assert 24 - 5 - 2 <= advice.seconds <= 24


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"budget": "3"}, "such as 3%"),
        ({"minutes": 0}, "how long to search"),
        ({"settings": {"budget.rise": 0.1}}, "follows from --budget"),
        ({"settings": {"eval_split": "test"}}, "cannot be set"),
        ({"settings": {"train_size": "lots"}}, "Bad setting train_size"),
        ({"settings": {"lora.rank": 0}}, "Bad setting lora.rank"),
        ({"settings": {"replay.share": 0.5}, "no_old_data": True}, "no strategy that is searched"),
        ({"out": __file__}, "Choose another --out"),
    ],
)
def test_bad_input_is_refused_before_any_weights_load(advise, monkeypatch, arguments, cause):
    monkeypatch.delattr(Pretrained, "load")
    with pytest.raises(UserError, match=cause):
        advise(1, **arguments)


def test_classification_has_no_budget(labelled):
    with pytest.raises(UserError, match="is a classification stream"):
        clbench.advise(labelled, budget=0.03)


def test_running_out_of_memory_costs_one_trial(advise, monkeypatch):
    def too_large(*_):
        raise MemoryError

    monkeypatch.setattr("clbench.strategies.anchor.Anchor.begin_task", too_large)
    advice = advise(2)
    assert [(t.strategy, t.state) for t in advice.trials[:2]] == [
        ("anchor", "out of memory"),
        ("cpt", "finished"),
    ]
    assert advice.recommended.strategy == "cpt+budget"


def test_a_quantised_model_is_searched_with_adapters(advise):
    advice = advise(1, {"quantize": "4bit"})
    assert all("lora" in name for name in advice.strategies)
    assert "quantize=4bit" in advice.recommended.command
