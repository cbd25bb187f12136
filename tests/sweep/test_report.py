import math

import pytest

from clbench import load_result
from clbench.protocol.views import LANGUAGE, TASK_AWARE
from clbench.workflows.sweep.grid import Run
from clbench.workflows.sweep.planning import Job
from clbench.workflows.sweep.report import figures, summary
from made_up import classified, modelled


def reported(column, scores):
    """`scores` has, for each learning rate, each seed's score, or None for a run that failed."""
    jobs, finished = [], {}
    for lr, by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            run = Run(["cpt"], "s", seed=seed, settings={"epochs": "2", "lr": lr})
            jobs.append(Job(run, f"{lr}-{seed}", None, "cpt", lr, "m", ["a"], 0, 0))
            if score is not None:
                finished[jobs[-1].name] = {column: score}
    (table,), (_, verdict) = summary(jobs, finished, tune=True)
    return table, verdict


def test_the_lowest_mean_wins_among_settings_with_every_seed():
    table, verdict = reported(LANGUAGE.score, {"1": [1, 5], "2": [2, 3], "3": [0.5, None]})
    assert table.title == "s, m, preset quick, epochs=2"
    assert table.rows == [
        ["cpt", "lr=1", "2/2", "3.000 ± 25.412"],  # Student's t for one degree of freedom is 12.706.
        ["cpt", "lr=2", "2/2", "2.500 ± 6.353"],
        ["cpt", "lr=3", "1/2", "0.500"],
    ]
    assert {row for row, _ in table.highlighted} == {1}
    assert verdict.startswith("Best for cpt on s: --set lr=2 (Bits/byte 2.500). Left out")


def test_the_highest_accuracy_wins():
    scores = {"1": [90, 10], "2": [60, 50]}
    assert reported(TASK_AWARE.score, scores)[1].endswith("lr=2 (FA 55.0).")


def test_no_setting_is_named_if_none_is_complete():
    assert ": none" in reported(LANGUAGE.score, {"1": [1, None], "2": [None, 1]})[1]


def test_tuning_goes_by_the_mean_of_the_views_that_a_run_has(tmp_path):
    def criterion(file):
        return next(iter(figures(load_result(file)).values()))

    assert criterion(classified(tmp_path, "a", {"t": "1000"}, aware={"t": "1110"})) == 50
    assert criterion(classified(tmp_path, "a", {"t": "1110"}, traits={"task_id": "required"})) == 75
    bits = criterion(modelled(tmp_path, "a", {"t": [2.0], "general": [4.0]}))
    assert bits == pytest.approx(1.5 / math.log(2))
