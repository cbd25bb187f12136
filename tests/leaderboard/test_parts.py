import socket

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench.boards.intervals import Estimate
from clbench.leaderboard.index import ResultIndex
from clbench.leaderboard.labels import label_places
from clbench.leaderboard.pareto import Point, front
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
    assert sorted(point.row for point in front(points, x_sign, y_sign)) == unbeaten


def test_a_name_does_not_cover_a_neighbouring_point():
    points = pd.DataFrame({"name": ["first", "next", "a", "last"], "x": [0.5, 0.55, 0, 1], "y": [1, 1, 0, 0]})
    assert label_places(points) == {("right", 0): [0, 3], ("left", 0): [1, 2]}


def test_the_shelf_follows_its_folders_and_reads_a_file_once(tmp_path):
    def names():
        return [row.name for board in shelf.contents().boards.values() for row in board.rows]

    first = classified(tmp_path / "inner", "first", {"a": "10"})
    shelf = ResultIndex([tmp_path, tmp_path / "inner", first], shipped=False)
    assert [len(board.entries) for board in shelf.contents().boards.values()] == [1]
    assert shelf.contents() is shelf.contents()
    second = classified(tmp_path, "second", {"a": "11"})
    assert sorted(names()) == ["first", "second"]
    second.write_text("cut")
    assert names() == ["first"] and str(second) in shelf.contents().problems[0]
    second.unlink()
    assert shelf.contents().problems == []


@pytest.mark.parametrize("cause", ["does not exist", "Cannot listen"])
def test_a_missing_folder_or_a_taken_port_is_one_line(capsys, tmp_path, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        folder = tmp_path / ("missing" if cause == "does not exist" else "")
        status, _, err = call(capsys, "leaderboard", folder, "--port", taken.getsockname()[1])
    assert status == 2 and cause in err and len(err.splitlines()) == 1
