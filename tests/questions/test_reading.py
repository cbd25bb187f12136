import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import UserError
from clbench.data.questions import Question, choose_questions, read_questions
from helpers import write_jsonl

ROW = {"question": "Which one?", "A": "cow", "B": "ship", "C": "7", "D": "NA", "answer": "B"}
CLEAN = Question("Which one?", ("cow", "ship", "7", "NA"), "ship")


@pytest.mark.parametrize("answer", ["B", " b ", "(B)", "B.", "ship", "Ship"])
@pytest.mark.parametrize("header", ["a;b;c;d", "Option A;Option B;Option C;Option D"])
def test_an_edited_file_reads_the_same(tmp_path, header, answer):
    rows = f"My quiz\n\nQuestion;{header};ANSWER\nWhich one?;cow;ship;7;NA;{answer}\n;;;;;\nWho?;;;;;Ada\n"
    (tmp_path / "q.csv").write_text(rows)
    assert read_questions(tmp_path / "q.csv", []) == [CLEAN, Question("Who?", (), "Ada")]


def test_choices_may_be_a_list(tmp_path):
    row = {"question": "Which one?", "choices": ["cow", "ship", 7, "NA"], "answer": "ship"}
    assert read_questions(write_jsonl(tmp_path / "q.jsonl", [row]), []) == [CLEAN]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROW | {"answer": 1}, "must be A, B, C or D"),
        (ROW | {"D": "cow"}, "two of its choices"),
        (ROW | {"B": ""}, "must be A, C or D"),
        (ROW | {"answer": ""}, "'answer' is missing"),
        (ROW | {"schema": 2}, "schema 2"),
        (ROW | {"split": "train"}, "test or validation"),
        ({"question": "Which?", "choices": "cow or ship", "answer": "cow"}, "two or more choices"),
        ({"question": "Why?", "answer": "because " * 20}, "80 characters"),
    ],
)
def test_a_faulty_question_is_named(tmp_path, row, cause):
    with pytest.raises(UserError, match=f"record 2: .*{cause}"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", [ROW, row]), [])


def test_choices_under_unknown_names_are_not_taken_for_written_answers(tmp_path):
    row = {"question": "Which one?", "first": "cow", "second": "ship", "answer": "B"}
    with pytest.raises(UserError, match="answers are letters"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", [row]), [])


@given(st.lists(st.integers(0, 40), unique=True, min_size=8), st.randoms())
def test_tuning_and_testing_share_out_the_questions_whatever_their_order(numbers, rng):
    questions = [Question(f"Who is number {number}?", (), "Ada") for number in numbers]
    shuffled = rng.sample(questions, len(questions))
    test, validation = (
        choose_questions({"a": questions, "b": shuffled}, ["a", "b"], split, None)
        for split in ("test", "validation")
    )
    assert test["a"] == test["b"] and validation["a"] == validation["b"]
    assert sorted(test["a"] + validation["a"]) == sorted(questions)


def test_the_task_that_is_trained_last_has_the_new_answer():
    def asked(answer):
        return [Question("Who leads?", (), answer), Question("Where is it?", (), "Oslo")]

    def roles(order):
        chosen = choose_questions(
            {"a": asked("Ada"), "b": asked("Bo"), "c": asked("bo")}, order, "test", None
        )
        return {task: {of.text[:5]: of.role for of in questions} for task, questions in chosen.items()}

    new, stale, plain = ({"Who l": role, "Where": "plain"} for role in ("new", "stale", "plain"))
    assert roles(["a", "b", "c"]) == {"a": stale, "b": new, "c": new}
    assert roles(["c", "b", "a"]) == {"a": new, "b": stale, "c": stale}
    assert roles(["b", "c"]) == {"a": plain, "b": plain, "c": plain}
