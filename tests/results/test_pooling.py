"""Orders on one board, ranked boards, and who gets no rank."""

import csv
import io
import json
import math

import pytest

from clbench import UserError, load_result
from clbench.reporting import captions
from clbench.reporting.board import boards_of
from clbench.reporting.entry import read_entry
from clbench.reporting.ranked import find_board
from clbench.reporting.tables import standings
from clbench.results.verify import contradictions
from helpers import call
from made_up import classified, modelled, submitted


def hits(order, right=50):
    return dict.fromkeys(order, "1" * right + "0" * (100 - right))


def boards(own, shipped=()):
    return boards_of([*map(read_entry, own), *(read_entry(file, shipped=True) for file in shipped)])


def places(board):
    """Each trained row's best rank, or why it has none."""
    return [(p.row.name, p.rank.best if p.rank else p.excluded) for p in board.scored(board.views[0])]


def test_real_runs_in_two_orders_are_one_row_and_record_their_documents(run_language):
    runs = [run_language("cpt", {"eval_size": "all"}, tasks=order) for order in ("sea,farm", "farm,sea")]
    (board,) = boards(run.path for run in runs)
    assert [pair.order for pair in board.rows[0].pairs] == [("farm", "sea"), ("sea", "farm")]
    documents = runs[0].scores[-1]["sea"].documents
    assert documents == sorted(documents) and 1 < len(set(documents)) < len(documents)


def test_every_format_has_one_table_with_the_spread_over_orders(tmp_path, capsys):
    for order, seed, right in (("ab", 1, 50), ("ab", 2, 70), ("ba", 1, 80), ("ba", 2, 80)):
        classified(tmp_path, "one", hits(order, right), seed, rows="same")
    row, _ = csv.DictReader(io.StringIO(call(capsys, "compare", tmp_path, "--format", "csv")[1]))
    assert (row["FA"], row["Runs"], row["Orders"], row["Order SD"]) == ("70.0", "4", "2", "14.142136")
    # The orders' means are 60 and 80, and the variance within them is 100 on two degrees of freedom.
    assert (row["Worst order"], row["FA ±95%"]) == ("60.0", "21.513264")
    for form in ("terminal", "markdown", "latex"):
        out = call(capsys, "compare", tmp_path, "--format", form)[1]
        assert out.count("14.1") == out.count("is half the 95") == out.count("in 2 orders") == 1


def test_the_worst_order_of_a_loss_is_the_highest(tmp_path):
    for order, loss in (("ab", 1.0), ("ba", 3.0)):
        modelled(tmp_path, "one", {name: [loss] * 2 for name in (*order, "general")}, rows="same")
    (board,) = boards(tmp_path.glob("*/result.json"))
    assert board.row("one").worst_order(board.views[0]).mean == pytest.approx(3 / math.log(2) / 2)


def test_own_runs_move_no_shipped_row_past_another_and_change_no_verdict_between_two(tmp_path):
    def enter(name, *rights):
        return submitted(tmp_path, name, [(seed, hits("ab", right)) for seed, right in enumerate(rights)])

    shipped = enter("good", 90, 91) + enter("close", 91, 88) + enter("poor", 40, 41)
    (before,), (after,) = (
        boards([], shipped),
        boards(enter("wild", 100, 10) + enter("top", 100, 100), shipped),
    )
    found = [{p.row.name: p.rank for p in board.ranked(board.views[0])} for board in (before, after)]
    assert list(found[0].items()) == [("good", (1, 1, 2)), ("close", (2, 1, 2)), ("poor", (3, 3, 3))]
    assert list(found[1]) == ["top", "good", "close", "wild", "poor"]
    assert (found[1]["good"], found[1]["poor"]) == ((2, 2, 4), (5, 4, 5))


def test_a_shipped_row_that_had_no_trials_has_no_rank_but_your_own_has(tmp_path):
    pinned = {"data_origins": dict.fromkeys("ab", "pinned")}
    theirs = classified(tmp_path, "theirs", hits("ab", 90), **pinned)
    mine = classified(tmp_path, "mine", hits("ab", 50), **pinned)
    (board,) = boards([mine], [theirs])
    assert places(board) == [("mine", 1), ("theirs", "untuned")]
    assert "are untuned" in captions.note(board, board.views[0])


def test_other_rows_of_data_are_another_board(tmp_path):
    assert len(boards([classified(tmp_path, "one", hits(o), rows=o) for o in ("ab", "ba")])) == 2


