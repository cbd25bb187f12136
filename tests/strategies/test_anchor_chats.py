import pytest
import torch

import clbench
from clbench import Example, UserError
from clbench.data.turns import Turn
from clbench.runs.export.exporter import export
from clbench.strategies.parts.chat_writing import UNUSED, write_chats
from clbench.training.context import TaskContext
from helpers import SMALL, SMALL_CHATS, Bench
from models.chat_templates import chat, tiny_backbone

SHORT = SMALL_CHATS | {"max_length": 64, "train_size": 8, "eval_size": 2, "shortcuts": False}


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    """Its prompts open with another token than its plain texts do."""
    folder, tokenizer = tmp_path_factory.mktemp("chat-model"), chat("plain")[0]
    tiny_backbone(tokenizer).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", ["plain", "switched", "always open", "channels"])
def test_a_frame_around_a_question_is_the_templates_own_prompt(name):
    (tokenizer, template), turns = chat(name), [Turn("user", "Why?")]
    before, after, ends = template.frame()
    prompt = template.prompt(turns)
    whole = [*prompt, *template.answer(turns, prompt, Turn("assistant", "So."))]
    assert [*before, *tokenizer.encode("Why?"), *after, *tokenizer.encode("So."), ends[0]] == whole


def test_chats_have_the_models_greedy_answers_and_its_predictions(chats, chat_model):
    model = Bench("anchor", chats, chat_model, **SHORT).model
    torch.manual_seed(0)
    tokens, lengths, draws = write_chats(model, 12, 1000)
    assert len(set(tokens[:, len(model.chat_frame().before)].tolist())) > 6 and len(set(lengths.tolist())) > 1
    for row, length, drawn in zip(tokens.long(), lengths, draws, strict=True):
        row = row[row != UNUSED]
        text = model.tokenizer.decode(row[:length])
        assert text.startswith("<go>user\n") and text.endswith("<end>\n<go>assistant\n")
        assert text.count("<end>") == 1 and model.template.end_of_turn not in row[length:-1]
        expected = model.backbone(row[None]).logits[0, length - 1 : -1].softmax(1)
        assert expected.argmax(1).tolist() == row[length:].tolist()
        drawn = drawn[: len(expected)].long()
        found = torch.zeros_like(expected).scatter_add(1, drawn, torch.full(drawn.shape, 1e-3))
        assert (found - expected).abs().max() < 1.1e-3


@pytest.mark.parametrize("stream", ["chats", "own_general"])
def test_each_step_has_new_chats_that_are_read_as_they_were_written(stream, chat_model, request):
    settings = (SHORT if stream == "chats" else SMALL | {"anchor.budget": 0.5}) | {
        "train_size": 8,
        "batch_size": 4,
    }
    bench = Bench("anchor", request.getfixturevalue(stream), chat_model, **settings)
    bench.train(0)
    ctx, rows, seen = (
        TaskContext(bench.learner, bench.tasks[0].info, 0),
        list(bench.tasks[0].train[:4]),
        set(),
    )
    for ctx.step in range(2):
        added = [row for row in bench.strategy.batch(rows, ctx) if row.is_chat]
        assert sum(sum(row.weights) for row in added) == pytest.approx(4 * ctx.weight(rows))
        read = bench.kind.collate(added[:1]).inputs.input_ids[0]
        assert bench.model.tokenizer.decode(read).startswith("<go>user\n")
        seen |= {row.context for row in added}
    assert len(seen) == 8


def test_its_answers_to_other_questions_drift_less_with_chats(chats, chat_model):
    def drift(settings):
        bench = Bench("anchor", chats, chat_model, **SHORT | {"train_size": 32} | settings)
        torch.manual_seed(1234)
        tokens, lengths, _ = write_chats(bench.model, 32, 1)
        prompts = [tuple(row[:length]) for row, length in zip(tokens.tolist(), lengths, strict=True)]
        unseen = bench.kind.collate([Example((5,), 0, context=prompt) for prompt in prompts]).inputs
        before = bench.model(unseen).logits.detach().log_softmax(1)
        bench.train(0)
        after = bench.model(unseen).logits.detach().log_softmax(1)
        return torch.nn.functional.kl_div(after, before, log_target=True, reduction="batchmean")

    assert drift({}) < 0.6 * drift({"anchor.chats": 0})


def test_chats_share_an_opening_beside_general_text_for_the_same_gradients(chats, chat_model):
    def step(shortcuts):
        bench = Bench("anchor", chats, chat_model, **SHORT | {"shortcuts": shortcuts})
        text, (first, second) = Example((5, 6, 7), -1), bench.tasks[0].train[:2]
        own = Example(second.tokens, -1, context=second.context, is_chat=True)
        batch = bench.kind.collate([text, first, text, own])
        with bench.learner.meter.timing("train"):
            loss = bench.learner.loss(bench.learner.predict(batch.inputs, 0), batch, 1)
        loss.backward()
        return [loss, *(w.grad for w in bench.model.parameters())], bench.model.arguments(batch.inputs)[0]

    (fast, given), (plain, _) = step(True), step(False)
    assert given["opening_length"] >= len("user\n")
    torch.testing.assert_close(fast, plain, rtol=1e-3, atol=1e-4)


def test_a_run_records_its_chats_and_continues_with_them(run_chats, chat_model, tmp_path):
    def run(**arguments):
        return run_chats("anchor", SHORT, model=chat_model, **arguments)

    first = run(tasks="farm", keep_checkpoint=True)
    assert first.strategy_settings["anchor"]["chats"] == 1 and "anchor.chats" not in first.neutral_settings
    (folder,) = (tmp_path / "runs").iterdir()
    continued = run(tasks="farm,sea", continue_from=folder)
    assert continued.training_loss == run(tasks="farm,sea", out=tmp_path / "whole").training_loss
    export(folder, tmp_path / "exported")
    assert (tmp_path / "exported" / "config.json").exists()


def test_samples_and_chats_are_written_in_the_runs_precision(chats, chat_model):
    bench, computed_in = Bench("anchor", chats, chat_model, **SHORT, precision="bf16"), set()
    layer = next(part for part in bench.model.modules() if isinstance(part, torch.nn.Linear))
    layer.register_forward_hook(lambda _, __, output: computed_in.add(output.dtype))
    bench.grow(0)
    task = bench.tasks[0]
    bench.strategy.begin_task(bench.model, task.train, TaskContext(bench.learner, task.info, 0))
    assert len(bench.strategy.chats.tokens) == 8 and computed_in == {torch.bfloat16}


def test_a_run_without_chats_continues_without_them(run_chats, chat_model, tmp_path):
    settings = SHORT | {"anchor.chats": 0, "train_size": 4}
    first = run_chats("anchor", settings, model=chat_model, tasks="farm", keep_checkpoint=True)
    later = clbench.run(tasks="sea", continue_from=first.path, out=tmp_path, quiet=True)
    assert later.tasks == ["farm", "sea"] and later.strategy_settings["anchor"]["chats"] is None


def test_a_model_without_marked_turns_writes_no_chats(chats, chat_model, tiny):
    assert Bench("anchor", chats, tiny("llama"), **SMALL_CHATS).strategy.settings.chats is None
    assert Bench("anchor", chats, chat_model, **SHORT | {"anchor.chats": 0}).strategy.settings.chats is None
    with pytest.raises(UserError, match="needs a model with a chat template"):
        Bench("anchor", chats, tiny("llama"), **SMALL_CHATS | {"anchor.chats": 1})
