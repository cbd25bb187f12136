import math
from dataclasses import replace

from clbench import load_result
from clbench.config.request import Request
from clbench.config.views import LANGUAGE, TASK_AWARE
from clbench.runs.sweep.planning import Job
from clbench.runs.sweep.report import figures, summary
from made_up import classified, modelled


def job(lr, seed):
    run = Request(["cpt"], "s", seed=seed, settings={"epochs": "2", "lr": lr})
    return Job(run, f"{lr}-{seed}", None, "cpt", lr, "m", ["a"], 0, 0)


def reported(column, scores):
    """`scores` has, for each learning rate, each seed's score, or None for a run that failed."""
    jobs, finished = [], {}
    for lr, by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            jobs.append(job(lr, seed))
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


def test_several_orders_give_their_spread():
    jobs = [replace(job("1", n), tasks=list(order)) for n, order in enumerate(["ab", "ab", "ba"])]
    finished = {each.name: {TASK_AWARE.score: fa} for each, fa in zip(jobs, (50, 70, 80), strict=True)}
    (table,), (legend,) = summary(jobs, finished, tune=False)
    assert (table.header[4], table.rows[0][4]) == ("Order SD", "14.1") and "Order SD" in legend


def test_the_highest_accuracy_wins():
    scores = {"1": [90, 10], "2": [60, 50]}
    assert reported(TASK_AWARE.score, scores)[1].endswith("lr=2 (FA 55.0).")


def test_no_setting_is_named_if_none_is_complete():
    assert ": none" in reported(LANGUAGE.score, {"1": [1, None], "2": [None, 1]})[1]


def test_tuning_goes_by_the_views_that_every_setting_has(tmp_path):
    def verdict(*files):
        jobs = [job(str(lr), 0) for lr in range(len(files))]
        finished = {each.name: figures(load_result(file)) for each, file in zip(jobs, files, strict=True)}
        return summary(jobs, finished, tune=True)[1][1]

    low, high = (classified(tmp_path, "a", {"t": hits}, aware={"t": "1111"}) for hits in ("0000", "1000"))
    needs_task = classified(tmp_path, "a", {"t": "1110"}, traits={"task_id": "required"})
    assert verdict(low, high).endswith("lr=1 (mean of both FA 62.5).")
    assert verdict(needs_task, low).endswith("lr=1 (task-aware FA 100.0).")
    runs = [modelled(tmp_path, "a", {"t": [loss], "general": [4.0]}) for loss in (2.0, 3.0)]
    assert verdict(*runs).endswith(f"lr=0 (Bits/byte {1.5 / math.log(2):.3f}).")
