import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

import clbench
from clbench.runs.plan import planner
from clbench.runs.sweep import planning
from clbench.runs.sweep.spec import checked
from helpers import SMALL_LABELLED, write_jsonl

MINE = """
from clbench import Strategy

class Mine(Strategy):
    def defaults(self, kind, preset):
        return {"max_length": 8}
"""


@pytest.fixture
def plan(tmp_path, labelled, tiny):
    def call(settings=None, **content):
        given = {key: str(value) for key, value in SMALL_LABELLED.items() if key != "lr"} | (settings or {})
        content = {"streams": [str(labelled)], "model": str(tiny("bert")), "settings": given} | content
        return planning.plan_jobs(checked(content, "test"), tmp_path, tmp_path / "runs")

    return call


def test_a_hundred_runs_are_planned_from_one_reading_and_without_weights(plan, tiny, tmp_path, monkeypatch):
    shutil.copytree(tiny("bert"), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    selected, select = [], planner.select_together
    monkeypatch.setattr(
        planner, "select_together", lambda *arguments: selected.append(1) or select(*arguments)
    )
    jobs = plan({"lr": list("12345")}, strategies="lora,ewc,dlepm,replay", seeds="1,2,3,4,5", model="model")
    assert (len({job.name for job in jobs}), len(selected)) == (100, 1)


def test_a_model_too_large_for_this_machine_is_planned(sweep, small, tiny, tmp_path):
    shutil.copytree(tiny("llama"), tmp_path / "70b", ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((tmp_path / "70b/config.json").read_text())
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    (tmp_path / "70b/config.json").write_text(json.dumps(config | sizes))
    flags = ["--strategy=llama_pro,lora", *small, "--model=70b", "--dry-run"]
    assert sweep(*flags, "--set=llama_pro.blocks=80")[0] == 0
    assert (
        "llama_pro.blocks can be at most 80"
        in sweep(*flags, "--set=llama_pro.blocks=2", "--set=llama_pro.blocks=99")[2]
    )


def test_other_weights_under_the_same_name_are_not_finished(plan, run_labelled, tiny, tmp_path):
    model = shutil.copytree(tiny("bert"), tmp_path / "model")
    done = run_labelled("lda", model=model)
    assert plan({"lr": "0.01"}, strategies="lda", model="model")[0].finished == done.path
    weights = load_file(model / "model.safetensors")
    save_file({name: 2 * weight for name, weight in weights.items()}, model / "model.safetensors")
    assert plan({"lr": "0.01"}, strategies="lda", model="model")[0].finished is None


def test_runs_that_must_give_the_same_numbers_are_one(plan):
    settings = {"lr": ["1e-3", "0.001"], "warmup": ["0.1", "0.10"]}
    assert (
        len(plan(settings, strategies="ewc+replay,Replay+EWC", orders=["a,b,c", "A,B,C"], seeds="1,1")) == 1
    )


def test_the_foreseen_folders_are_those_of_real_runs(plan, labelled, tiny, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    stream = {"name": "own", "tasks": [{"name": "a", "train": str(labelled / "a.jsonl")}]}
    stream["presets"] = {"quick": {"train_size": 8, "eval_size": 4, "micro_batch_size": 2}}
    (tmp_path / "own.yaml").write_text(json.dumps(stream))
    content = {"streams": str(tmp_path / "own.yaml"), "model": str(tiny("bert")), "seeds": "1,2"}
    content["grids"] = [
        {"strategies": "finetune,lda,ewc+replay", "settings": {"max_length": "24", "ewc.strength": "5"}},
        {"strategies": f"{tmp_path}/mine.py:Mine", "seeds": "3", "settings": {"precision": "fp32"}},
    ]
    jobs = planning.plan_jobs(checked(content, "test"), tmp_path, tmp_path / "runs")
    assert [job.finished for job in jobs] == [None] * 7
    real = [
        clbench.run(
            r.strategy, r.stream, model=r.model, seed=r.seed, settings=r.settings, out=tmp_path / "runs"
        )
        for r in (job.run for job in jobs[3:])
    ]
    again = planning.plan_jobs(checked(content, "test"), tmp_path, tmp_path / "runs")
    assert [job.finished for job in again] == [None] * 3 + [result.path for result in real]


def test_a_result_in_a_precision_that_auto_would_not_choose_is_not_taken(plan, run_labelled):
    run_labelled("lda", {"precision": "bf16"}, tasks="a")
    assert plan({"lr": "0.01"}, strategies="lda", orders="a")[0].finished is None
    in_fp32 = run_labelled("lda", {"precision": "fp32"}, tasks="a")
    assert plan({"lr": "0.01"}, strategies="lda", orders="a")[0].finished == in_fp32.path


def test_a_dry_run_counts_tokens_and_writes_nothing(sweep, tiny, tmp_path):
    """A row is four words of one token each, between <cls> and <eos>."""
    words = ["cow", "barn", "wheat", "hay", "sheep"]
    rows = [{"text": f"{a} {b} {c} oak", "label": a == "cow"} for a in words for b in words for c in words]
    write_jsonl(tmp_path / "far/data/a.jsonl", rows)
    shutil.copytree(tiny("bert"), tmp_path / "far/model")
    (tmp_path / "far/mine.py").write_text(MINE)
    (tmp_path / "far/sweep.yaml").write_text(
        "strategies: [lda, mine.py:Mine]\nstreams: data\nmodel: model\n"
        "settings: {epochs: [1, 3], train_size: 10, eval_size: 4, max_length: 8}"
    )
    status, out, _ = sweep("far/sweep.yaml", "--dry-run", "--strategy", "mine.py:Mine")
    assert status == 0
    assert [line.split()[-4:-2] for line in out.splitlines() if "to do" in line] == [
        ["60", "24"],
        ["180", "24"],
    ]
    assert "To do: 2 of 2 runs, with 240 train tokens." in out
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--strategy=cacp"], "Did you mean 'cacpt'"),
        (["--stream=domain"], "Did you mean 'domains'"),
        (["--set=epoch=1"], "Did you mean 'epochs'"),
        (["--strategy=cacpt", "--set=cacpt.rule=metadata"], "Did you mean 'cacpt.rules'"),
        (["--set=lr=0.1", "--set=lr=-1"], "Bad setting lr"),
        (["--set=lr=0.1,0.2"], "repeat --set"),
        (["--tasks=sea", "--tasks=see"], "Did you mean 'sea'"),
        (["--strategy=lda"], "'lda' is a strategy for classification"),
        (["--seed=x"], "valid integer"),
        (["--sbatch=time=5"], "only acts with --slurm"),
        (["--slurm", "--sbatch=array=1-2"], "sets sbatch's --array itself"),
        (["--slurm", "--sbatch=comment=a\nb"], "on one line"),
        (["--out=runs/%j"], "choose an --out without %"),
        (["sweep.yaml"], "belongs in the file"),
    ],
)
def test_refusals_come_before_any_launch(sweep, small, tmp_path, flags, message):
    status, out, err = sweep("--strategy=cpt", *small, *flags)
    assert (status, out) == (2, "")
    assert message in err
    assert err.count("Error") == 1
    assert not (tmp_path / "runs").exists()
