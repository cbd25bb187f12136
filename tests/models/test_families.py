"""Every family is scored as plain transformers scores it, trains in every way, continues and exports."""

import functools
import math

import pytest
import torch
import transformers

import clbench
from clbench.config.request import Request
from clbench.runs.export.exporter import export
from clbench.runs.plan.planner import make_plan
from helpers import SMALL, SMALL_LABELLED, Bench
from models.families import CAUSAL, ENCODERS

SHORT = {"train_size": 4, "eval_size": 4, "epochs": 1}
# Every family is continued with one strategy, and every export restores a checkpoint just as continuing does.
CONTINUED_WITH_EACH = ("gpt2", "mixtral", "bert", "xlnet")


@torch.no_grad()
def plain_perplexity(folder, windows):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    losses = []
    for window in windows:
        tokens = torch.tensor([0, *window.tokens])
        logits = model(tokens[None]).logits[0, :-1]
        losses += torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none").tolist()
    return math.exp(sum(losses) / len(losses))


@pytest.fixture(scope="module")
def base_of(family, corpora):
    """A family's scored windows, and their perplexity before training."""

    @functools.cache
    def find(name):
        request = Request(["cpt"], str(corpora), str(family(name)), tasks=["farm"], settings=SMALL | SHORT)
        windows = list(make_plan(request).kind.tasks[0].eval)
        return windows, plain_perplexity(family(name), windows)

    return find


@pytest.mark.parametrize("strategy", ["cpt", "lora", "llama_pro"])
@pytest.mark.parametrize("name", CAUSAL)
def test_a_causal_family(name, strategy, family, run_language, base_of, tmp_path):
    arguments = {"settings": SHORT, "model": family(name), "keep_checkpoint": True}
    result = run_language(strategy, tasks="farm", **arguments)
    if strategy == "llama_pro" or name in CONTINUED_WITH_EACH:
        result = run_language(strategy, tasks="farm,sea", continue_from=result.path, **arguments)
        assert result.resumed_from_task == 1
    export(result.path, tmp_path / "exported")
    stages = [row[0] for row in result.matrices["perplexity"]]
    windows, base = base_of(name)
    assert stages[0] == pytest.approx(base, rel=1e-5)
    assert stages[1] < stages[0] and len(set(stages)) == len(stages)
    assert stages[-1] == pytest.approx(plain_perplexity(tmp_path / "exported", windows), rel=1e-4)
    assert result.cost.tokens_processed == sum(size.train_tokens for size in result.data.values())


@pytest.mark.parametrize("strategy", ["finetune", "lora"])
@pytest.mark.parametrize("name", [*ENCODERS, "gemma3", "granite", "mixtral", "opt"])
def test_a_family_that_classifies(name, strategy, family, run_labelled, labelled, tmp_path):
    if (name, strategy) == ("xlnet", "lora"):
        with pytest.raises(clbench.UserError, match=r"attention has no linear layer.*all-linear"):
            run_labelled(strategy, model=family(name))
        return
    arguments = {"settings": SHORT, "model": family(name), "keep_checkpoint": True}
    result = run_labelled(strategy, tasks="a", **arguments)
    if strategy == "lora" or name in CONTINUED_WITH_EACH:
        result = run_labelled(strategy, tasks="a,b", continue_from=result.path, **arguments)
    export(result.path, tmp_path / "exported")
    bench = Bench(strategy, labelled, family(name), **SMALL_LABELLED | SHORT)
    texts = [row.text for row in bench.plan.data.tasks[0].eval]
    predicted = clbench.load_classifier(tmp_path / "exported").predict(texts)
    assert predicted == [result.classes[number] for number in result.scores[-1]["a"].task_agnostic]

    rows, plain = list(bench.tasks[0].eval), transformers.AutoModel.from_pretrained(family(name))
    bench.grow(0)
    inputs = bench.kind.collate(rows).inputs
    alone = torch.stack([plain(torch.tensor([row.tokens])).last_hidden_state[0].mean(0) for row in rows])
    torch.testing.assert_close(bench.model.embed(inputs), alone, rtol=1e-4, atol=1e-5)
    bench.loop.train_task(bench.tasks[0], bench.cost)
    assert not torch.allclose(bench.model.embed(inputs), alone, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", CAUSAL)
def test_expansion_keeps_the_logits_and_zeroes_one_matrix_in_each_branch(name, family, corpora):
    bench = Bench("llama_pro", corpora, family(name), **SMALL, **{"llama_pro.blocks": 2})
    inputs = bench.model.sample_inputs([20, 9])
    before = bench.model(inputs).logits
    bench.grow(0)
    torch.testing.assert_close(bench.model(inputs).logits, before)
    zeroed = [key for key, w in bench.strategy._newest[0].named_parameters() if w.ndim > 1 and not w.any()]
    ends = {key.removesuffix(".weight").rpartition(".")[2] for key in zeroed}
    assert len(zeroed) == 2
    assert ends <= {"o_proj", "out_proj", "c_proj", "dense", "down_proj", "dense_4h_to_h", "fc_out", "fc2"}


@pytest.mark.parametrize("name", [*CAUSAL, *ENCODERS])
def test_without_dropout_a_training_pass_draws_nothing(name, family, corpora, labelled):
    stream, small = (corpora, SMALL) if name in CAUSAL else (labelled, SMALL_LABELLED)
    bench = Bench("lora" if name != "xlnet" else "finetune", stream, family(name), **small, dropout=False)
    bench.grow(0)
    inputs = bench.model.sample_inputs([20, 9])
    scored = bench.model(inputs).logits
    bench.learner.train_only(bench.model.parameters())
    torch.testing.assert_close(bench.model(inputs).logits, scored)
