import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from clbench.results.scorers import default_headline, score_answer

ADD = {"name": "add", "arguments": {"a": 1, "b": "X"}}
CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": "X"}}\n</tool_call>'


@pytest.mark.parametrize(
    ("answer", "reference", "rouge"),
    [
        ("5", "-5", 0),
        ("314", "3.14", 0),
        ("5", ".5", 0),
        ("12", "1/2", 0),
        ("7", "007", 0),
        ("5 or 6", "5", 0),
        ("x < 3", "x > 3", 200 / 3),
        ("x = 3", "x != 3", 600 / 7),
        ("a b", "a-b", 80),
        ("C#", "C++", 0),
        ("5", "5!", 0),
        ("5'", '5"', 0),
        ("f(x)", "f'(x)", 800 / 9),
        ("print(x)", "print('x')", 80),
        ("git add", "git add .", 80),
        ("a[1]", "a[1:]", 800 / 9),
        ("{'queue': 'tech'}", "{'queue': 'billing'}", 0),
        ("Add 9 and 9.\n#### 18", "Add 9 and 9.\n#### 17", 0),
        ("<answer>5</answer>", "<think>Hm</think><answer>6</answer>", 0),
        ("So \\boxed{\\frac{1}{7}}", "So \\boxed{\\frac{3}{7}}", 0),
        (CALL.replace("add", "sub"), CALL, 0),
        ("Use </think> here", "Say </think> here", 250 / 3),
        ("C", "C++", 0),
        ("$5", "€5", 50),
        ("ls -r", "ls -R", 100),
        ("5 mW", "5 MW", 100),
        ("100Mb", "100 MB", 100),
        ("if a:\n  b()\nc()", "if a:\n  b()\n  c()", 100),
        ("👎", "👍", 0),
        ("👍🏿", "👍", 0),
        ("!", "?", 0),
        ("", "+", 0),
        ("٤٣", "٤٢", 0),
        ("Größe", "Grüße", 0),
        ("Masse", "Maße", 0),
        ("कम", "काम", 0),
        ("猫が好き", "犬が好き", 75),
        ("แมวดำ", "แมวขาว", 60),
        ("cats running", "cat runs fast", 80),
        ('{"queue": "tech"}', '{"queue": "billing"}', 0),
        ('{"open": 1}', '{"open": true}', 0),
        ('{"queue": "tech"', '{"queue": "tech"}', 0),
        ("<think>The answer is Paris", "Paris", 0),
        ("<think>Paris?</think>Rome", "<think>Paris?</think>Paris", 0),
    ],
)
def test_answers_that_differ_for_a_reader_do_not_match(answer, reference, rouge):
    assert score_answer("standard", answer, [reference]) == (0, pytest.approx(rouge, abs=1e-3))


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        (" the  CAT. ", "The cat"),
        ("«Да», кот", "да кот"),
        ("İSTANBUL", "istanbul"),
        ("是的！", "是的。"),
        ("٤٢", "42"),
        ("４２", "42"),
        ("−5.", "-5"),
        ("1,000.50", "1000.5"),
        ("x<3", "x < 3"),
        ("5kg", "5 kg"),
        ("1,2,3", "1, 2, 3"),
        ("$1,000.00", "$1000"),
        ("1,00,000", "100000"),
        ('"5"', "5"),
        ("《红楼梦》", "红楼梦"),
        ("ｶﾞｽ", "ガス"),
        ("كَتَبَ", "كتب"),
        ("Nine and eight.\n#### 17", "Add 8 and 9.\n#### 17"),
        ("17", "It is \\boxed{17}."),
        ("<|begin_of_thought|>Hm<|end_of_thought|>Paris", "Paris"),
        (f"Wait. {CALL}", f"One moment. {CALL}"),
        ("**Paris**", "Paris"),
        ("(B)", "B"),
        ("❤️", "❤"),
        ("<think>\nRome? No.\n</think>\n\nParis", "Paris"),
        ("Rome? No.\n</think>\n\nParis", "<think>Easy.</think>Paris"),
        ('```json\n{"b": 2.0,\n "a": "é"}\n```', '{"a": "\\u00e9", "b": 2}'),
        ("3 pm", "3 PM"),
        ("E-Mail", "e-mail"),
        ("if a:\n\tb()\nc()", "if a:\n    b()\n\nc()"),
        ("Bring:\n- tea", "Bring:\n  - tea"),
    ],
)
def test_answers_that_are_the_same_for_a_reader_match(answer, reference):
    assert score_answer("standard", answer, ["a dog", reference]) == (1, 100)


