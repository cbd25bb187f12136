"""An export holds no statistic from which the rows of a rare label can be worked out."""

import pytest
import torch
import transformers
from safetensors.torch import load_file

import clbench
from clbench import UserError
from clbench.runs.export.exporter import export
from clbench.training.tensor_files import read_tensors
from helpers import sentences, write_jsonl

SECRETS = ["owl comet tram", "oak moss bridge", "fern star clock"]


def stream(folder, rare_rows, common_rows=12):
    rows = [{"text": text, "label": topic} for topic in ("farm", "sea") for text in sentences(topic, 24)]
    train = [row for number, row in enumerate(rows) if number % 24 < common_rows]
    write_jsonl(folder / "a/train.jsonl", train + [{"text": t, "label": "rare"} for t in SECRETS[:rare_rows]])
    write_jsonl(folder / "a/test.jsonl", rows[20:24] + rows[44:])
    return folder


def vectors(tensors, width):
    """Every row and column of the strategy's matrices, in pieces of the model's width."""
    matrices = [
        t for name, t in tensors.items() if name.startswith("strategy.") and t.ndim == 2 and t.numel()
    ]
    sides = [side for matrix in matrices for side in (matrix, matrix.T) if side.shape[1] % width == 0]
    return torch.nn.functional.normalize(torch.cat([side.reshape(-1, width) for side in sides]))


@pytest.mark.parametrize(
    ("strategy", "rare_rows"), [("experts", 1), ("experts", 3), ("dlepm", 1), ("lda", 1)]
)
def test_a_rare_labels_mean_is_not_exported(run_labelled, tmp_path, strategy, rare_rows):
    settings = {"dlepm.calibration_steps": 50} if strategy == "dlepm" else {}
    result = run_labelled(strategy, settings, stream=stream(tmp_path / "s", rare_rows), keep_checkpoint=True)
    assert "these classes: rare." in export(result.path, tmp_path / "out")
    kept = dict(read_tensors(result.path.parent / "checkpoint/after-task-1"))
    exported = load_file(tmp_path / "out/classifier.safetensors")
    secrets = {
        name: kept[name.replace("counts", "means")][counts < 5]
        for name, counts in kept.items()
        if name.endswith(".counts")
    }
    if strategy != "dlepm":
        name, directions = next(item for item in kept.items() if item[0].endswith(".directions"))
        (counts,) = (kept[name] for name in secrets)
        secrets[name] = (directions.T if strategy == "lda" else directions)[counts < 5]
    assert (vectors(secrets, 32) @ vectors(kept, 32).T).max() > 0.9999
    assert (vectors(secrets, 32) @ vectors(exported, 32).T).max() < 0.99
    assert not any(name.endswith("scatter") and tensor.any() for name, tensor in exported.items())

    texts = [text for topic in ("farm", "sea") for text in sentences(topic, 24)[20:]]
    assert clbench.load_classifier(tmp_path / "out").predict(texts) == ["farm"] * 4 + ["sea"] * 4


def test_least_squares_finds_no_word_of_a_single_row(run_labelled, tiny, tmp_path):
    model = tiny("bert", hidden_size=384, num_hidden_layers=1)  # Wider than its vocabulary is large.
    result = run_labelled("experts", model=model, stream=stream(tmp_path / "s", 1), keep_checkpoint=True)
    export(result.path, tmp_path / "out")
    table = transformers.AutoModel.from_pretrained(model).get_input_embeddings().weight.detach().double()
    words = transformers.AutoTokenizer.from_pretrained(model)(SECRETS[0], add_special_tokens=False).input_ids

    def recovered(tensors):
        means = next(tensor for name, tensor in tensors.items() if name.endswith(".means"))
        amounts = torch.linalg.lstsq(table.T, means[:, 384:].T.double(), driver="gelsd").solution
        return int((amounts[words].max(1).values > 0.01).sum())

    assert recovered(dict(read_tensors(result.path.parent / "checkpoint/after-task-1"))) == len(words)
    assert recovered(load_file(tmp_path / "out/classifier.safetensors")) == 0


@pytest.mark.parametrize("strategy", ["experts", "lda"])
def test_a_task_of_a_few_rows_is_refused(run_labelled, tmp_path, strategy):
    result = run_labelled(strategy, stream=stream(tmp_path / "s", 1, common_rows=1), keep_checkpoint=True)
    with pytest.raises(UserError, match="fewer than 5 training rows"):
        export(result.path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
