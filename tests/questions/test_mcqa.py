import json
from collections import Counter
from itertools import count

import pytest

from clbench import UserError
from clbench.models.instruct import InstructModel
from clbench.runs.mcqa.question_sets import build_question_set
from clbench.runs.mcqa.question_writing import QuestionWriter
from helpers import call, sentences, write_jsonl

PASSAGE = "A passage that is long enough to be asked about, since short ones are dropped. " * 2


class Scripted:
    """Stands in for the instruct model, with an iterator of replies for each of the three requests."""

    def __init__(self, questions=None, answers=None, guesses=None):
        self.questions = iter(questions or (f"What is thing {n} for?" for n in count()))
        self.answers = iter(answers or (f"truth {n}." for n in count()))
        self.guesses = iter(guesses or (f"Guess g{n}" for n in count()))

    def reply(self, chats, max_tokens, temperature=0):
        asking = [chat[-1].endswith("cannot see it.") for chat in chats]
        return [next(self.guesses if temperature else self.questions if a else self.answers) for a in asking]


def test_malformed_and_repeated_items_are_dropped():
    questions = [
        "Q: Why is it so?",
        "why is it SO?",
        "It is so.",
        "What does the passage say?",
        "Who is he then?",
    ]
    guesses = ["Tides", "tides.", "Because of rain", "It was cut o…", "Wind", "Frost"]
    writer = QuestionWriter(Scripted(questions, ["Because of rain. And more.", ""], guesses), seed=0)
    (question,) = writer.write([PASSAGE] * 5 + ["Short."])
    assert question.text == "Why is it so?" and question.answer == "Because of rain"
    assert set(question.choices) == {"Because of rain", "Tides", "Wind", "Frost"}
    reasons = [
        "repeated question",
        "no question",
        "needs the passage",
        "no short answer",
        "document too short",
    ]
    assert writer.dropped == dict.fromkeys(reasons, 1)


def test_an_item_without_three_distinct_false_answers_is_dropped():
    writer = QuestionWriter(Scripted(guesses=["Tides", "Wind"] * 9), seed=0)
    assert (list(writer.write([PASSAGE])), writer.dropped) == ([], {"too few distinct false answers": 1})


def test_a_written_set_is_balanced_marked_and_asked(tiny, tmp_path, monkeypatch, run_language):
    monkeypatch.setattr(InstructModel, "reply", Scripted().reply)
    corpus = write_jsonl(tmp_path / "farm.jsonl", [{"text": text} for text in sentences("farm", 40, 40)])
    file, model = tmp_path / "asked.jsonl", str(tiny("llama"))
    assert build_question_set(str(corpus), None, model, file, 12, 0, []) == (12, {})
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    assert Counter(row["answer"] for row in rows) == dict.fromkeys("ABCD", 3)
    assert all(row[row["answer"]].startswith("Truth") and row["model_written"] == model for row in rows)
    with pytest.raises(UserError, match="may hold your edits"):
        build_question_set(str(corpus), None, model, file, 12, 0, [])

    (tmp_path / "s.yaml").write_text("tasks: [{name: farm, train: farm.jsonl, questions: asked.jsonl}]")
    result = run_language("cpt", stream=tmp_path / "s.yaml")
    assert len(result.scores[0]["farm"].right_with_passage) == len(result.scores[1]["farm"].right) > 6
    assert any("model-written" in note for note in result.notes)


def test_a_model_that_writes_nothing_usable_leaves_no_file(tiny, corpora, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = tiny("llama", max_position_embeddings=1024)
    status, _, err = call(capsys, "mcqa", corpora, "--task", "farm", "--model", model, "--count", 1)
    assert status == 2 and "wrote no usable question" in err
    assert not list(tmp_path.iterdir())
