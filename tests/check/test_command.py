import re

import pytest

from helpers import call

MINE = """
from clbench import Strategy, StrategySettings, Traits

class PullSettings(StrategySettings):
    strength: float = 1.0

class Pull(Strategy):
    Settings = PullSettings
    traits = Traits(kinds=("language_modelling",))

    def penalty(self, model, output, ctx):
        print("chatter")
        return self.settings.strength * output.features.square().mean()

class Crashes(Strategy):
    def end_task(self, model, data, ctx):
        return 1 / (ctx.task.index - 1)

class CrashesOnResume(Pull):
    def begin_task(self, model, data, ctx):
        self.count = self.count + 1 if ctx.task.index else 0

class ReturnsNothing(Pull):
    def weigh(self, example): ...

class Rereads(Pull):
    def examples(self, data, ctx):
        return sum(ctx.earlier_tasks(), data)
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys, shallow_toys):
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: call(capsys, "check", "--strategy", *arguments)


def test_a_setting_decides_between_passing_and_failing_with_advice(check, tmp_path):
    status, out, _ = check("mine.py:Pull")
    assert status == 0 and out.endswith("No check failed.\n") and "chatter" not in out
    assert re.search(r"capacity +skipped +it declares no buffer", out)
    status, out, _ = check("mine.py:Pull", "--set", "pull.strength=0")
    assert status == 1
    assert re.findall(r"FAILED (.+) \(language modelling\): .+\nWhat to do: \w+", out) == [
        "effect",
        "penalty",
    ]
    assert [file.name for file in tmp_path.iterdir()] == ["mine.py"]


def test_a_crash_is_a_failure_that_says_where_on_each_kind_that_it_claims(check):
    status, out, err = check("mine.py:Crashes")
    line = MINE.splitlines().index("        return 1 / (ctx.task.index - 1)") + 1
    crash = (
        rf"FAILED run \((.+)\): It crashed while training task2, in end_task \(.*mine.py:{line}\). ZeroDiv"
    )
    assert status == 1 and "Traceback" not in out + err
    assert re.findall(crash, out) == ["language modelling", "classification", "generation"]
    assert "Traits(kinds=...)" in out and "passed" not in out


@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("CrashesOnResume", r"resume .*task2, in begin_task .*AttributeError"),
        ("ReturnsNothing", r"run .*before training.*what its hooks return"),
        ("Rereads", r"run .*must declare .*rereads_tasks"),
    ],
)
def test_other_crashes_fail_only_the_check_that_meets_them(check, name, failure):
    status, out, _ = check(f"mine.py:{name}")
    (line,) = re.findall(r"^FAILED (.*)", out, re.MULTILINE)
    assert status == 1 and re.match(failure, line)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ewcc"], "Did you mean 'ewc'"),
        (["cpt+lda"], "no kind of task"),
        (["lora+l2p"], "both choose which weights train"),
        (["replay", "--set", "replay.capacity=0"], "Bad setting replay.capacity"),
        (["cpt", "--set", "max_length=4"], "does not take --set max_length"),
    ],
)
def test_a_bad_request_is_refused(check, arguments, cause):
    status, out, err = check(*arguments)
    assert (status, out) == (2, "") and cause in err
