import json
import math
import os
import random

import pytest

from clbench import UserError, load_result
from clbench.config.views import TASK_AGNOSTIC, TASK_AWARE
from clbench.reporting import captions
from clbench.reporting.board import boards_of
from clbench.reporting.entry import read_entries, read_entry
from clbench.reporting.tables import head_to_head, standings
from clbench.results.store import results_in
from made_up import classified, modelled


def right(count):
    return {"a": "1" * count + "0" * (100 - count), "b": "1" * 50}


def boards(folder):
    entries, problems = read_entries(results_in(folder))
    assert problems == []
    return boards_of(entries)


def places(board, view=TASK_AGNOSTIC):
    return [place for place in board.standings(view) if place.row.name != "commonest class"]


def ranks(board, view=TASK_AGNOSTIC):
    return [(place.rank and place.rank.place, place.row.name) for place in places(board, view)]


def test_a_row_is_the_mean_over_seeds_with_its_interval_and_costs(tmp_path):
    for seed, count in enumerate((60, 64, 68)):
        cost = {"tokens_processed": 1500, "train_seconds": 10 * seed, "stored_bytes": 250_000}
        classified(tmp_path, "mine", right(count), seed, {"mine.k": 2}, traits={"grows": True}, cost=cost)
    (board,) = boards(tmp_path)
    table = standings("", places(board), TASK_AGNOSTIC)
    assert dict(zip(table.header, *table.rows, strict=True)) == {
        "Rank": "1",
        "Strategy": "mine k=2",
        "FA": "82.0 ± 5.0",
        "Runs": "3",
        "FM": "36.0 ± 9.9",
        "AvgAcc": "91.0 ± 2.5",
        "Marks": "grows",
        "Tokens (k)": "1.5",
        "Time (s)": "10",
        "Stored (MB)": "0.25",
    }
    assert board.rows[0].estimate(TASK_AGNOSTIC.learning, TASK_AGNOSTIC).mean == pytest.approx(100)
    assert board.rows[0].marks(TASK_AWARE) == ["task identity", "grows"]


def test_ranks_and_their_ranges_are_the_same_in_whatever_order_the_runs_come(tmp_path):
    for name, count in {"best": 90, "close": 89, "poor": 50, "twin": 50, "worst": 10}.items():
        classified(tmp_path, name, right(count))
    entries, _ = read_entries(results_in(tmp_path))
    for seed in range(3):
        random.Random(seed).shuffle(entries)
        assert standings("", places(*boards_of(entries)), TASK_AGNOSTIC).rows[0][:2] == ["1 (1–2)", "best"]
        assert [(place.row.name, *place.rank) for place in places(*boards_of(entries))] == [
            ("best", 1, 1, 2),
            ("close", 2, 1, 2),
            ("poor", 3, 3, 4),
            ("twin", 3, 3, 4),
            ("worst", 5, 5, 5),
        ]


def test_the_commonest_class_is_one_for_all_tasks_unless_the_task_is_told(tmp_path):
    result = load_result(classified(tmp_path, "one", {"a": "1" * 10, "b": "1" * 4}))
    result.truth["a"].rows[:], result.truth["b"].rows[:] = [0] * 6 + [1] * 4, [1, 1, 1, 0]

    def scores():
        return {view: outcome.figures["fa"] for view, outcome in result.guessing_outcomes().items()}

    # Tasks count equally, so b's three rows of four beat a's six of ten.
    assert scores() == {"task-agnostic": 75 / 2, "task-aware": (60 + 75) / 2}
    result.truth["a"].labels["a no"].append(3)  # The two tasks now share a label.
    assert scores()["task-agnostic"] == (40 + 75) / 2
    last = boards(tmp_path)[0].standings(TASK_AGNOSTIC)[-1]
    assert (last.row.name, last.rank, last.row.score_text(TASK_AGNOSTIC)) == ("commonest class", None, "50.0")


