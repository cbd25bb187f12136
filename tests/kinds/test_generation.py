import json
import shutil
from itertools import cycle
from operator import itemgetter

import pytest
import torch
import transformers
from more_itertools import map_reduce

from clbench import Output, Strategy, UserError, load_result
from clbench.data.turns import Turn
from clbench.models.chat_template import ChatTemplate
from clbench.reporting.grouping import protocol
from clbench.results.answers import read_answers
from clbench.results.generation import Flips
from clbench.results.verify import contradictions
from clbench.runs.export.exporter import export
from helpers import SMALL_CHATS, Bench, call, sentences, write_jsonl
from models.families import save_family

CHAT = (
    "{{ bos_token }}{% for m in messages %}<cls>{{ m.role }}\n{{ m.content }}<pad>\n{% endfor %}"
    "{{ '<cls>assistant\n' if add_generation_prompt else '' }}"
)
LEARNS = {"epochs": 24, "lr": 0.005, "dropout": False}


@pytest.fixture(scope="module")
def models(tiny, tmp_path_factory):
    """With a template of its own, whose turns end in <pad>; with none; and an encoder-decoder."""
    folders = {name: tmp_path_factory.mktemp(name) / "model" for name in ("chat", "plain", "t5")}
    for name, template in {"chat": CHAT, "plain": None, "t5": None}.items():
        shutil.copytree(tiny("bert" if name == "t5" else "llama", max_position_embeddings=256), folders[name])
        (folders[name] / "chat_template.jinja").unlink()
        if template:
            (folders[name] / "chat_template.jinja").write_text(template)
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2}
    size = json.loads((folders["t5"] / "config.json").read_text())["vocab_size"]
    config = transformers.T5Config(
        **sizes, vocab_size=size, eos_token_id=0, pad_token_id=1, decoder_start_token_id=1
    )
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folders["t5"])
    transformers.GenerationConfig(do_sample=True, repetition_penalty=5.0, min_new_tokens=3).save_pretrained(
        folders["chat"]
    )
    return folders


def bench_of(messages, model, tmp_path, **settings):
    """Every row ends in the same `messages`, after a system message of its own."""
    rows = [{"system": system, "messages": messages} for system in sentences("general", 30, 3)]
    stream = write_jsonl(tmp_path / "stream" / "task.jsonl", rows).parent
    write_jsonl(stream / "general.jsonl", [{"text": text} for text in sentences("general", 30)])
    return Bench("finetune", stream, model, **SMALL_CHATS | {"max_length": 100} | settings)


def dialogue(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("model", "trained"),
    [
        ("chat", ["ship<pad>moon star<pad>"]),
        ("plain", [" ship<eos> moon star<eos>"]),
        ("t5", ["ship<eos>", "moon star<eos>"]),
    ],
)
def test_the_loss_covers_every_answer_and_its_end_and_nothing_else(model, trained, models, tmp_path):
    bench = bench_of(dialogue("cow", "ship", "hay <eos> barn", "moon star"), models[model], tmp_path)
    decode, examples = bench.model.tokenizer.decode, bench.tasks[0].train[: len(trained)]
    assert [decode(bench.kind.collate([example]).targets) for example in examples] == trained
    last = bench.kind.collate(examples[-1:]).inputs.input_ids[0].tolist()
    # <eos> is BOS too. The one that the user quotes is only text.
    assert last.count(0) == {"chat": 1, "plain": 2, "t5": 1}[model]
    assert "hay <eos> barn" in decode(last)


def test_a_template_that_rewrites_earlier_answers_gives_an_example_for_each(models, tmp_path):
    folder = shutil.copytree(models["chat"], tmp_path / "model")
    forgetful = CHAT.replace(
        "{{ m.content }}", "{{ m.content if loop.last or m.role != 'assistant' else '-' }}"
    )
    (folder / "chat_template.jinja").write_text(forgetful)
    bench = bench_of(dialogue("cow", "ship", "hay", "moon"), folder, tmp_path)
    assert [bench.model.tokenizer.decode(e.tokens) for e in bench.tasks[0].train[:2]] == [
        "ship<pad>",
        "moon<pad>",
    ]


