import math

import pytest
import torch

from clbench import Output, Strategy, Traits
from helpers import SMALL_LABELLED, Bench, sentences, write_jsonl


def stream_of(folder, tasks, extra=""):
    for task, labels in tasks.items():
        rows = [
            {"text": f"{text} {label}", "label": label} for label in labels for text in sentences("sea", 20)
        ]
        write_jsonl(folder / f"{task}.jsonl", rows)
    lines = [f"- {{name: {task}, train: {task}.jsonl{extra if task == 'rte' else ''}}}" for task in tasks]
    (folder / "stream.yaml").write_text("\n".join(["tasks:", *lines]))
    return folder / "stream.yaml"


def test_named_labels_are_shared_and_numbers_are_private(tmp_path, run_labelled):
    tasks = {"a": ["good", "bad"], "b": ["Good", "so-so"], "c": [0, 1], "d": [0, 1]}
    result = run_labelled("lda", stream=stream_of(tmp_path, tasks))
    assert result.classes == ["bad", "good", "so-so", "c/0", "c/1", "d/0", "d/1"]


@pytest.mark.parametrize(("mask", "expected"), [(False, -math.log(5 / 10)), (True, -math.log(5 / 6))])
def test_loss_adds_up_the_right_classes(tmp_path, tiny, mask, expected):
    tasks = {"snli": ["a", "b", "c", "d"], "rte": ["a", "other"]}
    stream = stream_of(tmp_path, tasks, ", labels: {other: [b, c]}")
    bench = Bench("finetune", stream, tiny("bert"), **SMALL_LABELLED, mask_classes=mask)
    bench.grow(0)
    bench.grow(1)
    batch = bench.kind.collate([next(row for row in bench.tasks[1].train if row.classes == (1, 2))])
    logits = torch.tensor([[1.0, 2.0, 3.0, 4.0]]).log()
    assert bench.kind.weighted_loss(Output(logits, logits), batch, batch.weights).item() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_pairs_have_the_features_of_transformers_own_encoding(tmp_path, tiny, family):
    rows = [
        {"text": text, "pair": "cow " * (i % 4) + "hay", "label": i % 2}
        for i, text in enumerate(sentences("sea", 20))
    ]
    bench = Bench("finetune", write_jsonl(tmp_path / "a.jsonl", rows), tiny(family), max_length=40)
    bench.grow(0)
    tokenizer = bench.model.tokenizer
    tokenizer.padding_side = "left"
    examples = list(bench.tasks[0].train)
    features = bench.model.embed(bench.kind.collate(examples).inputs)
    gap = "\n" if family == "gpt2" else ""
    encodings = [tokenizer(r["text"], gap + r["pair"], return_token_type_ids=family == "bert") for r in rows]
    by_tokens = {tuple(encoding["input_ids"]): encoding for encoding in encodings}
    for example, found in zip(examples, features, strict=True):
        alone = {key: torch.tensor([value]) for key, value in by_tokens[example.tokens].items()}
        expected = bench.model.backbone(**alone).last_hidden_state[0].mean(0)
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_the_two_views_and_unseen_tasks(run_labelled):
    class Newest(Strategy):
        """Always predicts the highest class that it may, and records the identities that it is given."""

        traits = Traits(task_id="optional")
        given = set()  # noqa: RUF012

        def phases(self, model, task):
            return []

        def forward(self, model, inputs, task_id):
            self.given.add(task_id)
            output = model(inputs)
            return Output(
                torch.arange(output.logits.shape[1]).float().expand_as(output.logits), output.features
            )

    result = run_labelled(Newest)
    assert result.matrices["accuracy"] == [[50, None, None], [0, 50, None], [0, 0, 50]]
    assert result.matrices["task_aware_accuracy"] == [[50, None, None], [50, 50, None], [50, 50, 50]]
    assert Newest.given == {None, 0, 1, 2}


def test_a_label_found_only_in_the_test_split_is_a_miss_and_no_class(tmp_path, run_labelled):
    for split, topics in {"train": ("farm", "sea"), "test": ("sky",)}.items():
        rows = [{"text": text, "label": topic} for topic in topics for text in sentences(topic, 20)]
        write_jsonl(tmp_path / f"data/{split}.jsonl", rows)
    result = run_labelled("finetune", stream=tmp_path / "data")
    assert (result.classes, result.metrics.fa) == (["farm", "sea"], 0)


def test_a_stream_files_setting_beats_a_strategys_default(labelled, tiny, tmp_path):
    spec = f"tasks: [{{name: a, train: {labelled}/a.jsonl}}]\npresets: {{quick: {{lr: 1e-5, max_length: 9}}}}"
    (tmp_path / "stream.yaml").write_text(spec)
    assert Bench("lora", tmp_path / "stream.yaml", tiny("bert")).kind.settings.lr == 1e-5


def test_finetune_forgets_and_joint_does_not(run_labelled):
    settings = {"epochs": 6, "lr": 0.005}
    assert run_labelled("finetune", settings).metrics.fm > 40
    assert run_labelled("joint", settings).metrics.fm < 5


def test_a_result_keeps_predictions_routing_and_a_map_but_no_text(run_labelled):
    result = run_labelled("dlepm", {"dlepm.calibration_steps": 50})
    final = result.scores[-1]
    assert [(len(p.task_agnostic), len(p.tsne)) for p in final.values()] == [(12, 12)] * 3
    assert [row.index(max(row)) for row in result.matrices["routing"]] == [0, 1, 2]
    assert not any(word in result.path.read_text() for word in ("wheat", "harbour", "comet"))


def test_a_strategy_that_needs_the_task_has_no_agnostic_scores(run_labelled):
    metrics = run_labelled("adapter_fusion", {"adapter_fusion.fusion": "per_task"}).metrics
    assert metrics.fa is None and metrics.task_aware.fa is not None
