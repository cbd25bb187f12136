"""Our streams as Avalanche's benchmarks, and Avalanche as an oracle on them."""

import re

import pytest
import torch
import transformers

import clbench
from helpers import ROOT, SMALL_LABELLED, Bench, sentences, write_jsonl

pytestmark = [pytest.mark.usefixtures("avalanche"), pytest.mark.filterwarnings("ignore:No loggers")]


class Wrapper(torch.nn.Module):
    """Written apart from the bridge's own, and without trimming the padding."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(clbench.Inputs(*x.unbind(1))).logits


def test_items_are_the_tokenizers_and_odd_labels_get_a_class(tmp_path, tiny):
    texts = sentences("farm", 24, 2)
    rows = [{"text": f"{text} {n}", "pair": "oak", "label": "ab"[n % 2]} for n, text in enumerate(texts)]
    write_jsonl(tmp_path / "train.jsonl", rows)
    write_jsonl(tmp_path / "test.jsonl", [{"text": "sea salt", "pair": "owl", "label": "c"}])
    (stream := tmp_path / "pairs.yaml").write_text(
        "tasks:\n- {name: t, train: train.jsonl, test: test.jsonl, columns: {pair: pair},"
        " labels: {a: yes, b: [no, maybe], c: other}}"
    )
    with pytest.warns(UserWarning) as warned:
        benchmark = clbench.avalanche_benchmark(stream, model=tiny("bert"), settings={"max_length": 16})
    assert {"never trains", "several classes"} <= set(
        re.findall("never trains|several classes", " ".join(str(w.message) for w in warned))
    )
    ((x, y, task_label),) = benchmark.test_stream[0].dataset
    encoded = transformers.AutoTokenizer.from_pretrained(tiny("bert"))(
        "sea salt", "owl", padding="max_length", max_length=16, return_token_type_ids=True
    )
    assert x.tolist() == [encoded[key] for key in ("input_ids", "attention_mask", "token_type_ids")]
    assert (benchmark.class_names[y], task_label, benchmark.n_classes) == ("(never trained)", 0, 4)
    assert len(benchmark.train_stream[0].classes_in_this_experience) == 2


def test_the_documented_example_learns(avalanche, labelled, tiny):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/avalanche.md").read_text("utf-8"), re.DOTALL)[1]
    code = code.replace('"topics"', repr(str(labelled))).replace("5e-4", "5e-3")
    torch.manual_seed(0)
    exec(re.sub('name = ".*"', f"name = {str(tiny('bert'))!r}", code), names := {})
    assert names["scores"]["Top1_Acc_Stream/eval_phase/test_stream/Task000"] > 0.8
    numbered = avalanche.benchmarks.task_incremental_benchmark(names["benchmark"], reset_task_labels=True)
    assert [experience.dataset[0][2] for experience in numbered.test_stream] == [0, 1, 2]


def test_a_language_stream_is_refused(corpora):
    with pytest.raises(clbench.UserError, match="is a language modelling stream"):
        clbench.avalanche_benchmark(corpora)


@pytest.fixture
def benchmark(avalanche, labelled, tiny):
    return clbench.avalanche_benchmark(labelled, model=tiny("bert"), settings=SMALL_LABELLED)


def test_ewc_importances_agree_at_batch_size_1(avalanche, benchmark, labelled, tiny):
    bench = Bench("ewc", labelled, tiny("bert"), **SMALL_LABELLED | {"epochs": 1})
    bench.train(0)
    wrapper = Wrapper(bench.model)
    theirs = avalanche.training.plugins.EWCPlugin(1).compute_importances(
        wrapper,
        torch.nn.CrossEntropyLoss(),
        torch.optim.SGD(wrapper.parameters()),
        benchmark.train_stream[0].dataset,
        "cpu",
        batch_size=1,
    )
    (anchor,) = bench.strategy.anchors
    ours = {name: getattr(anchor, f"{name.replace('.', '/')}:importance") for name in theirs}
    assert sum(map(torch.sum, ours.values())) > 0.01
    torch.testing.assert_close(
        ours, {name: value.data for name, value in theirs.items()}, atol=1e-8, rtol=1e-3
    )


def test_accuracies_and_bwt_agree(avalanche, benchmark, run_labelled):
    metrics = avalanche.evaluation.metrics
    evaluator = avalanche.training.plugins.EvaluationPlugin(
        metrics.accuracy_metrics(experience=True), metrics.bwt_metrics(stream=True)
    )
    theirs = []

    class Scored(clbench.Strategy):
        """After each task, Avalanche is told of it without training, and scores the same model."""

        def end_task(self, model, data, ctx):
            if ctx.task.index == 0:
                wrapper = Wrapper(model)
                optimizer = torch.optim.SGD(wrapper.parameters())
                self.judge = avalanche.training.Naive(
                    model=wrapper, optimizer=optimizer, train_epochs=0, eval_mb_size=5, evaluator=evaluator
                )
            self.judge.train(benchmark.train_stream[ctx.task.index])
            theirs.append(dict(self.judge.eval(benchmark.test_stream[: ctx.task.index + 1])))

    result = run_labelled([Scored, "replay"], {"replay.capacity": 3})
    for stage, row in zip(theirs, result.matrices["accuracy"], strict=True):
        accuracies = [100 * value for key, value in sorted(stage.items()) if key.startswith("Top1_Acc_Exp")]
        assert accuracies == pytest.approx([cell for cell in row if cell is not None])
    assert -100 < result.metrics.bwt < 0
    assert result.metrics.bwt == pytest.approx(100 * theirs[-1]["StreamBWT/eval_phase/test_stream"])