def test_a_long_prompt_is_cut_in_the_middle_and_counted_but_no_answer_is(models, tmp_path):
    answer = " ".join(["moon"] * 60)
    bench = bench_of(
        dialogue("wave", "salt", f"cow {'hay ' * 5000}barn", answer), models["chat"], tmp_path, max_length=56
    )
    example, decode = bench.tasks[0].eval[0], bench.model.tokenizer.decode
    assert 50 <= len(example.context) <= 56
    assert decode(example.context).partition("<cls>user\n")[2].startswith("cow hay")
    assert decode(example.context).endswith("hay barn<pad>\n<cls>assistant\n")
    assert decode(example.tokens) == f"{answer}<pad>"
    assert any(
        "prompts were cut" in note and "3 scored answers are longer" in note for note in bench.plan.notes
    )
    with pytest.raises(UserError, match="template alone takes"):
        bench_of(dialogue("cow", "hay"), models["chat"], tmp_path, max_length=8)


def test_a_template_s_date_is_fixed_and_its_refusal_is_reported(models):
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["chat"])
    tokenizer.chat_template = (
        "{{ strftime_now('%Y') }}{{ raise_exception('No system') if messages[0].role == 'system' }}" + CHAT
    )
    template = ChatTemplate(tokenizer, for_encoder=False)
    assert tokenizer.decode(template.prompt([Turn("user", "cow")])).startswith("2025")
    with pytest.raises(UserError, match="open with system, user: No system"):
        template.prompt([Turn("system", "hay"), Turn("user", "cow")])


@torch.no_grad()
def plain_scores(folder, line):
    """The answer, and the loss of the right one, by transformers alone."""
    is_t5 = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    model = (
        transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    ).from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(line.messages, add_generation_prompt=True, return_tensors="pt")[
        "input_ids"
    ]
    written = model.generate(prompt, attention_mask=torch.ones_like(prompt))[
        0, 0 if is_t5 else prompt.shape[1] :
    ]
    if is_t5:
        assert prompt.tolist() == [tokenizer(line.messages[0]["content"]).input_ids]
        labels = torch.tensor([[*tokenizer.encode(line.references[0], add_special_tokens=False), 0]])
        loss = model(prompt, labels=labels).loss * labels.shape[1]
    else:
        whole = [*line.messages, {"role": "assistant", "content": line.references[0]}]
        tokens = tokenizer.apply_chat_template(whole, return_tensors="pt")["input_ids"][:, :-1]
        labels = tokens.masked_fill(torch.arange(tokens.shape[1]) < prompt.shape[1], -100)
        loss = model(tokens, labels=labels).loss * (tokens.shape[1] - prompt.shape[1])
    return tokenizer.decode(written, skip_special_tokens=True).strip(), loss.item()


