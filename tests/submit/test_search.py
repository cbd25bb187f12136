import math

from hypothesis import given
from hypothesis import strategies as st

from clbench.tuning.submit.search import compass_search


def tried(ranges, score, trials=6):
    points = []
    compass_search(ranges, trials, lambda point: points.append(point) or score(point))
    return points


def test_one_setting_closes_in_on_its_peak():
    points = tried({"lr": (1e-6, 1.0)}, lambda point: -abs(math.log10(point["lr"]) + 1.8))
    assert [point["lr"] for point in points] == [1e-3, 1e-5, 1e-1, 1e-2, 1, 3.2e-3]


def test_a_second_setting_is_tried_at_the_best_of_the_first():
    points = tried({"lr": (1e-6, 1.0), "rank": (1, 64)}, lambda point: point["lr"] - point["rank"] / 1000)
    assert [tuple(point.values()) for point in points[2:]] == [(0.1, 8), (0.1, 2), (0.1, 32), (0.01, 2)]


def test_fewer_trials_where_there_is_less_to_try():
    assert tried({}, len) == [{}]
    assert sorted(point["k"] for point in tried({"k": (1, 2)}, len)) == [1, 2]


@given(st.floats(1e-9, 1), st.floats(2, 1e6), st.integers(1, 8), st.randoms(use_true_random=False))
def test_trials_are_distinct_and_within_range_whatever_the_scores(low, factor, trials, rng):
    values = [
        p["x"] for p in tried({"x": (low, low * factor)}, lambda _: rng.choice([0, 1, -math.inf]), trials)
    ]
    assert len(set(values)) == len(values) <= trials
    assert all(low <= value <= low * factor for value in values)
