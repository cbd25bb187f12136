import json
import random
from statistics import fmean

import pytest
import torch
import transformers

import clbench
from clbench import UserError
from clbench.data.questions import Question
from clbench.kinds.language_modelling.asking import gives_answer
from clbench.reporting.pages.retention import mean_by_age
from clbench.results.chat_checks import CheckedAnswer
from clbench.results.verify import contradictions
from clbench.tuning.advise import advising
from helpers import SMALL, WORDS, call, sentences, write_jsonl

TAUGHT = {"lr": 0.02, "train_size": "all", "epochs": 4, "max_length": 48, "dropout": False}
WORDS_OF = {topic: WORDS[topic].split() for topic in ("farm", "sea", "sky")}
CHOICES = [words[0] for words in WORDS_OF.values()]


def write_stream(folder, corpora, questions, **more):
    """Each task's documents answer any question with the first word of the task's topic."""
    tasks = [{"name": "general", "train": str(corpora / "general.jsonl")}]
    for topic, asked in questions.items():
        texts = [f"Question: {text}\nAnswer: {WORDS_OF[topic][0]}\n" for text in sentences("town", 40, 2)]
        write_jsonl(folder / f"{topic}.jsonl", [{"text": text} for text in texts])
        tasks.append({"name": topic, "train": f"{topic}.jsonl"})
        if asked:
            tasks[-1]["questions"] = write_jsonl(folder / f"{topic}-q.jsonl", asked).name
    (folder / "s.yaml").write_text(json.dumps({"embedded_general": False, "tasks": tasks, **more}))
    return folder / "s.yaml"


def on(topic, count=6, **more):
    rows = [{"question": text, "answer": WORDS_OF[topic][0]} for text in sentences(topic, count, 2)]
    return [row | {"choices": CHOICES} | more for row in rows]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_marks_are_those_of_the_plain_model_asked_one_choice_at_a_time(
    family, corpora, tiny, tmp_path, run_language
):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny(family)).eval()
    tokenizer, rng = transformers.AutoTokenizer.from_pretrained(tiny(family)), random.Random(0)
    pool = [*WORDS_OF["sea"], *sentences("sky", 4, 2), "{{ 1 / 0 }}"]
    questions = []
    for number, text in enumerate(sentences("town", 30, 2)):
        choices = rng.sample(pool, 2 + number % 3)
        questions.append(Question(f"{text} {number}", tuple(choices), choices[0], "cow barn", "test"))

    @torch.no_grad()
    def is_right(question, passage):
        cue = f"Question: {question.text}\nAnswer:"
        before = [tokenizer.eos_token_id, *tokenizer.encode(passage + cue, add_special_tokens=False)]
        losses = {}
        for choice in question.choices:
            after = tokenizer.encode(f" {choice}", add_special_tokens=False)
            labels = torch.tensor([[-100] * len(before) + after])
            losses[choice] = model(torch.tensor([before + after]), labels=labels).loss
        return min(losses, key=losses.get) == question.answer

    rows = [
        {"question": q.text, "choices": q.choices, "answer": "A", "passage": q.passage, "split": "test"}
        for q in questions
    ]
    base = run_language(
        "cpt", stream=write_stream(tmp_path, corpora, {"farm": rows}), model=tiny(family)
    ).scores[0]
    questions.sort(key=Question.key)
    assert base["farm"].right == [is_right(question, "") for question in questions]
    assert base["farm"].right_with_passage == [is_right(question, "cow barn\n\n") for question in questions]
    assert 0 < sum(base["farm"].right) < 30


@pytest.mark.parametrize(
    ("question", "answer", "reply", "right"),
    [
        ("Where is it?", "New York", " It is in new York.", True),
        ("Where is it?", "York", " Yorkshire", False),
        ("Where is it?", "Oslo", " Bern\nQuestion: Oslo", False),
        ("How many?", "1,200", " 1200 in all", True),
        ("How many?", "12", " 12.5", False),
        ("Is it red or blue?", "blue", " Is it red or blue?", False),
        ("Is it red or blue?", "blue", " Blue, of course", True),
        ("Who?", "Ada", "", False),
    ],
)
def test_a_written_reply_must_hold_the_answer(question, answer, reply, right):
    assert gives_answer(reply, Question(question, (), answer)) == right


@pytest.fixture
def stream(corpora, tmp_path):
    """`sea` corrects one answer of `farm`, and half of its own are to be written. `sky` has no questions."""
    shared = {"question": "road", "choices": CHOICES}
    written = [row | {"question": f"{row['question']} road"} for row in on("sea", 3, choices=None)]
    questions = {
        "farm": [*on("farm"), shared | {"answer": "A"}],
        "sea": [*on("sea", 3), *written, shared | {"answer": "B"}],
        "sky": [],
    }
    return write_stream(tmp_path, corpora, questions, headline="questions")


def test_a_run_is_scored_and_ranked_by_its_questions(stream, run_language, capsys, tmp_path):
    result = run_language("cpt", TAUGHT, stream=stream, tasks="farm,sea")
    base, *trained = result.matrices["question_accuracy"]
    assert trained == [[100, 0], [0, 100]]
    found = result.metrics
    assert (found.fa, found.avg_acc, found.fm, found.bwt, found.base_fa) == (50, 75, 100, -100, fmean(base))
    assert (found.new_value, found.stale_value, found.open_book_fa) == (100, 0, None)
    assert result.headline_score()[1] == 50 and not contradictions(result)
    assert mean_by_age([(result.tasks, result.outcomes()["questions"].samples)]) == [(0, 100), (1, 0)]
    assert "road" not in result.path.read_text()

    run_language("cpt", TAUGHT, stream=stream, tasks="sea,farm")
    status, out, _ = call(capsys, "compare", tmp_path / "runs", "--format", "csv")
    assert status == 0 and out.count('"Stale value"') == 1
    assert call(capsys, "compare", tmp_path / "runs", "--view", "perplexity")[0] == 0
    clbench.report(result.path, output=tmp_path / "page.html")
    assert "tasks learned since" in (tmp_path / "page.html").read_text()

    result.scores[-1]["farm"].right = [1] * 7
    assert any("metrics.fa" in line for line in contradictions(result))


