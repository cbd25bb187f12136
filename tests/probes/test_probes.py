import math

import datasets
import pytest
import torch
import transformers
from safetensors.torch import load_file

from clbench import UserError, load_result
from clbench.evaluation.probes.loading import PAPER, load_probes
from clbench.results.verify import contradictions
from clbench.training.loop import Loop
from helpers import PIQA, SHARED_DATA, needs_real_data

GOALS, RIGHT, WRONG = PIQA


def test_scores_are_those_of_the_likeliest_answer(run_language, probing, tiny):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("gpt2"))

    def likelihood(goal, answer):
        question, ending = (tokenizer(t).input_ids for t in (f"Question: {goal}\nAnswer:", f" {answer}"))
        logits = model(torch.tensor([question + ending])).logits[0, len(question) - 1 : -1]
        return logits.log_softmax(-1)[range(len(ending)), ending].sum()

    rows = zip(GOALS[:10], RIGHT, WRONG, strict=False)
    right = [float(likelihood(goal, good) > likelihood(goal, bad)) for goal, good, bad in rows]
    result = load_result(run_language("cpt", {"probe_size": 10}, tasks="farm", **probing).path)
    base, trained = (result.probes[stage]["piqa"] for stage in ("base model", "after farm"))
    share = sum(right) / 10
    assert (base.rows, base.metrics["acc"].per_row) == (10, right)
    assert base.metrics["acc"].stderr == pytest.approx(math.sqrt(share * (1 - share) / 9))
    assert trained.metrics["acc"].value > share


@pytest.mark.parametrize("strategy", ["cpt", "llama_pro", "lora+replay"])
def test_probes_never_change_the_training(run_language, probing, strategy):
    off, on = (run_language(strategy, tasks="farm,sea", keep_checkpoint=True, **a) for a in ({}, probing))
    assert (list(off.probes), list(on.probes)) == ([], ["base model", "after farm", "after sea"])
    weights = [load_file(next(run.path.parent.glob("checkpoint/after*/*"))) for run in (off, on)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert (on.scores, on.cost.tokens_processed) == (off.scores, off.cost.tokens_processed)


def test_probes_after_the_last_task_only(run_language, probing):
    assert list(run_language("cpt", {"probe_after": "last"}, **probing).probes) == ["base model", "after sky"]


@pytest.mark.parametrize(
    ("probes", "cause"),
    [("piqa,arc_easy", "needs allenai/ai2_arc/ARC-Easy, which is not in"), ("piqua", "Did you mean 'piqa'")],
)
def test_a_probe_that_cannot_load_fails_before_training(run_language, probing, monkeypatch, probes, cause):
    monkeypatch.delattr(Loop, "train_task")
    with pytest.raises(UserError, match=cause):
        run_language("cpt", **probing | {"probes": probes})


def test_probes_are_refused_for_classification(run_labelled, probing):
    with pytest.raises(UserError, match="score a language model"):
        run_labelled("finetune", **probing)


@needs_real_data
def test_the_papers_ten_run(run_language, tiny):
    model = tiny("gpt2", max_position_embeddings=1024)
    result = run_language(
        "cpt", {"probe_size": 2}, model=model, tasks="farm", probes="paper", data_dir=SHARED_DATA / "probes"
    )
    assert [list(stage) for stage in result.probes.values()] == [list(PAPER)] * 2
    assert result.probes["after farm"]["mmlu"].rows == 57 * 2
    assert contradictions(result) == []
    result.probes["after farm"]["mmlu"].metrics["acc"].value = 0.9
    assert "mmlu.acc is 0.900" in contradictions(result)[0]


@pytest.mark.parametrize(
    ("name", "folder", "file", "row"),
    [
        (
            "fda",
            "fda",
            "hazyresearch/based-fda/default/validation",
            {"text": "a b", "value": "b", "key": "k"},
        ),
        (
            "babilong_qa1",
            "babilong",
            "RMT-team/babilong-1k-samples/0k/qa1",
            {"input": "a b", "question": "q", "target": "b"},
        ),
    ],
)
def test_a_task_that_loads_its_own_data_reads_the_data_folder(tmp_path, monkeypatch, name, folder, file, row):
    monkeypatch.setitem(PAPER, name, folder)  # So that only its folder is indexed.
    with pytest.raises(UserError, match="which is not in"):
        load_probes([name], 2, [tmp_path])
    datasets.Dataset.from_list([row] * 3).to_parquet(tmp_path / f"{file}.parquet")
    assert [probe.name for probe in load_probes([name], 2, [tmp_path])] == [name]