def test_one_lucky_seed_is_not_clearly_better_than_a_row_that_varies_as_much(tmp_path):
    classified(tmp_path, "lucky", right(90))
    classified(tmp_path, "varied", right(70))
    assert [place.rank for place in places(*boards(tmp_path))] == [(1, 1, 1), (2, 2, 2)]
    assert (
        "2 rows have one seed, so differences allow only"
        in captions.cautions(*boards(tmp_path), TASK_AGNOSTIC)[0]
    )
    classified(tmp_path, "varied", right(50), seed=2)
    classified(tmp_path, "varied", right(90), seed=3)
    assert [place.rank for place in places(*boards(tmp_path))] == [(1, 1, 2), (2, 1, 2)]
    (board,) = boards(tmp_path)
    assert "1 row has one seed, taken to vary" in captions.cautions(board, TASK_AGNOSTIC)[0]
    assert captions.cautions(board, TASK_AGNOSTIC, [board.row("varied")]) == []


def test_one_seed_borrows_from_its_own_strategy_first_and_a_shipped_one_never_from_a_users(tmp_path):
    def borrowed(name):
        return board.borrowed_variance(board.row(name), TASK_AGNOSTIC, board.shares(TASK_AGNOSTIC))

    rows = {"steady": (60, 62, 64), "wild": (20, 60, 100), "lone": (50,)}  # FA varies by 1 and by 400.
    runs = [classified(tmp_path, name, right(n), n) for name, counts in rows.items() for n in counts]
    runs.append(classified(tmp_path, "steady", right(50), settings={"lr": 0.5}))
    (board,) = boards(tmp_path)
    assert (borrowed("steady lr=0.5").value, borrowed("lone").value, borrowed("wild")) == (1, 200.5, None)
    (board,) = boards_of(read_entry(run, shipped="wild" not in run.read_text()) for run in runs)
    assert borrowed("lone").value == 1


def test_a_missing_score_and_a_reference_are_unranked_and_last(tmp_path):
    classified(tmp_path, "all-data", right(100), traits={"rereads_tasks": True})
    classified(tmp_path, "told", right(90), traits={"task_id": "required"})
    classified(tmp_path, "plain", right(20), aware=right(60))
    (board,) = boards(tmp_path)
    assert ranks(board) == [(1, "plain"), (None, "told"), (None, "all-data")]
    assert ranks(board, TASK_AWARE) == [(1, "told"), (2, "plain"), (None, "all-data")]
    with pytest.raises(UserError, match="'told' has no task-agnostic scores"):
        head_to_head("", board, board.row("plain"), board.row("told"), TASK_AGNOSTIC)


def test_language_ranks_the_lowest_first_and_shows_the_base_model(tmp_path):
    modelled(tmp_path, "forgets", {"a": [1.0] * 4, "b": [3.0] * 4, "general": [8.0] * 4})
    modelled(tmp_path, "keeps", {"a": [3.0] * 4, "b": [3.0] * 4, "general": [5.0] * 4})
    (board,) = boards(tmp_path)
    (view,) = board.views
    assert ranks(board, view) == [(1, "keeps"), (2, "forgets"), (None, "base model")]
    scores = [place.row.estimate(view.score, view).mean for place in board.standings(view)]
    assert scores == pytest.approx([nats / math.log(2) / 2 for nats in (4, 5, 5)])
    table = head_to_head("", board, board.row("keeps"), board.row("forgets"), view)
    assert [row[-1] for row in table.rows] == ["forgets", "cannot tell", "keeps", "keeps"]


@pytest.mark.parametrize(
    ("change", "told_by"),
    [
        ({"origin": "hub"}, "local sample"),
        ({"data_fingerprint": "f" * 64}, "data ffffff"),
        ({"settings": {"epochs": 7}}, "epochs 7"),
        ({"settings": {"max_length": 99}}, "max_length 99"),
        ({"settings": {"eval_split": "validation"}}, "validation"),
    ],
)
def test_another_protocol_is_another_board_and_its_title_says_why(tmp_path, change, told_by):
    classified(tmp_path, "one", right(50), origin="data-dir")
    classified(tmp_path, "one", right(50), **{"origin": "data-dir"} | change)
    assert sorted(told_by in title for title in captions.titles(boards(tmp_path)).values()) == [False, True]