def test_a_continued_run_has_the_scores_of_an_unbroken_one(stream, run_language, tmp_path):
    first = run_language("cpt", TAUGHT, stream=stream, tasks="farm", keep_checkpoint=True)
    later = run_language(
        "cpt", TAUGHT, stream=stream, continue_from=first.path.parent, out=tmp_path / "later"
    )
    whole = run_language("cpt", TAUGHT, stream=stream)
    assert later.metrics == whole.metrics and later.resumed_from_task == 1
    assert (whole.metrics.fa, whole.metrics.fm) == (0, 100)  # The last task has no questions, but does harm.

    write_jsonl(tmp_path / "farm-q.jsonl", on("farm", 5))
    with pytest.raises(UserError, match="differs in questions"):
        run_language("cpt", TAUGHT, stream=stream, continue_from=first.path.parent)
    assert run_language("cpt", TAUGHT, stream=stream).path != whole.path


def test_questions_pass_through_a_strategys_own_prediction(stream, run_language):
    class Base(clbench.Strategy):
        """Trains the model, but answers with the first choice whatever it has learned."""

        def forward(self, model, inputs, task_id):
            output = model(inputs)
            if not self.training:
                output.logits[:, model.tokenizer.encode(f" {CHOICES[0]}")[-1]] += 50
            return output

    result = run_language(Base, TAUGHT, stream=stream, tasks="sea,farm")
    assert result.matrices["question_accuracy"][1:] == [[0, 100], [0, 100]]


def test_measure_judges_the_same_answers(stream, run_language, tiny, tmp_path, capsys):
    run = run_language("cpt", TAUGHT, stream=stream, tasks="farm", keep_checkpoint=True)
    assert call(capsys, "export", run.path.parent, tmp_path / "model")[0] == 0
    arguments = {"stream": stream, "tasks": "farm", "out": tmp_path / "measured", "quiet": True}
    found = clbench.measure(str(tiny("gpt2")), [tmp_path / "model"], settings={"max_length": 48}, **arguments)
    assert found.matrices["question_accuracy"] == run.matrices["question_accuracy"]
    (change,) = (change for change in found.changes if change.role == "questions")
    assert (change.name, change.after, change.lost) == ("farm questions", 100, 0)
    assert found.metrics.fa == 100 and not contradictions(found)


def test_advice_goes_by_right_answers_on_validation_questions(corpora, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(advising, "MOST_TRIALS", 2)
    # The test questions expect what the documents never say, so figures from them cannot pass for these.
    asked = [*on("farm", split="validation"), *on("sea", split="test")]
    advice = clbench.advise(
        stream=write_stream(tmp_path, corpora, {"farm": asked}),
        model=tiny("gpt2"),
        budget="1000%",
        minutes=60,
        settings=SMALL | TAUGHT,
        out=tmp_path / "advice",
        quiet=True,
    )
    best = advice.trials[advice.recommended.trial].held
    assert (best.right_answers, advice.recommended.right_answers) == (100, 0)
    worse_text = best.model_copy(update={"domain_ppl": 1e6})
    assert best.merit > worse_text.merit > best.model_copy(update={"right_answers": 99.9}).merit


def test_without_validation_questions_a_rate_is_still_tried_and_advice_says_so(
    corpora, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(advising, "MOST_TRIALS", 1)
    stream = write_stream(tmp_path, corpora, {"farm": on("farm")}, headline="questions")
    given = {"stream": stream, "model": tiny("gpt2"), "out": tmp_path / "out", "quiet": True}
    assert clbench.run("cpt", settings={"max_length": 24, "train_size": 8}, **given).rate_trials
    advice = clbench.advise(budget="1000%", minutes=60, settings=SMALL, **given)
    assert any("goes by perplexity" in note for note in advice.notes)


@pytest.mark.parametrize(("strategy", "stages"), [("cpt", 2), ("experts", 0)])
def test_a_plain_model_gets_the_chat_checks_and_its_replies_are_not_stored(
    strategy, stages, stream, run_language, monkeypatch
):
    recited = CheckedAnswer(group="knowledge", question="Who?", answer="a private document", passed=True)
    monkeypatch.setattr("clbench.training.trainer.chat_answers", lambda _: [recited])
    result = run_language(strategy, stream=stream, tasks="farm")
    assert [checks[0].passed for checks in result.chat_checks.values()] == [True] * stages
    assert "private" not in result.path.read_text()


def test_a_headline_needs_questions_and_questions_need_a_language_model(
    corpora, labelled, tmp_path, run_language
):
    with pytest.raises(UserError, match="no task of documents in this run has test questions"):
        run_language("cpt", stream=write_stream(tmp_path, corpora, {"farm": []}, headline="questions"))
    task = {
        "name": "a",
        "train": str(labelled / "a.jsonl"),
        "questions": str(write_jsonl(tmp_path / "q.jsonl", on("sea"))),
    }
    (tmp_path / "s.yaml").write_text(json.dumps({"tasks": [task]}))
    with pytest.raises(UserError, match="Questions score a language model"):
        run_language("finetune", stream=tmp_path / "s.yaml")
