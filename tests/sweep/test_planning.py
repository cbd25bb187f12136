import json
import shutil
import weakref

import pytest

import clbench
from clbench.sweep import planning
from clbench.sweep.spec import checked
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


def test_one_load_serves_a_hundred_runs_and_is_let_go(plan, monkeypatch):
    models, make_plan = [], planning.make_plan

    def watched(request):
        made = make_plan(request)
        models.append(weakref.ref(made.kind.model.backbone))
        return made

    monkeypatch.setattr(planning, "make_plan", watched)
    jobs = plan({"lr": list("12345")}, strategies="lora,ewc,dlepm,replay", seeds="1,2,3,4,5")
    assert len({job.name for job in jobs}) == 100
    assert [model() for model in models] == [None]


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
    for job in jobs[3:]:
        assert job.result() is None
        run = job.run
        real = clbench.run(
            run.strategy,
            run.stream,
            model=run.model,
            seed=run.seed,
            settings=run.settings,
            out=tmp_path / "runs",
        )
        assert job.result().path == real.path
    assert [job.result() for job in jobs[:3]] == [None] * 3


def test_a_result_in_a_precision_that_auto_would_not_choose_is_not_taken(plan, run_labelled):
    (job,) = plan({"lr": "0.01"}, strategies="lda", orders="a")
    run_labelled("lda", {"precision": "bf16"}, tasks="a")
    assert job.result() is None
    run_labelled("lda", {"precision": "fp32"}, tasks="a")
    assert job.result().settings["precision"] == "fp32"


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
