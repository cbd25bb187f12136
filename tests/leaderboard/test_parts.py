import math
import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench.config.settings import RunSettings
from clbench.leaderboard.index import ResultIndex
from clbench.leaderboard.method import manual_sections
from clbench.reporting.labels import Label, Spot, spots
from clbench.reporting.measurement import measurement_sentences, overview_table
from clbench.reporting.scatter import Point, front
from clbench.results.intervals import Estimate
from clbench.runs.plan.registry import available, find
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
    points = [Point(index, Estimate(x), Estimate(y), None) for index, (x, y) in enumerate(places)]
    assert sorted(point.name for point in front(points, x_sign, y_sign)) == unbeaten


def test_a_name_takes_the_nearest_free_spot_or_none():
    def placed(*labels):
        return spots(labels, [(label.across, label.down) for label in labels], widths=[200, 400], height=100)

    middle, edge = Label("abcde", 0.5, 50, reach=0), Label("abcde", 0.9, 50, reach=0)
    assert placed(edge) == [Spot(-1, 0)]  # To its right there is room only in the wider plot.
    assert placed(middle, middle, middle) == [Spot(1, 0), Spot(-1, 0), None]
    assert placed(middle, middle, middle._replace(reach=3))[2] == Spot(1, -14)


@pytest.mark.parametrize(
    ("general", "on_task", "kept"),
    [
        ((1, 2, 9), (3, 2, 1), 2),
        ((1, 2, 9), (2, 3, 1), 1),
        ((9, 1, 1), (1, 2, 2), 3),
        ((4, 9, 9), (3, 2, 1), None),
        ((1, 2, 9), (5, 4, 1), None),
    ],
)
def test_the_checkpoint_to_keep_is_the_best_within_the_budget(measurement, general, on_task, kept):
    """`general` has each checkpoint's rise in percent, and the budget is 3%. The base's loss is 4."""

    def scored(rise, loss):
        added = dict.fromkeys(measurement.tasks, loss - 4) | dict.fromkeys(
            measurement.general, math.log1p(rise / 100)
        )
        return {
            name: of.model_copy(
                update={"loss": [x + added[name] * n for x, n in zip(of.loss, of.tokens, strict=True)]}
            )
            for name, of in measurement.scores[0].items()
        }

    stages = [
        measurement.stages[0],
        *(measurement.stages[1].model_copy(update={"name": f"c{n}"}) for n in (1, 2, 3)),
    ]
    scores = [measurement.scores[0], *map(scored, general, on_task)]
    result = measurement.model_copy(update={"stages": stages, "scores": scores})
    assert measurement_sentences(result)[0].startswith(f"Keep c{kept}," if kept else "Keep none")
    marks = ["keep" if n == kept else "over" if rise > 3 else "within" for n, rise in enumerate(general, 1)]
    assert [row[1] for row in overview_table(result).rows] == marks


def test_the_manual_spells_each_setting_as_it_is_typed():
    for name, text in manual_sections().items():
        own = find(name).cls.Settings.model_fields.keys() - RunSettings.model_fields.keys() - set(available())
        assert own.isdisjoint(re.findall(r"`(\w+)[`=]", text)), name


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
