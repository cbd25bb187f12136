import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from clbench.results import metrics
from clbench.results.classification import Truth
from clbench.results.language_modelling import WindowScores, language_metrics


def test_the_four_metrics():
    matrix = [[80], [90, 70], [60, 50, 90]]
    assert metrics.final_accuracy(matrix) == pytest.approx(66.67, abs=0.005)
    assert metrics.average_accuracy(matrix) == pytest.approx(75.56, abs=0.005)
    assert (metrics.forgetting(matrix), metrics.backward_transfer(matrix)) == (25, -20)
    assert (metrics.forgetting([[80]]), metrics.backward_transfer([[80]])) == (None, None)


@given(
    st.integers(2, 5).flatmap(
        lambda n: st.lists(st.lists(st.integers(0, 100), min_size=n, max_size=n), min_size=n, max_size=n)
    )
)
def test_cells_of_future_tasks_never_count_and_forgetting_is_at_least_minus_bwt(matrix):
    triangle = [row[: i + 1] for i, row in enumerate(matrix)]
    for metric in (metrics.average_accuracy, metrics.forgetting, metrics.backward_transfer):
        assert metric(matrix) == metric(triangle)
    assert metrics.forgetting(matrix) >= -metrics.backward_transfer(matrix)


def test_means_are_over_tasks_not_examples():
    small, large = (Truth(labels={"a": [0], "b": [1]}, rows=[0] * size) for size in (10, 90))
    final = [small.accuracy([0] * 9 + [1]), large.accuracy([0, 1] * 45)]
    assert metrics.final_accuracy([final]) == 70


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1))
def test_macro_f1_is_sklearns_over_the_labels_that_the_rows_have(pairs):
    rows, predictions = map(list, zip(*pairs, strict=True))
    truth = Truth(labels={str(number): [number] for number in range(4)}, rows=rows)
    expected = f1_score(rows, predictions, labels=sorted(set(rows)), average="macro")
    assert truth.macro_f1(predictions) == pytest.approx(100 * expected)


def test_macro_f1_with_a_label_that_two_classes_meet():
    truth = Truth(labels={"yes": [0], "no": [1, 2]}, rows=[0, 0, 0, 1, 1])
    predictions = [0, 2, 9, 1, 2]
    assert truth.accuracy(predictions) == 60
    # yes: precision 1, recall 1/3. no: precision 2/3, recall 1.
    assert truth.macro_f1(predictions) == pytest.approx(100 * (0.5 + 0.8) / 2)


def windows(loss, tokens, text_bytes):
    return WindowScores(loss=loss, tokens=tokens, text_bytes=text_bytes, loss_by_position=[])


def test_perplexity_pools_tokens_and_the_papers_averages_samples():
    scores = windows([1, 27], [1, 9], [5, 15])
    assert scores.perplexity() == pytest.approx(16.445, abs=5e-4)
    assert scores.bits_per_byte() == pytest.approx(2.01977, abs=1e-5)
    assert scores.sample_perplexity() == pytest.approx(11.40191, abs=1e-5)
    assert scores.sample_perplexity_stderr() == pytest.approx(8.68363, abs=1e-5)


def test_language_metrics():
    bits = [[4, 6, 2], [1, 5, 3], [3, 1, 4]]  # Two domains and the probe; one token and one byte each.
    names = [*"abc"[: len(bits[0]) - 1], "general"]
    base, *after = (
        {n: windows([b * math.log(2)], [1], [1]) for n, b in zip(names, row, strict=True)} for row in bits
    )
    found = language_metrics(base, after, names[:-1], ["general"])
    assert found.model_dump(exclude_none=True) == pytest.approx(
        {
            "base_domain_ppl": 32,
            "base_general_ppl": 4,
            "domain_ppl": 4,
            "general_ppl": 16,
            "general_ppl_ratio": 4,
            "domain_bpb": 2,
            "general_bpb": 4,
            "fm_bpb": 2,
            "rank_bpb": 3,
        }
    )
