"""Intervals and verdicts, from made-up scores."""

import math

import numpy as np
import pytest
from scipy import stats

from clbench import UserError
from clbench.config.request import parse_budget
from clbench.evaluation.steering import likely_highest_rise
from clbench.results.baseline import Baseline
from clbench.results.budget import standing
from clbench.results.generation import AnswerScores
from clbench.results.language_modelling import WindowScores
from clbench.results.probes import ProbeMetric, ProbeScore

BEFORE, AFTER = [20.0, 31, 25, 40, 22, 35], [22.0, 32, 28, 41, 25, 36]


def windows(loss, documents=None):
    count = len(loss)
    return WindowScores(
        loss=loss, tokens=[10] * count, text_bytes=[40] * count, loss_by_position=[], documents=documents
    )


def of_text(before, after, documents=None, in_bits=False):
    base = Baseline({"a": windows(before, documents)}, {}, ["a"], {})
    (change,) = base.compare("later", {"a": windows(after, documents)}, {}, in_bits=in_bits)
    return change


def of_probe(before, after, **metric):
    def score(rows):
        mean = ProbeMetric(value=np.mean(rows), stderr=None, **{"per_row": rows} | metric)
        return {"quiz": ProbeScore(rows=len(rows), metrics={"acc": mean})}

    (change,) = Baseline({}, score(before), [], {}).compare("later", {}, score(after))
    return change


def test_a_perplexity_has_the_paired_t_interval_of_its_logarithm():
    change = of_text(BEFORE, AFTER)
    expected = stats.ttest_rel(np.array(AFTER) / 10, np.array(BEFORE) / 10).confidence_interval()
    assert (change.before, change.after) == pytest.approx((math.exp(173 / 60), math.exp(184 / 60)))
    assert change.change == pytest.approx(math.exp(11 / 60) - 1)
    assert change.interval == pytest.approx(np.expm1(expected))
    assert (change.verdict, of_text(AFTER, BEFORE).verdict) == ("worse", "better")


def test_documents_are_the_samples_and_not_their_windows():
    change = of_text(BEFORE, AFTER, documents=[0, 0, 0, 7, 7, 7])
    expected = stats.ttest_1samp([6 / 30, 5 / 30], 0).confidence_interval()
    assert change.interval == pytest.approx(np.expm1(expected))
    assert change.verdict == "cannot tell"


def test_no_change_and_a_single_window_give_no_verdict():
    same, single = of_text(BEFORE, BEFORE), of_text([20], [90])
    assert (same.change, same.interval, same.verdict) == (0, (0, 0), "cannot tell")
    assert (single.interval, single.verdict) == (None, "cannot tell")


def test_bits_per_byte():
    change = of_text(BEFORE, AFTER, in_bits=True)
    assert (change.quantity, change.before) == ("bits per byte", pytest.approx(173 / math.log(2) / 240))
    assert change.change == pytest.approx(11 / 173)


def test_general_texts_count_equally_whatever_their_size():
    base = Baseline({"a": windows([10] * 2), "b": windows([30] * 8)}, {}, ["a", "b"], {})
    *_, overall = base.compare("later", {"a": windows([14] * 2), "b": windows([30] * 8)}, {})
    assert (overall.role, overall.change) == ("overall", pytest.approx(math.exp(0.2) - 1))


def test_a_gain_on_one_general_text_hides_no_loss_on_another():
    base = Baseline(
        {name: windows([10] * 2) for name in ("task", "prose", "code")}, {}, ["prose", "code"], {}
    )
    later = {"task": windows([90] * 2), "prose": windows([10.5] * 2), "code": windows([5] * 2)}
    found = standing(base.compare("later", later, {}))
    assert (found.worst_text, found.rise) == ("prose", pytest.approx(math.exp(0.05) - 1))
    assert found.is_within(0.052) and not found.is_within(0.051)


def test_the_margin_covers_test_rows_19_times_in_20():
    """Both samples come from one population of windows, whose loss has risen by 0.02 a token."""
    rng, base = np.random.default_rng(0), {"text": windows([10] * 48)}
    covered = 0
    for _ in range(400):
        validation, test = (rng.normal(0.2, 0.4, size) for size in (48, 100))
        likely = likely_highest_rise("text", base, {"text": windows((10 + validation).tolist())})
        covered += math.expm1(test.mean() / 10) <= likely
    assert 0.92 < covered / 400 < 0.98


def test_answers_lost_are_counted_apart_from_answers_gained():
    before, after = [1, 1, 1, 0, 0, 0, 1, 0], [0, 0, 0, 1, 1, 0, 1, 0]
    expected = stats.ttest_rel(after, before).confidence_interval()
    probe = of_probe(before, after)
    assert (probe.lost, probe.gained, probe.change, probe.verdict) == (3, 2, -1 / 8, "cannot tell")
    assert probe.interval == pytest.approx(expected)

    old, new = (
        {"a": AnswerScores(exact_match=rows, rouge_l=[0] * 8, loss=[1] * 8, tokens=[1] * 8)}
        for rows in (before, after)
    )
    (task,) = Baseline(old, {}, [], {"a": "exact_match"}).compare("later", new, {})
    assert (task.lost, task.gained, task.change) == (3, 2, -12.5)
    assert task.interval == pytest.approx(100 * np.array(expected))


def test_a_probe_is_judged_in_its_metrics_direction_and_only_by_rows():
    rising = [0.1, 0.2, 0.3], [0.5, 0.6, 0.8]
    assert of_probe(*rising).verdict == "better"
    assert of_probe(*rising, higher_is_better=False).verdict == "worse"
    assert (of_probe(*rising, per_row=None).verdict, of_probe(*rising).lost) == ("cannot tell", None)


def test_a_budget_is_a_percentage_or_a_share():
    assert [parse_budget(given) for given in ("3%", " 0.5 % ", "150%", 0.03, 0)] == [
        0.03,
        0.005,
        1.5,
        0.03,
        0,
    ]
    for given in ("3", "0.5", 3, "-1%", "nan%", "inf%", "%", "some", math.nan):
        with pytest.raises(UserError, match="such as 3%"):
            parse_budget(given)
