"""The choice of trials, on made-up outcomes."""

import json
import math
from collections import Counter
from dataclasses import replace

from clbench.config.request import make_request
from clbench.results.advice import Point, Trial
from clbench.tuning.advise.proposals import next_trial
from clbench.tuning.advise.space import Space

RANGES = {name: {"lr": (1e-6, 1e-2)} for name in ("anchor", "cpt", "replay")}


def searched(count, perplexity, earlier=()):
    trials = list(earlier)
    for _ in range(count):
        name, settings = next_trial(trials, RANGES)
        points = [Point(scale=1, domain_ppl=perplexity(name, settings["lr"]), general_rise=0.02)]
        trials.append(
            Trial(strategy=name, settings=settings, state="finished", seconds=1, points=points, scale=1)
        )
    return trials


def test_the_search_gathers_at_the_best_strategy_and_rate():
    trials = searched(24, lambda name, rate: (40 if name == "replay" else 60) + abs(math.log(rate / 7e-4)))
    assert [trial.strategy for trial in trials[:2]] == ["anchor", "cpt"]
    assert len({trial.label for trial in trials}) == 24
    assert Counter(trial.strategy for trial in trials).most_common(1)[0][0] == "replay"
    assert 5e-4 < min(trials, key=lambda trial: trial.held.domain_ppl).settings["lr"] < 1e-3


def test_a_search_goes_on_from_stored_trials_that_it_would_not_have_chosen():
    stored = [("cpt", 3e-5), ("replay", 7e-5), ("replay", 9e-4)]
    earlier = [Trial(strategy=name, settings={"lr": lr}, state="diverged", seconds=1) for name, lr in stored]
    assert len({trial.label for trial in searched(20, lambda _, rate: -math.log(rate), earlier)}) == 23


def test_only_a_source_that_judges_nothing_is_replayed(corpora, tiny, tmp_path):
    def strategies(**more):
        tasks = [{"name": name, "train": str(corpora / f"{name}.jsonl")} for name in ("farm", "general")]
        tasks += [{"name": "old", "train": str(corpora / "sea.jsonl"), **more}] if more else []
        (file := tmp_path / "stream.yaml").write_text(json.dumps({"tasks": tasks, "embedded_general": False}))
        request = replace(make_request((), file, tiny("gpt2"), settings={"max_length": 16}), budget=0.03)
        return Space(request, size=4, no_old_data=False, adapters_only=False).strategies

    assert strategies() == ["anchor", "cpt", "anchor+lora", "lora"]
    assert "replay" in strategies(role="replay")
