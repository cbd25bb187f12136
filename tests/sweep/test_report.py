from pathlib import Path

import pytest

from clbench import load_result
from clbench.sweep.grid import Run
from clbench.sweep.job import Job
from clbench.sweep.report import figures, summary
from helpers import ROOT


def reported(column, scores, **other_columns):
    """`scores` has, for each learning rate, each seed's score, or None for a run that failed."""
    jobs, finished = [], {}
    for lr, by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            run = Run("cpt", "s", seed, [], {"epochs": "2", "lr": lr}, None, "quick", [], [])
            jobs.append(Job(run, Path(), f"{lr}-{seed}", [], "cpt", lr, "m", ["a"], 0, 0))
            if score is not None:
                finished[jobs[-1].name] = {column: score, **other_columns}
    (table,), (verdict,) = summary(jobs, finished, tune=True)
    return table, verdict


def test_the_lowest_mean_wins_among_settings_with_every_seed():
    table, verdict = reported("rank bits/byte", {"1": [1, 5], "2": [2, 3], "3": [0.5, None]})
    assert table.title == "s, m, preset quick, epochs=2"
    assert table.rows == [
        ["cpt", "lr=1", "2/2", "3.000 ± 2.828"],
        ["cpt", "lr=2", "2/2", "2.500 ± 0.707"],
        ["cpt", "lr=3", "1/2", "0.500"],
    ]
    assert {row for row, _ in table.highlighted} == {1}
    assert verdict.startswith("Best for cpt on s: --set lr=2 (rank bits/byte 2.500). Left out")


def test_the_highest_accuracy_wins():
    scores = {"1": [90, 10], "2": [60, 50]}
    assert reported("mean of both FA", scores)[1].endswith("lr=2 (mean of both FA 55.0).")
    aware_only = reported("task-aware FA", scores, **{"mean of both FA": None})
    assert aware_only[1].endswith("lr=2 (task-aware FA 55.0).")


def test_no_setting_is_named_if_none_is_complete():
    assert ": none" in reported("rank bits/byte", {"1": [1, None], "2": [None, 1]})[1]


def test_the_criteria_come_from_the_result():
    language = load_result(ROOT / "tests/results/schema1/language.json")
    language.metrics.rank_bpb = 1.25
    assert figures(language)["rank bits/byte"] == 1.25
    labelled = load_result(ROOT / "tests/results/schema1/classification.json")
    labelled.metrics.fa, labelled.metrics.task_aware.fa = 40, 90
    assert figures(labelled)["mean of both FA"] == pytest.approx(65)