@pytest.mark.parametrize(
    ("answer", "match"),
    [
        ('I will add.<tool_call>{"arguments":{"b":"X","a":1.0},"name":"add","id":"7"}</tool_call>', 1),
        (CALL.replace("1", "-1"), 0),
        (CALL.replace("X", "x"), 0),
        (CALL.replace("add", "sub") + CALL, 0),
        ("", 0),
    ],
)
def test_a_tool_call_is_right_or_wrong(answer, match):
    assert score_answer("standard", answer, [CALL], [{"function": ADD}]) == (match, 100 * match)


@pytest.mark.parametrize(
    ("answer", "match"),
    [
        ('[add(b="X", a=1), sub(a=2, b="Y")] Done.', 1),
        ('[sub(a=2, b="Y"), add(a=1, b="X")]', 1),
        ('[add(a=2, b="X"), sub(a=1, b="Y")]', 0),
        ('[add(a="X", b=1), sub(a=2, b="Y")]', 0),
        ('[add(a=1, b="X")]', 0),
    ],
)
def test_the_order_of_calls_and_arguments_counts_in_no_notation(answer, match):
    calls = [{"function": ADD}, {"function": {"name": "sub", "arguments": {"a": 2, "b": "Y"}}}]
    assert score_answer("standard", answer, ['[add(a=1, b="X"), sub(a=2, b="Y")]'], calls)[0] == match


@given(st.text(min_size=1), st.text())
def test_any_text_matches_itself_and_any_other_gets_a_score(text, other):
    assert score_answer("standard", text, [text]) == (1, 100)
    assert 0 <= score_answer("standard", other, [text])[1] <= 100


@given(*[st.decimals(-(10**6), 10**6, places=2) | st.integers(-20, 20)] * 2)
def test_numbers_match_if_they_are_equal(answer, reference):
    assert score_answer("standard", f"{answer:,}", [str(reference)])[0] == (answer == reference)


VALUES = st.recursive(
    st.sampled_from([None, True, -1, 1, "a", "A", "1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@given(VALUES, VALUES)
def test_json_matches_if_its_values_are_equal(answer, reference):
    said, right = (json.dumps([value], sort_keys=True) for value in (answer, reference))
    assert score_answer("standard", json.dumps([answer], indent=1), [right])[0] == (said == right)


WORDS = st.sampled_from(["runs", "running", "Cat,", "cats.", "the", "well-known", "isn't", "35 cats"])
TEXTS = st.lists(WORDS, min_size=1, max_size=6).map(" ".join)


@pytest.mark.parametrize("scorer", ["standard", "superni"])
@given(answer=TEXTS, references=st.lists(TEXTS, min_size=1, max_size=3))
def test_rouge_l_of_plain_english_is_rouge_score_s_against_the_best_reference(scorer, answer, references):
    expected = RougeScorer(["rougeL"], use_stemmer=True).score_multi(references, answer)["rougeL"].fmeasure
    assert score_answer(scorer, answer, references)[1] == pytest.approx(100 * expected, abs=1e-3)


@pytest.mark.parametrize(
    ("answer", "reference", "scores"),
    [
        ("5", "-5", (1, 100)),
        ("", "+", (0, 0)),
        ("«Да», кот", "да кот", (1, 100)),
        ("猫が好き", "犬が好き", (0, 75)),
    ],
)
def test_the_published_scorer_ignores_symbols(answer, reference, scores):
    assert score_answer("superni", answer, [reference]) == scores


@pytest.mark.parametrize(
    ("references", "calls", "headline"),
    [
        (["spam", "not spam"], 0, "exact_match"),
        (["-3.5", "<think>Two and two make four.</think>4"], 0, "exact_match"),
        (['{"queue": "tech", "note": "the printer is on fire"}'], 0, "exact_match"),
        (["send it to the billing team"] * 2, 0, "exact_match"),
        (["It is sunny in Rome today."], 2, "exact_match"),
        (["It is sunny in Rome today.", "It will rain in Oslo.", "Yes."], 0, "rouge_l"),
        (["今天罗马天气晴朗，明天会下雨。"], 0, "rouge_l"),
    ],
)
def test_the_headline_follows_from_the_references(references, calls, headline):
    assert default_headline("standard", references, calls) == headline
    assert default_headline("superni", references, calls) == "rouge_l"
