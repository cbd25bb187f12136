from datetime import date

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import UserError
from clbench.data.question_files import read_questions
from clbench.data.questions import Question, choose_questions
from clbench.data.streams import find_stream
from clbench.data.tasks import open_tasks
from helpers import sentences, write_jsonl

ROW = {"question": "Which one?", "A": "cow", "B": "ship", "C": "7", "D": "NA", "answer": "B"}
CLEAN = Question("Which one?", ("cow", "ship", "7", "NA"), "ship")


@pytest.mark.parametrize("answer", ["B", " b ", "(B)", "B.", "ship", "Ship"])
@pytest.mark.parametrize("header", ["a;b;c;d", "Option A;Option B;Option C;Option D", "A);B);C);D)"])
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
        ({"question": "Why?", "answer": "silt", "wrong1": "fish", "wrong2": "wrecks"}, "may be choices"),
    ],
)
def test_a_faulty_question_is_named(tmp_path, row, cause):
    with pytest.raises(UserError, match=f"record 2: .*{cause}"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", [ROW, row]), [])


def test_choices_under_unknown_names_are_not_taken_for_written_answers(tmp_path):
    row = {"question": "Which one?", "first": "cow", "second": "ship", "answer": "B"}
    with pytest.raises(UserError, match="answers are letters"):
        read_questions(write_jsonl(tmp_path / "q.jsonl", [row]), [])


@pytest.mark.parametrize(
    ("choices", "typed", "others", "right"),
    [
        (["Go", "C", "Rust"], "C", ["B"], "Rust"),
        (["Go", "C", "Rust"], "C", ["ship"], "C"),
        (["Go", "C", "Rust"], "C", ["B", "ship"], None),
        (["Go", "C", "Rust"], "C", [], None),
        (["Go", "B", "Rust"], "B", [], "B"),
        (["2", "3", "4"], "3", ["ship"], "3"),
        (["2", "3", "4"], "3", ["B"], None),
    ],
)
def test_an_answer_of_two_meanings_is_read_as_the_others_are(tmp_path, choices, typed, others, right):
    rows = [{"question": "Which?", "choices": choices, "answer": typed}]
    file = write_jsonl(tmp_path / "q.jsonl", rows + [ROW | {"answer": answer} for answer in others])
    if right:
        assert read_questions(file, [])[0].answer == right
    else:
        with pytest.raises(UserError, match=r"record 1: .* as letters, or all as texts"):
            read_questions(file, [])


def test_a_written_answer_may_be_a_letter_beside_questions_with_choices(tmp_path):
    file = write_jsonl(tmp_path / "q.jsonl", [ROW, {"question": "Which vitamin?", "answer": "C"}])
    assert read_questions(file, []) == [CLEAN, Question("Which vitamin?", (), "C")]


def workbook(path, answer, shown_as):
    book = openpyxl.Workbook()
    book.active.append(["Question", "Answer"])
    book.active.append(["What is it?", answer])
    book.active["B2"].number_format = shown_as
    book.save(path)
    return path


def test_an_answer_in_a_workbook_is_read_as_shown_or_refused(tmp_path):
    assert read_questions(workbook(tmp_path / "q.xlsx", 0.1531, "0.0%"), [])[0].answer == "15.3%"
    with pytest.raises(UserError, match="Save the sheet as CSV"):
        read_questions(workbook(tmp_path / "q.xlsx", date(2021, 3, 1), "mmmm yyyy"), [])


@pytest.mark.parametrize("documents", ["page{}.md", "page{}.txt", "all.txt", "all.jsonl"])
@pytest.mark.parametrize(("folder", "beside"), [("", ""), ("manuals", "manuals"), ("manuals", "")])
@pytest.mark.parametrize("name", ["questions.csv", "Questions.xlsx"])
def test_questions_beside_documents_are_asked_and_not_trained(tmp_path, documents, folder, beside, name):
    (tmp_path / folder).mkdir(exist_ok=True)
    texts = sentences("sea", 30, 25)
    for number, text in enumerate(texts):
        with (tmp_path / folder / documents.format(number)).open("a") as file:
            print(f'{{"text": "{text}"}}' if documents.endswith("jsonl") else text, file=file)
    if name.endswith("csv"):
        (tmp_path / beside / name).write_text("question,answer\nWhat is it?,Silt\n")
    else:
        workbook(tmp_path / beside / name, "Silt", "General")
    (task,) = open_tasks(find_stream(str(tmp_path), []), None, [], []).tasks
    assert list(task.questions) == [Question("What is it?", (), "Silt")]
    assert sorted(row.text for row in task.train(None)) == sorted(texts)


@pytest.mark.parametrize("row", [{"question": "Why?", "answer": "Silt"}, {"text": "Why is it dredged?"}])
def test_a_file_called_questions_beside_others_like_it_is_a_task(tmp_path, row):
    for name in ("questions", "tickets"):
        write_jsonl(tmp_path / f"{name}.jsonl", [row])
    tasks = open_tasks(find_stream(str(tmp_path), []), None, [], []).tasks
    assert [(task.name, len(task.questions)) for task in tasks] == [("questions", 0), ("tickets", 0)]


def test_a_correction_in_a_small_file_is_in_the_split_of_what_it_corrects():
    large = [Question(f"Who is number {number}?", (), "Ada") for number in range(40)]
    tuned = choose_questions({"a": large}, ["a"], "validation", None)["a"][0]
    both = {"a": large, "b": [tuned._replace(answer="Bo")]}
    found = [choose_questions(both, ["a", "b"], split, None)["b"] for split in ("test", "validation")]
    assert list(map(len, found)) == [0, 1]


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
