import numpy as np
import pytest
from scipy import stats

from clbench.results.intervals import Variance
from clbench.results.outcome import Samples
from clbench.results.ranking import Contender, exceeds_range, ranks, residual_variance
from helpers import ROOT


def ranked(table, paired):
    """Every test row has its run's score, so only runs vary."""
    contenders = [
        Contender([{"set": Samples(np.full(2, float(s)), np.ones(2), s)} for s in scores], paired or str(row))
        for row, scores in enumerate(table)
    ]
    return ranks(contenders, {"set": 1})


@pytest.mark.parametrize(("rows", "degrees", "q"), [(2, 10, 3.151), (3, 2, 8.331), (10, 20, 5.008)])
def test_the_threshold_is_the_tabulated_studentized_range(rows, degrees, q):
    verdicts = [exceeds_range(q * factor, Variance(0.5, degrees), rows) for factor in (0.1, 0.499, 0.501, 9)]
    assert verdicts == [False, False, True, True]


def test_the_error_variance_leaves_out_rows_and_pairs():
    # Rows are 10 apart and pairs 100; what is left is ±1 in four cells.
    assert residual_variance([[1, 99, 200], [9, 111, 210]]) == Variance(pytest.approx(2), 2)
    assert residual_variance([[1, 2, 3]]) is None


@pytest.mark.parametrize(
    ("second", "third", "tukey", "games_howell"),
    [
        ([5, 6, 7], [-1, 0, 1], True, True),
        ([5, 6, 7], [-9, 0, 9], False, True),
        ([5.5, 6.5, 7.5, 5.5, 7.5, 6.5], [-1, 0, 1], True, True),
        ([4, 6, 8], [-0.1, 0, 0.1], True, False),
    ],
)
def test_a_new_rank_takes_both_of_scipys_tests(second, third, tukey, games_howell):
    table = [[9, 10, 11], second, third]
    peers = [stats.tukey_hsd(*table, equal_var=equal).pvalue[0, 1] < 0.05 for equal in (True, False)]
    assert peers == [tukey, games_howell]
    assert ranked(table, paired=False)[1] == (2 if tukey and games_howell else 1)


def test_pairing_takes_out_what_an_order_does_to_every_row():
    table = [[55, 75.1, 94.9], [50, 70, 90], [50, 69.9, 90]]
    assert (ranked(table, paired=True), ranked(table, paired=False)) == ([1, 2, 2], [1, 1, 1])


@pytest.mark.parametrize(("rows", "boards"), [(2, 600), (10, 200)])
def test_equal_strategies_seldom_get_two_ranks(monkeypatch, rows, boards):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    assert __import__("false_ranks").error_rate(rows, 3, unequal=rows > 2, paired=True, boards=boards) <= 0.06
