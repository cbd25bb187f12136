import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from clbench.results.differences import Contender, difference
from clbench.results.intervals import Variance
from clbench.results.outcome import Pair, Samples
from clbench.results.ranking import ranks
from helpers import ROOT

SHARES = {"set": 1}
SEEDS = st.integers(0, 2**32)


def steady(scores):
    """Every test row has its run's score, so only runs vary. Each run has an order of its own."""
    runs = [{"set": Samples(np.full(2, float(score)), np.ones(2), score)} for score in scores]
    return Contender(runs, [Pair(1, (str(order),)) for order in range(len(scores))])


def test_an_erratic_row_gets_a_wide_range_and_no_better_place():
    rows = list(map(steady, [[99, 100, 98], [60, 61, 62], [95, 10, 15], [20, 21, 19]]))
    assert ranks(rows, SHARES, sign=1) == [(1, 1, 2), (2, 2, 3), (3, 1, 4), (4, 3, 4)]
    assert ranks(rows, SHARES, sign=-1) == [(4, 3, 4), (3, 2, 3), (2, 1, 4), (1, 1, 2)]


@settings(max_examples=15, derandomize=True)
@given(SEEDS)
def test_a_range_counts_the_rows_that_scipys_paired_t_test_tells_apart(seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(0, 4, (5, 1)) + rng.normal(0, 9, (1, 3)) + rng.normal(0, 1, (5, 3))
    ahead = np.zeros((5, 5), bool)
    first, second = np.nonzero(~np.eye(5, dtype=bool))
    tested = stats.ttest_rel(table[first], table[second], axis=1)
    ahead[first, second] = (tested.pvalue < 0.05) & (tested.statistic > 0)
    expected = zip(
        stats.rankdata(-table.mean(axis=1)), 1 + ahead.sum(axis=0), 5 - ahead.sum(axis=1), strict=True
    )
    assert ranks(list(map(steady, table)), SHARES, sign=1) == list(expected)


@settings(max_examples=15, derandomize=True)
@given(SEEDS)
def test_the_board_agrees_with_each_comparison_of_two_rows_whatever_their_runs(seed):
    rng, rows = np.random.default_rng(seed), []
    for orders in rng.choice(["x", "xx", "xy", "xxyy"], 5):
        documents = np.arange(12) // 4 if rng.random() < 0.5 else None
        values = rng.normal(0, 2) + rng.normal(0, 0.3, (len(orders), 1)) + rng.normal(0, 2, 12)
        runs = [{"set": Samples(run, np.ones(12), run.mean(), documents)} for run in values]
        rows.append(Contender(runs, [Pair(n, (order,)) for n, order in enumerate(orders)], Variance(0.1, 4)))
    for row, rank in zip(rows, ranks(rows, SHARES, sign=1), strict=True):
        clear = [gap.mean for other in rows if (gap := difference(other, row, SHARES)).excludes_zero]
        assert rank.best == 1 + sum(gap > 0 for gap in clear) <= rank.place
        assert rank.worst == 5 - sum(gap < 0 for gap in clear) >= rank.place


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_range_mostly_holds_the_true_rank(monkeypatch, seeds):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    assert __import__("rank_ranges").coverage(7, 0.5, seeds, order_effect=3, boards=30) >= 0.95
