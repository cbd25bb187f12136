import re

import pytest

from clbench import UserError
from clbench.config.request import Request
from clbench.runs.sweep.grid import expand, label
from clbench.runs.sweep.spec import read_sweep
from helpers import ROOT

BASE = "strategies: [cpt]\nstreams: [domains]\n"


def runs_in(path):
    return expand(read_sweep(path), lambda strategy: strategy.split("+"))


@pytest.fixture
def runs(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "sweep.yaml").write_text(text, encoding)
        return runs_in(tmp_path / "sweep.yaml")

    return read


def test_a_strategys_setting_multiplies_only_its_own_runs(runs):
    found = runs("strategies: lora, ewc+replay\nstreams: topics\nsettings: {lr: 1e-3, EWC.strength: [1, 2]}")
    assert list(map(label, found)) == [
        "lora on topics, seed 42, lr=1e-3",
        "ewc+replay on topics, seed 42, lr=1e-3, ewc.strength=1",
        "ewc+replay on topics, seed 42, lr=1e-3, ewc.strength=2",
    ]


def test_grids_take_what_they_leave_out_from_the_top(runs):
    found = runs("""
        streams: topics
        seeds: [0, 1]
        settings: {epochs: 2, lr: 1}
        grids:
          - strategies: lora
          - {strategies: dlepm, seeds: 7, settings: {lr: 3, dlepm.literal: true}}
    """)
    assert list(map(label, found)) == [
        "lora on topics, seed 0, epochs=2, lr=1",
        "lora on topics, seed 1, epochs=2, lr=1",
        "dlepm on topics, seed 7, epochs=2, lr=3, dlepm.literal=true",
    ]


@pytest.mark.parametrize(
    ("written", "orders"),
    [
        ("[a, b]", [["a", "b"]]),
        ("a, b", [["a", "b"]]),
        ("[[a, b], [b, a]]", [["a", "b"], ["b", "a"]]),
        ("['a,b', b]", [["a", "b"], ["b"]]),
    ],
)
def test_orders(runs, written, orders):
    assert [run.tasks for run in runs(f"{BASE}orders: {written}")] == orders


@pytest.mark.parametrize(
    ("written", "values"),
    [("a,b", ["a,b"]), ("[a, b]", ["a", "b"]), ("[[a, b], 'c,d', e]", ["a,b", "c,d", "e"])],
)
def test_a_value_may_be_a_list(runs, written, values):
    assert [run.settings["cpt.rules"] for run in runs(f"{BASE}settings:\n  cpt.rules: {written}")] == values


def test_everything_reaches_the_run_as_text(runs):
    text = "strategies: cpt\r\nStreams: ['--x, $é']\r\nseeds: 0\r\norders: [no, '007']\r\n"
    (run,) = runs(f"{text}probes: [piqa, sciq]\r\ntune: yes\r\ndata_dir: my data\r\nmodel: m\r\n", "utf-16")
    settings = {"eval_split": "validation"}
    assert run == Request(
        ["cpt"], "--x, $é", "m", "quick", 0, ["no", "007"], ["my data"], settings, ["piqa", "sciq"]
    )


def test_the_limit_is_a_thousand_runs_however_large_the_product(runs):
    def with_axes(count):
        return BASE + "settings:\n" + "".join(f"  s{n}: {list(range(10))}\n" for n in range(count))

    assert len(runs(with_axes(3))) == 1000
    with pytest.raises(UserError, match="limit of 1,000 runs"):
        runs(with_axes(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- cpt", "must be a mapping"),
        ("schema: 2\nnew: 1", "has schema 2; this clbench reads schema 1"),
        ("strategies: cpt", "the sweep names no `streams`"),
        ("streams: a\ngrids: [{strategies: cpt}, {seeds: 1}]", "grid 2 names no `strategies`"),
        (BASE + "seed: 1", "Did you mean 'seeds'"),
        (BASE + "seeds: [1, x]", "seeds.1: Input should be a valid integer"),
        (BASE + "seeds: []", "at least 1 item"),
        (BASE + "settings: {lr: }", "has no value"),
        (BASE + "settings: {lr: []}", "at least 1 item"),
        (BASE + 'model: "a\\nb"', "line break"),
        (BASE + "tune: true\nsettings: {eval_split: test}", "tuning scores on validation data"),
        (BASE + "settings: {ewc.strength: 1}", "'ewc.strength' belongs to none of its strategies (cpt)"),
        (BASE + "grids: [{strategies: ewc}, {settings: {ewc.strength: 1}}]", "belongs to none"),
    ],
)
def test_faulty_files(runs, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        runs(text)


def test_the_tuning_file_is_the_documented_search():
    documented = set()
    table = (ROOT / "docs/methods.md").read_text().partition("### Classification")[2].partition("###")[0]
    for strategy, key, values in re.findall(r"^\| `(\w+)` \| `(\w+)`.*\| (.*) \|$", table, re.MULTILINE):
        documented |= {(strategy, key, float(value)) for value in re.findall(r"([\d.e-]+)\** \(", values)}
    found = runs_in(ROOT / "benchmarks/tune.yaml")
    assert len(found) == 35
    for run in found:
        (key,) = run.settings.keys() - {"eval_size", "eval_split"}
        assert (run.strategy, key.rpartition(".")[2], float(run.settings[key])) in documented
        assert (run.tasks, run.settings["eval_split"]) == (["sst2", "trec"], "validation")