def test_a_run_of_schema_1_keeps_its_board_and_key_as_newer_runs_join(tmp_path):
    other_order = classified(tmp_path, "new", hits("ba"), rows="same")
    same_order = classified(tmp_path, "new", hits("ab"), rows="same")
    old = classified(tmp_path, "old", hits("ab"), data_fingerprint=load_result(same_order).data_fingerprint)
    (alone,), (joined,) = boards([], [old]), boards([other_order, same_order], [old])
    assert (joined.key, len(joined.entries)) == (alone.key, 3)
    assert len(boards([other_order], [old])) == 2


def test_a_row_with_another_mix_of_orders_is_not_ranked(tmp_path):
    orders = {"one": ["ab", "ba"], "two": ["ab", "ba"] * 2, "easy": ["ab"], "tilted": ["ab", "ab", "ba"]}
    (board,) = boards(
        classified(tmp_path, name, hits(order, 90 if name == "easy" else 50), seed, rows="same")
        for name in orders
        for seed, order in enumerate(orders[name])
    )
    assert places(board) == [
        ("one", 1),
        ("two", 1),
        *((n, "covers other orders") for n in ("easy", "tilted")),
    ]
    for other, warned in (("easy", True), ("two", False)):
        note = captions.note(board, board.views[0], [board.row("one"), board.row(other)])
        assert ("do not all cover the same orders" in note) == warned


def test_a_ranked_board_ranks_whole_submissions_alone(tmp_path):
    def runs(right):
        return [(1, hits("ab", right)), (2, hits("ba", right))]

    shipped = submitted(tmp_path, "good k=2", runs(80)) + submitted(tmp_path, "poor", runs(20), lr=0.25)
    own = submitted(tmp_path, "half", runs(99)[:1]) + submitted(tmp_path, "away", runs(98), board="other")
    own += [classified(tmp_path, "poor", of, n, {"lr": 0.25}, rows="same") for n, of in runs(97)]
    own += [classified(tmp_path, "busy", hits("c"), seed) for seed in range(10)]
    board, _ = found = boards(own, shipped)
    assert places(board) == [
        ("good k=2", 1),
        ("poor", 2),
        ("half", "lacks 1 of the board's 2 runs"),
        ("away", "not submitted to this board"),
        ("poor lr=0.25", "not submitted to this board"),
    ]
    tuned = standings("", board.standings(board.views[0]), board.views[0]).values["Tuned"]
    assert tuned == ["lr=0.5", "lr=0.25", "lr=0.5", "lr=0.5", "", ""]
    assert captions.titles(found)[board.key].startswith("contest · ")
    for words in ("had 3 tuning trials", "pinned by address", "clbench submit --board", "clbench reproduce"):
        assert words in captions.note(board, board.views[0])


def test_a_shipped_boards_file_says_which_runs_a_row_needs(tmp_path):
    runs = [(run.seed, hits(run.order)) for run in find_board("topics").runs]
    files = submitted(tmp_path, "one", runs, board="topics")
    assert places(*boards(files[:2])) == [("one", "lacks 1 of the board's 3 runs")]
    (board,) = boards([], files)
    assert places(board) == [("one", 1)]
    assert "clbench reproduce --board topics --strategy one" in captions.description(board)


@pytest.mark.parametrize("origin", ["files", "data-dir"])
def test_a_users_runs_on_local_data_are_ranked(tmp_path, origin):
    good, poor = (classified(tmp_path, f"s{n}", hits("a", n), origin=origin) for n in (80, 20))
    assert places(*boards([good, poor])) == [("s80", 1), ("s20", 2)]


@pytest.mark.parametrize(
    ("documents", "rank", "warned"), [(None, 2, True), ([7] * 8, 2, True), ([3] * 4 + [9] * 4, 1, False)]
)
def test_a_gap_in_one_of_two_documents_is_no_evidence(tmp_path, documents, rank, warned):
    (board,) = boards(
        modelled(tmp_path, name, {"a": [loss] * 4 + [2.0] * 4, "general": [3.0] * 8}, documents=documents)
        for name, loss in (("low", 1.0), ("high", 2.0))
    )
    assert places(board)[:2] == [("low", 1), ("high", rank)]
    assert ("Windows count as independent" in captions.note(board, board.views[0])) == warned


def test_documents_are_verified(tmp_path):
    file = modelled(tmp_path, "one", {"a": [1.0, 2.0], "general": [3.0, 4.0]}, documents=[0, 1])
    content = json.loads(file.read_text())

    def faults(stage, documents):
        content["scores"][stage]["a"]["documents"] = documents
        file.write_text(json.dumps(content))
        return contradictions(load_result(file))

    assert faults(0, [0, 0]) == ["scores[0].a.documents differs from that of the last stage"]
    assert faults(0, None) == []
    assert faults(1, [0, 1, 2]) == ["scores[1].a.documents does not have one number for each window"]
    with pytest.raises(UserError, match="documents do not cover"):
        read_entry(file)
