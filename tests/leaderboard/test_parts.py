import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench.leaderboard.index import ResultIndex
from clbench.reporting.scatter import Point, front, stacked
from clbench.results.intervals import Estimate
from helpers import call
from made_up import classified

SIGNS = st.sampled_from([1, -1])


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))), SIGNS, SIGNS)
def test_the_front_is_the_points_that_none_dominates(places, x_sign, y_sign):
    merits = [(x * x_sign, y * y_sign) for x, y in places]
    unbeaten = [
        index
        for index, (x, y) in enumerate(merits)
        if not any(u >= x and v >= y and (u, v) != (x, y) for u, v in merits)
    ]
    points = [Point(index, Estimate(x), Estimate(y)) for index, (x, y) in enumerate(places)]
    assert sorted(point.name for point in front(points, x_sign, y_sign)) == unbeaten


def test_names_move_apart_no_further_than_they_must():
    assert stacked([20, 50, 50, 99], [10, 10, 10, 10], length=100) == [20, 45, 55, 95]


def test_the_index_follows_its_folders_and_reads_a_file_once(tmp_path):
    def names():
        return [row.name for board in index.contents().boards.values() for row in board.rows if row.entries]

    first = classified(tmp_path / "inner", "first", {"a": "10"})
    index = ResultIndex([tmp_path, tmp_path / "inner", first], shipped=False)
    assert [len(board.entries) for board in index.contents().boards.values()] == [1]
    assert index.contents() is index.contents()
    second = classified(tmp_path, "second", {"a": "11"})
    assert sorted(names()) == ["first", "second"]
    second.write_text("cut")
    assert names() == ["first"] and str(second) in index.contents().problems[0]
    second.unlink()
    assert index.contents().problems == []


@pytest.mark.parametrize("cause", ["does not exist", "Cannot listen"])
def test_a_missing_folder_or_a_taken_port_is_one_line(capsys, tmp_path, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        folder = tmp_path / ("missing" if cause == "does not exist" else "")
        status, _, err = call(capsys, "leaderboard", folder, "--port", taken.getsockname()[1])
    assert status == 2 and cause in err and len(err.splitlines()) == 1
