"""What a run does by default on the user's own files."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clbench
from clbench import Strategy, UserError
from clbench.config.request import Request
from clbench.reporting.run_notes import share_text
from clbench.results.schema import RateTrial
from clbench.results.verify import contradictions
from clbench.runs.plan.planner import make_plan
from clbench.runs.run import rate
from clbench.runs.run.rate import next_rate
from helpers import SMALL, call, sentences, set_flags, write_jsonl

UNTUNED = {key: value for key, value in SMALL.items() if key != "lr"} | {"train_size": 8}


class Reckless(Strategy):
    def defaults(self, kind, preset):
        return {"lr": 0.3}


def plan(strategy, stream, model, preset="quick", **settings):
    return make_plan(Request(strategy.split("+"), str(stream), str(model), preset, settings=settings))


def folder_of(place, **topics):
    for name, topic in topics.items():
        write_jsonl(place / f"{name}.jsonl", [{"text": text} for text in sentences(topic, 40)])
    return place


@given(st.floats(1e-6, 2e-4))
def test_the_search_ends_near_the_best_rate(best):
    trials = []
    while lr := next_rate(2e-4, trials):
        trials.append(RateTrial(lr=lr, domains=(lr / best - 1) ** 2 - 1, general=0))
    assert best / 2.3 < min(trials, key=lambda trial: trial.domains).lr < best * 1.6


def test_the_search_goes_past_rates_that_all_do_harm():
    harmful = [RateTrial(lr=2e-4, domains=1, general=1), RateTrial(lr=7e-5, domains=None, general=None)]
    assert next_rate(2e-4, harmful) == 2e-5


def test_a_rate_that_would_ruin_the_model_is_lowered_once_and_for_all(corpora, tiny, tmp_path, monkeypatch):
    tried, stops, run_trial = [], [1], rate._Rehearsal.run

    def watched(self, lr):
        if len(tried) in stops:
            raise KeyboardInterrupt(stops.pop())
        tried.append(lr)
        return run_trial(self, lr)

    def run(strategy=Reckless, settings=UNTUNED, out=tmp_path, **more):
        more = {"tasks": "farm,sea", "quiet": True, "keep_checkpoint": False} | more
        return clbench.run(strategy, corpora, model=tiny("gpt2"), settings=settings, out=out, **more)

    monkeypatch.setattr(rate._Rehearsal, "run", watched)
    with pytest.raises(KeyboardInterrupt):
        run()
    fitted = run()
    assert fitted.metrics.domain_ppl < fitted.metrics.base_domain_ppl and contradictions(fitted) == []
    assert f"lr={fitted.settings['lr']}" in shlex.split(fitted.command)
    # Another seed, order or protection needs no new trial, and neither did the interrupted run.
    other = run([Reckless, "wise_ft"], seed=1, tasks="sea,farm")
    assert other.settings["lr"] == fitted.settings["lr"] < 0.3
    assert tried == [trial.lr for trial in fitted.rate_trials] and run().path == fitted.path
    repeated = run(settings=fitted.overrides, out=tmp_path / "again")
    assert (repeated.scores, repeated.rate_trials) == (fitted.scores, [])

    ruined = run(settings=UNTUNED | {"lr": 0.5})
    assert "got worse while it was trained. Perplexity rose on 'farm'" in ruined.notes[-1]
    assert not any("got worse" in note for note in fitted.notes)


def test_only_an_open_rate_for_ones_own_texts_is_tried(corpora, chats, tiny):
    model, short = tiny("gpt2"), {"max_length": 24}
    assert plan("anchor", corpora, model, **short).fits_rate
    fixed = plan("cpt", corpora, model, **short, lr=2e-4)
    assert not fixed.fits_rate and fixed.overrides["lr"] == 2e-4
    assert not plan("anchor", corpora, model, **short, **{"anchor.budget": 0.03}).fits_rate
    assert not plan("cpt", corpora, model, "paper", **short).fits_rate
    assert not plan("finetune", chats, tiny("llama"), **short, max_new_tokens=4).fits_rate


def test_ewc_is_limited_unless_the_run_that_is_continued_was_not(run_language):
    earlier = run_language("ewc", {"ewc.limit": 0, "train_size": 4}, tasks="farm", keep_checkpoint=True)
    later = clbench.run(tasks="sea", continue_from=earlier.path, out=earlier.path.parents[1], quiet=True)
    assert (later.tasks, later.overrides["ewc.limit"]) == (["farm", "sea"], 0)


def test_the_share_of_the_data(tiny, tmp_path):
    folder_of(tmp_path, general="general")
    # 100 documents of one window and 21 bytes each, of which 10 and then 9 are withheld.
    write_jsonl(tmp_path / "farm.jsonl", [{"text": f"cow barn wheat hay {n:02}"} for n in range(100)])

    def size(**settings):
        return plan("cpt", tmp_path, tiny("gpt2"), max_length=24, **settings).data.sizes["farm"]

    assert size(train_size=27).train_share == pytest.approx(1 / 3, abs=1e-4)
    assert (size(train_size=500).train_share, size(train_size="all").train_examples) == (1, 81)
    assert size(train_size="all", withhold=False).train_examples == 100
    with pytest.raises(UserError, match="needs train_size=all"):
        size(withhold=False)
    assert list(map(share_text, [0.00004, 0.007, 0.9999, 1])) == ["<0.1%", "0.7%", "99.9%", "100%"]


def test_a_test_file_and_general_text_are_never_trained(tiny, tmp_path):
    farm, general = sentences("farm", 30), sentences("general", 10)
    files = {"farm/train": farm + general, "farm/test": farm[:5], "general/test": general}
    for name, texts in (files | {"general/train": sentences("town", 20)}).items():
        write_jsonl(tmp_path / f"{name}.jsonl", [{"text": text} for text in texts])
    found = plan("cpt", tmp_path, tiny("gpt2"), max_length=24, train_size="all", withhold=False)
    assert {row.text for row in found.data.tasks[0].train} == set(farm[5:])


def test_each_month_is_added_by_naming_its_folder(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder_of(tmp_path / "jan", pages="farm", general="general")
    folder_of(tmp_path / "feb", pages="sea", general="town")
    folder_of(tmp_path / "mar", notes="sky")
    settings = SMALL | {"train_size": 4, "replay.capacity": 4}
    flags = ["--strategy", "replay", "--model", tiny("gpt2"), "--seed", 3, *set_flags(settings)]
    status, out, err = call(capsys, "run", *flags, "--stream", "jan")
    assert status == 0 and "--set train_size=all" in out and "share of the data" in err
    assert "train_size 4 (`all`" in err and (out + err).count("Data:") == 1
    (line,) = (line for line in out.splitlines() if line.startswith("To add data: clbench "))
    status, out, err = call(capsys, *shlex.split(line.replace("NEW-FOLDER", "feb"))[4:])
    assert status == 0, err

    (february,) = tmp_path.glob("runs/feb-*")
    march = clbench.run(stream="mar", continue_from=february, quiet=True)
    assert (march.tasks, march.resumed_from_task) == (["pages", "feb-pages", "notes"], 2)
    streams = ["--stream", "jan", "--stream", "feb", "--stream", "mar"]
    unbroken = json.loads(
        call(capsys, "run", *flags, *streams, "--out", "other", "--no-keep-checkpoint", "--json")[1]
    )
    assert march.training_loss == unbroken["training_loss"] and not list(tmp_path.glob("other/*/checkpoint"))
    assert contradictions(march) == [] and clbench.reproduce(march.path, quiet=True).agrees

    with pytest.raises(UserError, match="give new tasks"):
        clbench.run(stream="feb", continue_from=february)
    folder_of(tmp_path / "apr", pages="sky", notes="forest", general="general")
    with pytest.raises(UserError, match=r"differs in data\. If new data has the names"):
        clbench.run(stream="apr", continue_from=next(tmp_path.glob("runs/jan-*")))
    (tmp_path / "jan").rename("moved")
    with pytest.raises(UserError, match="--stream OLD-FOLDER --stream NEW-FOLDER"):
        clbench.run(stream="mar", continue_from=february)


def test_a_finished_run_is_not_trained_again_for_weights_that_nobody_asked_for(run_language):
    first = run_language("cpt", tasks="farm", keep_checkpoint=False)
    run_language("cpt", tasks="farm", keep_checkpoint=None)
    assert not (first.path.parent / "checkpoint").exists()