@pytest.mark.parametrize(
    ("model", "strategy"), [("chat", "finetune"), ("plain", "llama_pro"), ("t5", "finetune"), ("t5", "lora")]
)
def test_an_export_answers_through_transformers_as_in_the_run(model, strategy, models, run_chats, tmp_path):
    arguments = {"settings": {"max_length": 48, "epochs": 3}, "model": models[model], "keep_checkpoint": True}
    first = run_chats(strategy, tasks="farm", **arguments)
    result = run_chats(strategy, tasks="farm,sky", continue_from=first.path, **arguments)
    export(result.path, tmp_path / "exported")
    assert (contradictions(result), result.resumed_from_task, bool(result.general)) == ([], 1, model != "t5")
    for line in list(read_answers(result.path.parent))[::3]:
        answer, loss = plain_scores(tmp_path / "exported", line)
        assert line.answers["after sky"] == answer
        assert result.scores[-1][line.task].loss[line.row] == pytest.approx(loss, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom", "gemma2", "opt", "t5"])
def test_answers_are_the_same_at_any_batch_size_and_without_shortcuts(family, models, chats, tmp_path):
    folder = (
        models["t5"]
        if family == "t5"
        else save_family(family, models["plain"], tmp_path, initializer_range=0.5)
    )
    settings = SMALL_CHATS | {"max_length": 40, "eval_size": 6}
    benches = [
        Bench("finetune", chats, folder, **settings, micro_batch_size=n, shortcuts=n > 4) for n in (1, 4, 6)
    ]
    alone, together, fast = (bench.score(0).answers for bench in benches)
    assert alone == together == fast
    assert family in ("t5", "gemma2") or len(set(alone)) > 1


def test_a_cache_of_another_layout_only_turns_fast_answers_off(models, chats, tmp_path):
    folder = save_family("gpt2", models["plain"], tmp_path, add_cross_attention=True)
    bench = Bench("finetune", chats, folder, **SMALL_CHATS | {"max_length": 40})
    assert "fast answers" not in {shortcut.name for shortcut in bench.learner.shortcuts}
    assert len(bench.score(0).answers) == len(bench.tasks[0].eval)


@pytest.mark.parametrize("model", ["chat", "t5"])
def test_scoring_reads_each_prompt_once(model, models, chats, monkeypatch):
    bench = Bench("finetune", chats, models[model], **SMALL_CHATS | {"max_length": 40})
    (batch,) = (batch for _, batch in bench.kind.batches(bench.tasks[0].eval))
    widths, embed = [], torch.nn.functional.embedding

    def counted(tokens, weight, *rest):
        if weight is bench.model.backbone.get_input_embeddings().weight:
            widths.append(tokens.shape[1])
        return embed(tokens, weight, *rest)

    monkeypatch.setattr(torch.nn.functional, "embedding", counted)
    bench.score(0)
    shortest = min(len(example.context) for example in batch.examples)
    assert sum(width >= shortest for width in widths) == 1
    assert widths[-1] == 1  # It did go on to write answers.


@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox"])
def test_a_shared_opening_is_read_once_for_the_same_loss_and_gradients(family, models, chats, tmp_path):
    def step(shortcuts):
        bench = Bench("finetune", chats, folder, **SMALL_CHATS | {"max_length": 40}, shortcuts=shortcuts)
        batch = bench.kind.collate(list(bench.tasks[0].train[:4]))
        with bench.learner.meter.timing("train"):
            loss = bench.learner.loss(bench.learner.predict(batch.inputs, 0), batch, 1)
        loss.backward()
        return (
            [loss, *(w.grad.to_dense() for w in bench.model.parameters())],
            bench.learner.meter.cost.tokens_processed,
            bench,
        )

    folder = save_family(family, models["chat"], tmp_path)
    (fast, fewer, bench), (plain, tokens, _) = step(True), step(False)
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-5)
    assert tokens - fewer >= 3 * len(bench.model.tokenizer.encode("<eos><cls>user\n"))
    assert {"shared opening", "fast answers"} <= {shortcut.name for shortcut in bench.learner.shortcuts}


def test_a_strategy_s_own_forward_decides_every_token(run_chats, tiny):
    class Stubborn(Strategy):
        def forward(self, model, inputs, task_id):
            output = model(inputs)
            bias = torch.zeros(output.logits.shape[1]).index_fill(
                0, torch.tensor(model.tokenizer.encode(" owl")), 30
            )
            return Output(output.logits + bias, output.features)

    result = run_chats(Stubborn, tasks="farm")
    assert {line.answers["after farm"] for line in read_answers(result.path.parent)} == {"owl owl owl owl"}


def test_plain_training_forgets_and_the_result_counts_it_without_any_text(run_chats, capsys):
    result = run_chats("finetune", LEARNS | {"max_new_tokens": 5})
    assert result.matrices["exact_match"] == [[0, 0, 0], [100, 0, 0], [0, 100, 0], [0, 0, 100]]
    expected = {
        "fa": 100 / 3,
        "avg_acc": (100 + 50 + 100 / 3) / 3,
        "fm": 100,
        "bwt": -100,
        "answers_lost": 8,
        "answers_gained": 0,
    }
    assert result.metrics.model_dump(include=set(expected)) == pytest.approx(expected)
    assert "barn" not in result.path.read_text()
    assert list(result.matrix().columns) == result.tasks
    status, out, _ = call(capsys, "compare", result.path)
    assert (status, "33.3" in out) == (0, True)

    answers = result.path.with_name("answers.jsonl")
    lines = answers.read_text().splitlines(keepends=True)
    answers.write_text("".join(lines).replace('"after farm":"cow barn"', '"after farm":"hay"', 1))
    assert contradictions(load_result(result.path)) == [
        "answers.jsonl: row 0 of farm (after farm) has other scores"
    ]
    answers.write_text("".join(lines[1:]))
    assert contradictions(load_result(result.path)) == ["answers.jsonl lacks 4 of the scored answers"]
    assert contradictions(run_chats("finetune", LEARNS | {"max_new_tokens": 5}, overwrite=True)) == []


