"""The choice of trials, on made-up outcomes."""

import json
import math
from collections import Counter
from types import SimpleNamespace

import pytest

from clbench.config.request import make_request
from clbench.results.advice import Advice, Point, Trial
from clbench.tuning.advise.proposals import next_trial
from clbench.tuning.advise.space import Space

BUDGET = 0.03
RANGES = {name: {} for name in ("anchor", "replay", "mofo", "cpt")}
SPACE = SimpleNamespace(plain="cpt", ranges=RANGES, default_rate=2e-4, adds_adapter=lambda _: False)


def searched(count, rise, perplexity, space=SPACE, earlier=()):
    advice = Advice.model_construct(budget=BUDGET, base_domain_ppl=100, trials=list(earlier))
    for _ in range(count):
        name, settings = next_trial(advice, space)
        point = Point(scale=1, domain_ppl=perplexity(settings["lr"]), general_rise=rise(name, settings["lr"]))
        outcome = {"points": [point], "limit": BUDGET, "scale": int(point.general_rise <= BUDGET)}
        advice.trials.append(Trial(strategy=name, settings=settings, state="finished", seconds=1, **outcome))
    return advice.trials


@pytest.mark.parametrize(("bearable", "power"), [(3e-7, 1), (1e-5, 2), (6e-4, 1.3)])
def test_plain_training_gets_a_rate_near_the_highest_that_fits(bearable, power):
    trials = searched(9, lambda _, rate: BUDGET * (rate / bearable) ** power, lambda _: 50)
    assert 0.7 < max(t.settings["lr"] for t in trials if t.strategy == "cpt" and t.scale) / bearable <= 1


def test_a_budget_with_room_to_spare_does_not_lead_to_rates_that_learn_less():
    first, second = searched(2, lambda *_: 0.0001, lambda _: 50)
    assert second.strategy == "anchor" and second.settings["lr"] == 4 * first.settings["lr"]


def test_the_search_gathers_where_the_budget_holds_though_beyond_it_more_is_learned():
    bearable = {"cpt": 5e-6, "anchor": 5e-6, "mofo": 5e-6, "replay": 1e-4}
    trials = searched(30, lambda name, rate: BUDGET * rate / bearable[name], lambda rate: -math.log(rate))
    assert len({trial.label for trial in trials}) == 30
    assert Counter(trial.strategy for trial in trials[:15]).most_common(1)[0][0] == "replay"
    assert max(trial.settings["lr"] for trial in trials if trial.scale) > 6e-5


def test_a_search_goes_on_from_stored_trials_that_it_would_not_have_chosen():
    stored = [("cpt", 3e-5), ("replay", 7e-5), ("replay", 9e-4)]
    earlier = [Trial(strategy=name, settings={"lr": lr}, state="diverged", seconds=1) for name, lr in stored]
    trials = searched(20, lambda _, rate: BUDGET * rate / 2e-5, lambda rate: -math.log(rate), earlier=earlier)
    assert len({trial.label for trial in trials}) == 23
    assert 1.4e-5 < max(trial.settings["lr"] for trial in trials if trial.scale) <= 2e-5


def test_the_embedded_general_text_is_never_replayed(corpora, tiny):
    request = make_request((), corpora / "farm.jsonl", tiny("gpt2"), settings={"max_length": 16})
    space = Space(request, size=4, no_old_data=False, adapters_only=True)
    assert space.strategies == ["anchor+lora", "lora"]


def test_rates_suit_the_model_and_not_the_streams_own(corpora, tiny, tmp_path):
    def openings(streams_model):
        tasks = [{"name": name, "train": str(corpora / f"{name}.jsonl")} for name in ("farm", "general")]
        preset = {"model": str(streams_model), "lr": 4e-6, "max_length": 16}
        (file := tmp_path / "stream.yaml").write_text(
            json.dumps({"name": "own", "tasks": tasks, "presets": {"quick": preset}})
        )
        space = Space(make_request((), file, tiny("gpt2")), size=4, no_old_data=True, adapters_only=False)
        trials = searched(4, lambda *_: 0.9 * BUDGET, lambda _: 50, space)
        return {trial.strategy: trial.settings["lr"] for trial in reversed(trials)}

    assert openings(tiny("gpt2")).items() >= {"cpt": 1e-6, "anchor": 4e-6, "anchor+lora": 6e-5}.items()
    assert openings("lab/another").items() >= {"cpt": 5e-5, "anchor": 2e-4, "anchor+lora": 3e-3}.items()
