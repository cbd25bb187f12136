import pytest

from clbench import UserError
from clbench.models.instruct import InstructModel
from clbench.strategies.parts.titles import title_from
from helpers import SMALL, Bench, save_tiny_model

DOCUMENT = "The harbour dredges its channel every spring, because floods leave silt."


@pytest.mark.parametrize(
    ("reply", "title"),
    [
        ('Title: "Harbour upkeep."\nIt tells how', "Harbour upkeep"),
        ("**Subject**: Ports", "Ports"),
        ("one two three four five six seven eight nine", "one two three four five six seven eight"),
        ("Harbour dredges ITS channel", ""),
        ("", ""),
    ],
)
def test_a_title_is_short_and_never_quotes_its_document(reply, title):
    assert title_from(reply, DOCUMENT) == title


def test_only_untitled_documents_get_a_written_title_as_context(corpora, tiny, monkeypatch):
    asked, seen = [], {0: set(), 1: set()}
    monkeypatch.setattr(
        InstructModel, "reply", lambda _, chats, __: asked.extend(chats) or ["oak fern"] * len(chats)
    )
    bench = Bench("cacpt", corpora, tiny("gpt2"), **SMALL | {"cacpt.title_model": str(tiny("llama"))})
    collate = bench.kind.collate

    def watching(windows):
        for window in windows:
            seen[window.task].add(bench.model.tokenizer.decode(window.context).strip())
        return collate(windows)

    monkeypatch.setattr(bench.kind, "collate", watching)
    bench.train(0, 1)
    assert seen == {0: {"cow barn"}, 1: {"oak fern"}}
    assert len(asked) == len({window.document for window in bench.tasks[1].train})


def test_titles_are_written_once_and_always_counted(run_language, tiny, monkeypatch):
    writer = {"cacpt.title_model": str(tiny("llama", max_position_embeddings=512))}
    plain, first = (run_language("cacpt", settings, tasks="sea") for settings in ({}, writer))
    monkeypatch.setattr(InstructModel, "reply", lambda *_: pytest.fail("written again"))
    again = run_language("cacpt", writer, tasks="sea", overwrite=True)
    assert again.scores == first.scores
    assert again.cost.tokens_processed == first.cost.tokens_processed > 3 * plain.cost.tokens_processed


def test_a_title_model_that_cannot_serve_is_refused_before_training(run_language, tmp_path):
    model = save_tiny_model("gpt2", tmp_path / "base")
    (model / "chat_template.jinja").unlink()
    for name, cause in {model: "not an instruct model", "./nowhere": "does not exist"}.items():
        with pytest.raises(UserError, match=cause):
            run_language("cacpt", {"cacpt.title_model": str(name)}, tasks="farm,sea")
    assert not list(tmp_path.rglob("state.json"))
