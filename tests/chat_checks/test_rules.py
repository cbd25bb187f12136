import re

import pytest
from scipy.stats import binomtest

from clbench.evaluation.chat_checks.checks import NEW_TOKENS, Check, load_checks
from clbench.evaluation.chat_checks.rules import passes
from clbench.results.chat_checks import CheckedAnswer, Tally, has_clear_loss, lost_answers, tallies

CAPITAL = Check(group="knowledge", ask="What is the capital of France?", says="paris")
SUM = Check(group="code and sums", ask="What is 2 + 3?", says="5|five")
CODE = Check(group="code and sums", ask="Add two numbers.", matches=r"return a \+ b")
RECORD = Check(group="format", ask="As JSON: color is red.", record={"color": "red"})
ALL = [*load_checks("test"), *load_checks("validation")]


@pytest.mark.parametrize(
    ("check", "answer"),
    [
        (CAPITAL, "Paris"),
        (CAPITAL, "Answer: Paris"),
        (CAPITAL, "<think>Or {Lyon}?</think>\nThe capital is **Paris** (on the Seine)."),
        (SUM, "2 + 3 = 5."),
        (SUM, "It is five.\n```python\nprint(2 + 3)\n```"),
        (CODE, "```python\ndef add(a, b):\n    return a + b"),
        (RECORD, 'Here it is:\n```json\n{ "color": "red" }\n```'),
    ],
)
def test_right_answers_pass(check, answer):
    assert passes(check, answer, has_stopped=False)


@pytest.mark.parametrize(
    ("check", "answer"),
    [
        (CAPITAL, '{"queue": "Paris"}'),
        (CAPITAL, 'Paris\n{"queue": "shipping"}'),
        (CAPITAL, "Queue: Paris"),
        (CAPITAL, "<city>Paris</city>"),
        (CAPITAL, "Paris | France | low"),
        (CAPITAL, "France,Paris,low"),
        (CAPITAL, "SELECT name FROM towns WHERE name = 'Paris'"),
        (CAPITAL, "lookup(Paris)"),
        (CAPITAL, "THE CAPITAL IS PARIS."),
        (CAPITAL, "Paris Paris Paris Paris"),
        (CAPITAL, "A comparison."),
        (CAPITAL, "<think>It may be Paris"),
        (CAPITAL, ""),
        *((SUM, answer) for answer in ("15", "5.5", "0.5", "5,000")),
        (CODE, '{"summary": "return a + b"}'),
        (RECORD, '{"queue": "shipping", "color": "red"}'),
    ],
)
def test_the_right_words_in_the_wrong_form_fail(check, answer):
    assert not passes(check, answer, has_stopped=True)


def test_a_check_of_stopping_needs_the_end_of_the_turn():
    check = CAPITAL.model_copy(update={"group": "stopping"})
    assert passes(check, "Paris.", has_stopped=True) and not passes(check, "Paris.", has_stopped=False)


def test_the_packaged_checks_are_distinct_and_have_one_rule_each():
    assert len(load_checks("test")) == 150
    assert len({check.ask.casefold() for check in ALL}) == len(ALL)
    for split in ("test", "validation"):
        assert {check.group for check in load_checks(split)} == set(NEW_TOKENS)
    for check in ALL:
        assert sum(map(bool, (check.says, check.matches, check.record, check.call))) == 1
        re.compile(check.says + check.matches)


def test_no_check_passes_an_echo_or_a_fixed_reply():
    for check in ALL:
        for answer in (check.ask, "shipping", f'{{"summary": "{check.ask}"}}'):
            assert not passes(check, answer, True, written_call="<call>tool</call>"), check.ask


def test_a_clear_loss_is_the_sign_test_in_a_large_set():
    for lost in range(1, 20):
        for gained in range(12):
            chance = binomtest(lost, lost + gained, alternative="greater").pvalue
            assert Tally(150, 100, lost, gained).is_clear_loss == (chance < 0.05)


@pytest.mark.parametrize(
    ("before", "lost", "clear"), [(0, 0, False), (2, 2, False), (3, 3, True), (9, 4, False)]
)
def test_a_small_set_fails_when_it_loses_half_of_its_answers(before, lost, clear):
    assert Tally(10, before, lost, 0).is_clear_loss == clear


def answers(**groups):
    return [
        CheckedAnswer(group=group, question=f"{group}{number}", answer=mark, passed=mark == "1")
        for group, marks in groups.items()
        for number, mark in enumerate(marks)
    ]


def test_gains_in_one_group_do_not_hide_the_loss_of_another():
    base, later = answers(format="110000", tools="111"), answers(format="011111")
    assert tallies(base, later) == {"format": (6, 2, 1, 4), "tools": (3, 3, 3, 0), "all checks": (9, 5, 4, 4)}
    assert has_clear_loss(base, later) and not has_clear_loss(base, base)
    assert [old.question for old, _ in lost_answers(base, later)] == ["format0", "tools0", "tools1", "tools2"]
