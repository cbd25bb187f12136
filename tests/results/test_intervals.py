import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from clbench.results import differences
from clbench.results.intervals import Variance, over_seeds
from clbench.results.outcome import Pair, Samples

NUMBERS = st.lists(st.integers(0, 100), min_size=2, max_size=12).filter(lambda values: len(set(values)) > 1)


def trial(values, sizes=None):
    values = np.array(values, float)
    sizes = np.ones(len(values)) if sizes is None else sizes
    return {"set": Samples(values, sizes, values.sum() / sizes.sum())}


def in_orders(orders, first_seed=0):
    return [Pair(seed, (order,)) for seed, order in enumerate(orders, first_seed)]


def difference(first, second, pairs=((), ()), borrowed=(None, None)):
    return differences.difference(*map(differences.Contender, (first, second), pairs, borrowed), {"set": 1})


def half_width(interval):
    return (interval.high - interval.low) / 2


def test_three_seeds_give_students_interval_and_one_gives_none():
    found = over_seeds([80, 82, 84])
    assert (found.mean, found.margin) == pytest.approx((82, 4.302653 * 2 / 3**0.5))
    assert (over_seeds([80]).margin, over_seeds([80, 80]).margin) == (None, 0)


@given(NUMBERS)
def test_with_one_seed_each_it_is_the_paired_t_interval(gaps):
    second = np.arange(len(gaps)) * 50
    found = difference([trial(second + gaps)], [trial(second)])
    peer = stats.ttest_rel(second + gaps, second).confidence_interval()
    assert (found.mean, found.margin) == pytest.approx((np.mean(gaps), half_width(peer)))


@given(NUMBERS, NUMBERS)
def test_with_seeds_that_move_all_rows_alike_it_is_welchs_interval(first, second):
    sides = [[trial([value] * 4) for value in side] for side in (first, second)]
    peer = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference(*sides).margin == pytest.approx(half_width(peer))


@given(NUMBERS)
def test_with_the_same_orders_and_seeds_it_is_the_paired_t_interval_over_runs(gaps):
    second = np.arange(len(gaps)) * 50
    sides = [[trial([value] * 4) for value in side] for side in (second + gaps, second)]
    peer = stats.ttest_rel(second + gaps, second).confidence_interval()
    assert difference(*sides, [in_orders("x" * len(gaps))] * 2).margin == pytest.approx(half_width(peer))


@pytest.mark.parametrize(
    ("ours", "theirs", "margin"),
    [
        # The gaps are 1, 3 in one order and 21, 23 in the other, so the variance within an order is 2.
        (in_orders("xxyy"), in_orders("xxyy"), 4.302653 * (2 / 4) ** 0.5),
        (in_orders("xxyy"), in_orders("xxyy", first_seed=9), 4.302653 * (2 / 4) ** 0.5),
        # An order with one seed, or another mix of orders, leaves the variance over all four: 404 / 3.
        (in_orders("xxyz"), in_orders("xxyz"), 3.182446 * (404 / 3 / 4) ** 0.5),
        (in_orders("xxyy"), in_orders("xxxx"), 3.182446 * (404 / 3 / 4) ** 0.5),
    ],
)
def test_the_order_is_no_noise_where_each_of_the_same_orders_has_several_seeds(ours, theirs, margin):
    first, second = [trial([value] * 2) for value in (1, 3, 21, 23)], [trial([0, 0])] * 4
    assert difference(first, second, [ours, theirs]).margin == pytest.approx(margin)


def test_a_rows_own_interval_leaves_out_the_orders_too():
    assert over_seeds([1, 3, None, 21, 23], "xxzyy").margin == pytest.approx(4.302653 * (2 / 4) ** 0.5)


def test_pairing_keeps_the_variance_over_test_rows():
    first, second = (
        [trial(np.array(rows) + luck) for luck in (0, 30, 90)] for rows in ([1, 2, 6], [0, 0, 0])
    )
    found = difference(first, second, [in_orders("xxx")] * 2)
    assert found.margin == pytest.approx(4.302653 * (7 / 3) ** 0.5)


@given(NUMBERS)
def test_windows_that_repeat_their_document_add_no_certainty(gaps):
    documents = np.tile(np.arange(len(gaps)), 4)
    recorded = {"set": trial(gaps * 4)["set"]._replace(documents=documents)}
    found = difference([trial([0] * len(documents))], [recorded])
    assert found.margin == pytest.approx(half_width(stats.ttest_1samp(gaps, 0).confidence_interval()))


def test_one_seed_is_given_the_borrowed_variance():
    sides = [trial([3, 3, 3])], [trial([2, 2, 2])]
    assert difference(*sides).excludes_zero
    found = difference(*sides, borrowed=[Variance(4, 10), None])
    assert found.margin == pytest.approx(2 * 2.228139) and not found.excludes_zero


def test_a_set_of_one_row_gives_no_interval():
    found = difference([trial([9])], [trial([1])])
    assert (found.mean, found.margin, found.excludes_zero) == (8, None, False)


def test_the_interval_covers_the_true_difference_about_95_times_in_100():
    """Windows of unequal size, with noise from the rows, from the seeds and from both together."""
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        sizes, hardness = rng.integers(20, 500, 30).astype(float), rng.normal(0, 1, 30)
        sides = []
        for level in (2.1, 2.0):
            own = level + hardness + rng.normal(0, 0.2, 30)
            rates = [own + rng.normal(0, 0.04) + rng.normal(0, 0.05, 30) for _ in range(3)]
            sides.append([trial(rate * sizes, sizes) for rate in rates])
        found = difference(*sides)
        covered += abs(found.mean - 0.1) <= found.margin
    assert 930 <= covered <= 975
