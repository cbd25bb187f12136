import pytest

from clbench import Example, Strategy, Traits, UserError
from clbench.config.request import split_names
from clbench.runs.plan.registry import find
from clbench.strategy.combination import Combination

PLUG_IN = """
from __future__ import annotations
from clbench import Strategy, StrategySettings

class MineSettings(StrategySettings):
    size: float = 0.0

class Mine(Strategy):
    Settings = MineSettings

    def penalty(self, model, output, ctx):
        return self.settings.size

class Replay(Strategy): ...
class Other: ...
class Bare(Strategy):
    def __init__(self): ...
"""


class Doubling(Strategy):
    def weigh(self, example):
        return example.weighted([2, 2])

    def penalty(self, model, output, ctx):
        return 1.0


class Ramp(Strategy):
    def weigh(self, example):
        return example.weighted([0, 3])

    def penalty(self, model, output, ctx):
        return 10.0


def test_weights_multiply_and_penalties_add():
    both = Combination({"doubling": Doubling(), "ramp": Ramp()})
    assert both.weigh(Example((1, 2), 0)).weights == (0, 6)
    assert both.penalty(None, None, None) == 11


def test_the_order_of_names_does_not_matter(run_language, tmp_path):
    one, other = run_language("cacpt+replay"), run_language("replay+cacpt", out=tmp_path / "other")
    assert (one.strategy, one.scores) == (other.strategy, other.scores)
    assert one.scores not in (run_language("cacpt").scores, run_language("replay").scores)


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        ("joint+replay", "already trains on every earlier example"),
        ("lora+l2p", "both choose which weights train"),
        ("lda+ewc", "takes no gradient step"),
    ],
)
def test_what_cannot_combine_is_refused_with_the_reason(run_labelled, names, reason):
    with pytest.raises(UserError, match=reason):
        run_labelled(names)


def test_a_class_from_a_file_runs_with_its_settings_and_an_edit_is_a_new_run(run_language, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(PLUG_IN)
    result = run_language(f"{file}:Mine+cacpt", {"mine.size": 100})
    assert (result.strategy, result.overrides["mine.size"]) == ("cacpt+mine", 100)
    assert 100 < result.training_loss["farm"][0] < 110
    file.write_text(PLUG_IN.replace("return self", "return -self"))
    assert run_language(f"{file}:Mine+cacpt", {"mine.size": 100}).training_loss["farm"][0] < -90
    assert find(f"{file}:Replay").name == "custom_replay"


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ("mine.py:Mien", "Did you mean 'Mine'"),
        ("mine.py:Other", "not a subclass"),
        ("mine.py:Bare", "must take its settings"),
        ("mine.py", "file.py:Class"),
        ("missing.py:Mine", "does not exist"),
        ("broken.py:Mine", "failed to import: ZeroDivisionError"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, wanted, cause):
    (tmp_path / "mine.py").write_text(PLUG_IN)
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(UserError, match=cause):
        find(f"{tmp_path}/{wanted}")


def test_an_edit_to_an_imported_neighbour_is_a_new_run(tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_IN + "import a_neighbour")
    fingerprints = set()
    for content in ("SIZE = 1", "SIZE = 1", "SIZE = 2"):
        (tmp_path / "a_neighbour.py").write_text(content)
        fingerprints.add(find(f"{tmp_path}/mine.py:Mine").code.source_hash)
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    ("given", "names"),
    [("a+b+c", ["a", "b", "c"]), ("avalanche:der++", ["avalanche:der++"]), ("der+++a", ["der++", "a"])],
)
def test_the_pluses_of_a_name_join_nothing(given, names):
    assert split_names(given) == names


def test_within_a_turn_built_in_strategies_come_first_and_the_others_by_name():
    parts = {"zz": Doubling(), "ewc": find("ewc").cls(), "aa": Ramp(), "lwf": find("lwf").cls()}
    assert Combination(parts).parts == [parts[name] for name in ("lwf", "ewc", "aa", "zz")]


def test_a_plug_in_cannot_take_a_built_in_name(tmp_path, monkeypatch):
    (metadata := tmp_path / "taker-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: taker\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[clbench.strategies]\nlwf = clbench:Strategy\nfree = clbench:Strategy\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert (find("lwf").cls.__module__, find("free").cls) == ("clbench.strategies.lwf", Strategy)


def test_an_earlier_stage_runs_first():
    def part(stage):
        return type("Part", (Strategy,), {"traits": Traits(stage=stage)})()

    parts = {"a": part("loss"), "b": part("data"), "c": part("model")}
    assert [each.traits.stage for each in Combination(parts).parts] == ["data", "model", "loss"]


def test_accept_comes_before_the_first_weigh(run_language):
    class NoCows(Strategy):
        def accept(self, model, settings):
            self.cow = model.tokenizer.encode(" cow")[0]

        def weigh(self, example):
            return example.weighted([token != self.cow for token in example.tokens])

    result = run_language(NoCows, tasks="farm")
    assert 0 < result.cost.tokens_supervised < result.data["farm"].train_tokens


def test_an_edit_to_code_that_is_imported_late_or_from_elsewhere_is_a_new_run(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "lib")
    (tmp_path / "lib/shared_base.py").write_text("from clbench import Strategy\nclass Base(Strategy): ...\n")
    (tmp_path / "late.py").write_text("SIZE = 1\n")
    (tmp_path / "mine.py").write_text(
        "from shared_base import Base\nclass Mine(Base):\n    def grow(self, *_):\n        import late\n"
    )
    hashes = {find(f"{tmp_path}/mine.py:Mine").code.source_hash}
    for file in ("late.py", "lib/shared_base.py"):
        (tmp_path / file).write_text((tmp_path / file).read_text() + "OTHER = 2\n")
        hashes.add(find(f"{tmp_path}/mine.py:Mine").code.source_hash)
    assert len(hashes) == 3