def test_a_local_sample_says_so_and_validation_runs_are_not_ranked(tmp_path):
    classified(tmp_path, "one", right(50), settings={"eval_split": "validation"}, origin="data-dir")
    (board,) = boards(tmp_path)
    assert ranks(board) == [(None, "one")]
    assert "50 to 100 validation examples. Measured on local samples" in captions.description(board)


def test_a_seed_counts_once_and_own_runs_stay_apart_from_shipped_ones(tmp_path):
    shipped = read_entry(classified(tmp_path, "one", right(50)), shipped=True)
    late = read_entry(classified(tmp_path, "one", right(80), finished_at="2030-01-02T00:00:00+00:00"))
    early = read_entry(classified(tmp_path, "one", right(20), finished_at="2030-01-01T00:00:00+00:00"))
    (board,) = boards_of([shipped, late, early], mark_yours=True)
    assert [(row.name, row.entries) for row in board.rows[:-1]] == [
        ("one", [shipped]),
        ("one (yours)", [late]),
    ]
    assert captions.cautions(board, TASK_AGNOSTIC)[-1].endswith("same order, settings and seed: 1.")


def test_runs_whose_presets_gave_other_settings_are_other_rows(tmp_path):
    classified(tmp_path, "one", right(50), settings={"lr": 0.1}, overrides={})
    classified(tmp_path, "one", right(50), 2, settings={"lr": 0.1, "probe_size": 5}, overrides={})
    classified(tmp_path, "one", right(50), settings={"lr": 0.2}, overrides={})
    (board,) = boards(tmp_path)
    assert [(row.name, len(row.entries)) for row in board.rows[:-1]] == [("one lr=0.1", 2), ("one lr=0.2", 1)]


def _edited(change):
    def edit(file):
        content = json.loads(file.read_text())
        change(content)
        file.write_text(json.dumps(content))

    return edit


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-40]), "not whole, valid JSON"),
        (lambda file: file.write_text("[" * 100_000), "not whole, valid JSON"),
        (lambda file: os.truncate(file, 101 * 10**6), "over the limit of 100 MB"),
        (lambda file: (file.unlink(), os.mkfifo(file)), "not a file"),
        (_edited(lambda content: content.update(schema=99)), "Upgrade it"),
        (_edited(lambda content: content["metrics"].update(fa=99.0)), "FA does not follow from its scores"),
        (_edited(lambda content: content["metrics"].update(fm=float("nan"))), "finite number"),
        (_edited(lambda content: content["scores"][-1]["a"]["task_aware"].pop()), "do not cover"),
        (_edited(lambda content: content["scores"].pop(0)), "do not cover its tasks"),
        (_edited(lambda content: content["metrics"].update(fa=None, task_aware={})), "do not cover"),
        (_edited(lambda content: content["truth"].pop("a")), "do not cover its tasks"),
    ],
)
def test_a_broken_file_is_named_and_the_rest_is_read(tmp_path, damage, cause):
    good, bad = (classified(tmp_path, name, right(50)) for name in ("good", "bad"))
    damage(bad)
    entries, (problem,) = read_entries(results_in(tmp_path))
    assert [entry.path for entry in entries] == [good] and str(bad) in problem and cause in problem


@pytest.mark.parametrize("key", ["domain_ppl", "general_ppl"])
def test_a_perplexity_that_the_losses_do_not_give_is_refused(tmp_path, key):
    file = modelled(tmp_path, "one", {"a": [1.0, 2.0], "b": [3.0, 4.0], "general": [5.0, 7.0]})
    _edited(lambda content: content["metrics"].update({key: 2.0}))(file)
    with pytest.raises(UserError, match="PPL does not follow"):
        read_entry(file)


def test_a_file_that_an_editor_saved_again_reads_the_same(tmp_path):
    file = classified(tmp_path, "één", right(50))
    file.write_bytes(json.dumps(json.loads(file.read_text()), ensure_ascii=False).encode("utf-16"))
    entry = read_entry(file)
    assert (entry.run.strategy, entry.outcomes["task-agnostic"].figures["fa"]) == ("één", 75)