def test_a_headline_is_part_of_the_protocol(run_chats, chats, tmp_path):
    results = []
    for headline in ("headline: rouge_l", "headline: exact_match"):
        (tmp_path / "s.yaml").write_text(
            f"tasks: [{{name: sky, train: {chats}/sky.jsonl, {headline}}}, "
            f"{{name: general, train: {chats}/general.jsonl}}]"
        )
        results.append(run_chats("finetune", LEARNS | {"max_new_tokens": 2}, stream=tmp_path / "s.yaml"))
    assert [result.metrics.fa for result in results] == [80, 0]  # Two of three words.


@pytest.mark.parametrize("model", ["plain", "t5"])
def test_experts_route_by_the_prompt_and_forget_nothing(model, models, run_chats, tmp_path):
    result = run_chats("experts", {"max_length": 40}, model=models[model], keep_checkpoint=True)
    loss = result.matrices["loss"]
    assert result.matrices["routing"] == torch.eye(3).tolist()
    assert loss[-1] == pytest.approx([loss[n + 1][n] for n in range(3)], rel=1e-5)
    assert all(after < before for before, after in zip(loss[0], loss[-1], strict=True))
    assert result.metrics.general_ppl == pytest.approx(result.metrics.base_general_ppl)
    export(result.path, tmp_path / "exported")
    line = next(line for line in read_answers(result.path.parent) if line.task == "sea")
    assert plain_scores(tmp_path / "exported" / "2-sea", line)[0] == line.answers["after sky"]


@pytest.mark.parametrize(
    ("strategy", "model", "reason"),
    [
        ("dlepm", "chat", "no classes"),
        ("l2p", "chat", "new head"),
        ("anchor", "t5", "unprompted"),
        ("llama_pro", "t5", "encoder-decoder"),
    ],
)
def test_what_does_not_carry_over_is_refused_with_the_reason(strategy, model, reason, models, run_chats):
    with pytest.raises(UserError, match=reason):
        run_chats(strategy, {"max_length": 48}, model=models[model])


def chats_ending_in(answers, tmp_path, **columns):
    rows = [
        {"messages": [{"role": "user", "content": text}, {"role": "assistant", **answer}], **columns}
        for text, answer in zip(sentences("farm", 30, 3), cycle(answers))
    ]
    write_jsonl(tmp_path / "stream" / "general.jsonl", [{"text": text} for text in sentences("general", 30)])
    return write_jsonl(tmp_path / "stream" / "task.jsonl", rows).parent


def test_an_answer_s_weight_is_its_weight_in_the_loss(models, tmp_path):
    messages = dialogue("cow", "ship", "hay", "moon", "barn", "star")
    messages[1]["weight"], messages[3]["weight"] = 0, 0.5
    bench = bench_of(messages, models["chat"], tmp_path)
    example, decode = bench.tasks[0].train[0], bench.model.tokenizer.decode
    by_weight = map_reduce(zip(example.weights, example.tokens, strict=True), itemgetter(0), itemgetter(1))
    assert (decode(by_weight[0.5]), decode(by_weight[1])) == ("moon<pad>", "star<pad>")
    assert "ship" in decode(example.context)


