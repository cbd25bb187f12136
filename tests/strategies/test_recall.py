"""`anchor.openings`: the model writes out the documents that it has learned, from their first tokens."""

import pytest

from clbench import UserError
from clbench.training.context import TaskContext
from helpers import SMALL, WORDS, Bench, write_jsonl

LEARNED = SMALL | {"lr": 0.02, "epochs": 40, "train_size": "all", "withhold": False, "anchor.strength": 0}


@pytest.fixture
def pages(tmp_path, corpora):
    """Each page is its task's words in a ring, so its first word tells all the rest."""
    for topic in ("farm", "sea"):
        words = WORDS[topic].split()
        rows = [{"text": " ".join(words[start:] + words[:start])} for start in range(len(words))]
        write_jsonl(tmp_path / "pages" / f"{topic}.jsonl", rows)
    (tmp_path / "pages" / "general.jsonl").write_bytes((corpora / "general.jsonl").read_bytes())
    return tmp_path / "pages"


def test_only_the_openings_are_kept_and_the_pages_come_back_from_them(pages, tiny):
    bench = Bench("anchor", pages, tiny("gpt2"), **LEARNED | {"anchor.openings": 2, "anchor.recall": 0.5})
    bench.train(0)
    windows, recall = {window.tokens for window in bench.tasks[0].train}, bench.strategy.recall
    kept = {name: value.tolist() for name, value in recall.state_dict().items() if value.numel()}
    assert kept == {
        "openings": [list(opening) for opening in sorted({window[:2] for window in windows})],
        "length": max(map(len, windows)),
    }

    bench.grow(1)
    ctx, rows = TaskContext(bench.learner, bench.tasks[1].info, 0), list(bench.tasks[1].train)
    bench.strategy.begin_task(bench.model, bench.tasks[1].train, ctx)
    recalled = [
        row for ctx.step in range(4) for row in bench.strategy.batch(rows, ctx) if len(row.context) == 2
    ]
    assert len({(*row.context, *row.tokens) for row in recalled} & windows) >= len(windows) - 1
    assert {weight for row in recalled for weight in row.weights} == {0.5}


def test_an_earlier_task_is_kept(pages, run_language):
    def first_task(settings):
        return run_language("anchor", LEARNED | settings, stream=pages).matrices["perplexity"][-1][0]

    assert first_task({"anchor.openings": 1}) < first_task({}) / 3


def test_conversations_are_refused(run_chats):
    with pytest.raises(UserError, match="needs a stream of documents"):
        run_chats("anchor", {"anchor.openings": 2})
