import hashlib
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clbench import UserError
from clbench.config.request import Request
from clbench.data.facts import fact_tasks
from clbench.runs.plan.planner import make_plan


def name_in(question):
    return re.search(r"[A-Z]\w+ [A-Z]\w+", question.text[1:])[0]


@settings(max_examples=15)
@given(st.integers(1, 5), st.integers(1, 14), st.integers(1, 6), st.integers(0, 99))
def test_each_answer_is_stated_once_in_each_wording(tasks, people, wordings, seed):
    for task in fact_tasks(tasks, people, wordings, seed):
        sentences = [part for page in task.pages["train"] for part in page.text.split(". ")]
        for question in task.questions:
            about = [
                set(re.findall(r"\w+", text))
                for text in sentences
                if re.search(rf"{name_in(question)}\b", text)
            ]
            stated = Counter(choice for words in about for choice in words & set(question.choices))
            assert stated == {question.answer: wordings}


def test_a_model_that_ignores_the_names_is_at_chance():
    for task in fact_tasks(4, 12, 4, 0):
        own = [question for question in task.questions if question.split == "test"][:36]
        assert len({question.answer for question in own}) == 36
        assert {len(question.choices) for question in own} == {12}


def test_no_page_has_three_words_in_a_row_of_a_question():
    def triples(text, name):
        words = re.findall(r"\w+", text.replace(name, "X").lower())
        return set(zip(words, words[1:], words[2:], strict=False))

    (task,) = fact_tasks(1, 12, 6, 0)
    written = set().union(*(triples(page.text, page.title) for page in task.pages["train"]))
    assert not any(triples(question.text, name_in(question)) & written for question in task.questions)


def test_the_shipped_stream_never_changes_and_begins_a_longer_one():
    assert fact_tasks(9, 12, 4, 0)[:4] == (made := fact_tasks(4, 12, 4, 0))
    assert hashlib.sha256(repr(made).encode()).hexdigest()[:12] == "a2dc7a2fa523"


@pytest.mark.parametrize("split", ["test", "validation"])
def test_every_page_is_trained_and_the_counted_questions_are_the_same_in_any_order(tiny, split):
    def tasks(order):
        request = Request(["cpt"], "facts", str(tiny("gpt2")), tasks=order, settings={"eval_split": split})
        return {task.name: task for task in make_plan(request).data.tasks}

    forward = tasks(None)
    backward = tasks(list(forward)[::-1])
    assert [len(task.train) for task in forward.values()] == [48, 64, 64, 64]
    roles = [
        (a.role, b.role)
        for n in forward
        for a, b in zip(forward[n].questions, backward[n].questions, strict=True)
    ]
    assert Counter(roles) == {("plain", "plain"): 132, ("new", "stale"): 12, ("stale", "new"): 12}
    assert {question.split for task in forward.values() for question in task.questions} == {split}


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("facts: {wordings: 7}", "wordings"),
        ("facts: {tasks: 9999}", "200"),
        ("facts: {}, train: a.txt", "no `train`"),
    ],
)
def test_sizes_that_cannot_be_made_are_refused(tmp_path, task, cause):
    (tmp_path / "s.yaml").write_text(f"tasks: [{{name: p, {task}}}]")
    with pytest.raises(UserError, match=cause):
        make_plan(Request(["cpt"], str(tmp_path / "s.yaml")))