def test_a_tool_call_is_learned_and_scored_as_right_or_wrong(models, run_chats, tmp_path):
    call = {"function": {"name": "cow", "arguments": '{"n": 1}'}}
    stream = chats_ending_in([{"tool_calls": [call]}], tmp_path, tools=[{"name": "cow"}])
    settings = LEARNS | {"max_length": 40, "max_new_tokens": "auto", "epochs": 40}
    result = run_chats("finetune", settings, stream=stream, model=models["plain"])
    line = next(read_answers(result.path.parent))
    assert (result.headlines, result.matrices["score"]) == ({"task": "exact_match"}, [[0], [100]])
    assert line.references == [line.answers["after task"]] == ['{"name": "cow", "arguments": {"n": 1}}']
    assert contradictions(load_result(result.path)) == []
    with pytest.raises(UserError, match=r"nothing left to score: .* has no place for tools"):
        run_chats("finetune", settings, stream=stream, model=models["chat"])


def test_each_answer_gets_the_room_that_its_reference_needs(models, tiny, tmp_path):
    stream = chats_ending_in([{"content": "cow"}, {"content": "moon " * 90}], tmp_path)
    settings = SMALL_CHATS | {"max_length": 40, "max_new_tokens": "auto", "eval_size": 3}
    bench = Bench("finetune", stream, tiny("llama", max_position_embeddings=600), **settings)
    room = {len(example.tokens) > 90: bench.kind.new_tokens(example) for example in bench.tasks[0].eval}
    assert room == {False: 64, True: 256}
    rows = [
        position
        for positions, _ in bench.kind._batches_by_room(bench.tasks[0].eval)
        for position in positions
    ]
    assert sorted(rows) == [0, 1, 2]


def test_an_answer_ends_where_the_model_s_own_settings_end_it(models, chats, tmp_path):
    folder = shutil.copytree(models["chat"], tmp_path / "model")
    settings = SMALL_CHATS | {"max_length": 40}
    bench = Bench("finetune", chats, folder, **settings)
    first = bench.model.answers([bench.tasks[0].eval[0].context], 4)[0][0]
    assert bench.score(0).answers[0]
    transformers.GenerationConfig(eos_token_id=[0, first]).save_pretrained(folder)
    assert Bench("finetune", chats, folder, **settings).score(0).answers[0] == ""


def test_a_huge_answer_is_refused_with_its_size_and_the_limit(models, tmp_path):
    with pytest.raises(UserError, match=r"an answer of 99,999 characters is over the limit of 16,384 tokens"):
        bench_of(dialogue("cow", "moon " * 20_000), models["t5"], tmp_path)


def test_two_scorers_never_share_a_board_and_a_continued_run_keeps_its_own(run_chats, chats, tmp_path):
    tasks = ", ".join(f"{{name: {name}, train: {chats}/{name}.jsonl}}" for name in ("farm", "sky", "general"))
    runs = {}
    for key in ("", "scorer: superni"):
        (stream := tmp_path / "s.yaml").write_text(f"{key}\ntasks: [{tasks}]")
        run = run_chats("finetune", stream=stream, tasks="farm", keep_checkpoint=True)
        runs[run.settings["scorer"]] = run
    assert [run.headlines["farm"] for run in runs.values()] == ["exact_match", "rouge_l"]
    assert protocol(runs["standard"]) != protocol(runs["superni"])
    continued = run_chats("finetune", tasks="farm,sky", continue_from=runs["superni"].path)
    assert (continued.settings["scorer"], continued.resumed_from_task) == ("superni", 1)


def test_answers_lost_and_gained_do_not_cancel():
    assert Flips.between([1, 1, 0, 0, 1], [0, 1, 1, 0, 0]) == (2, 1)


@pytest.mark.parametrize("model", ["chat", "t5"])
def test_a_task_folder_of_conversations_may_have_questions(model, models, chats, tmp_path, run_chats):
    questions = [{"question": "ship", "answer": "A", "choices": ["moon", "moon star"]}]
    write_jsonl(tmp_path / "data/farm/questions.jsonl", [*questions, {"question": "moon", "answer": "star"}])
    shutil.copy(chats / "farm.jsonl", tmp_path / "data/farm/train.jsonl")
    result = run_chats("finetune", stream=tmp_path / "data", model=models[model])
    assert result.matrix("question_accuracy").shape == (2, 1) and not contradictions(result)
