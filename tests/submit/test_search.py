import math

from hypothesis import given
from hypothesis import strategies as st

from clbench.config.kinds import KINDS
from clbench.config.request import make_request
from clbench.data.streams import find_stream
from clbench.reporting.ranked import find_board
from clbench.results.store import load_result, shipped_results
from clbench.runs.plan.configuration import Configuration, find_parts
from clbench.tuning.search import next_point, search_ranges
from clbench.tuning.submit.entering import next_trial


def tried(ranges, score, trials=6):
    done = []
    while len(done) < trials and (point := next_point(ranges, done)) is not None:
        done.append((point, score(point)))
    return [point for point, _ in done]


def test_the_search_makes_the_trials_that_each_shipped_row_records():
    firsts = [load_result(file) for file in shipped_results() if "-seed42-" in file.parent.name]
    rows = [result for result in firsts if result.submission]
    assert len(rows) > 70
    for result in rows:
        board, trials = find_board(result.submission.board), result.submission.trials
        fixed = dict(word.split("=") for word in result.submission.row.split()[1:])
        fixed = {key if "." in key else f"{result.strategy}.{key}": value for key, value in fixed.items()}
        request = make_request(result.strategy, board.stream, board.model, settings=board.settings | fixed)
        configuration = Configuration(
            request, find_parts(request.strategies), find_stream(board.stream, []), []
        )
        rate = configuration.resolve(KINDS[result.kind]).settings.lr
        ranges = search_ranges(configuration.strategy, result.kind, rate)
        ranges = {key: bounds for key, bounds in ranges.items() if key not in fixed}
        measure = result.description.views[0].score
        made = [next_trial(ranges, trials[:done], measure) for done in range(len(trials))]
        assert made == [trial.settings for trial in trials], result.path
        assert len(trials) == board.trials or next_trial(ranges, trials, measure) is None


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
