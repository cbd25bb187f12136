"""Every built-in strategy passes, alone, in the documented combinations and in its other forms."""

from importlib.util import find_spec

import pytest

from clbench.config.kinds import KINDS
from clbench.runs.check.report import check_strategy
from clbench.runs.check.trial import Trial
from clbench.runs.plan.registry import available, find

pytestmark = pytest.mark.usefixtures("shallow_toys")

FASTER = {"dlepm": {"dlepm.calibration_steps": 20}}
CASES = [
    *((name, FASTER.get(name, {})) for name in available()),
    ("anchor+cacpt+lora", {}),
    ("anchor+llama_pro", {}),
    ("anchor", {"anchor.budget": 0.5}),
    ("cacpt+llama_pro+replay", {}),
    ("ewc+lora", {}),
    ("llama_pro", {"llama_pro.growth": "add"}),
    ("cacpt", {"cacpt.materialize": True, "batch_size": 48}),
    ("ewc", {"ewc.online": False}),
    ("adapter_fusion", {"adapter_fusion.fusion": "per_task"}),
    ("dlepm", {"dlepm.literal": True}),
    ("dlepm", {"dlepm.routing": False} | FASTER["dlepm"]),
]
ON_EVERY_KIND = ("finetune", "experts", "agem")  # `agem` acts only where the tasks conflict.


def kinds_to_check(strategy, turn):
    """Most strategies have one code for all kinds, and take the kinds in turn to keep the suite short."""
    if strategy.startswith("avalanche:"):
        return ["classification"]
    kinds = [
        kind for kind in KINDS if all(kind in find(part).cls.traits.kinds for part in strategy.split("+"))
    ]
    return kinds if strategy in ON_EVERY_KIND else [kinds[turn % len(kinds)]]


@pytest.fixture(scope="module")
def plain_trials():
    return {}


@pytest.fixture(autouse=True)
def shared_plain_training(plain_trials, monkeypatch):
    """The check of a strategy's effect compares it with plain training, which is the same for most."""

    def plain(found, toy, settings, **options):
        key = toy.kind, repr(settings)
        if key not in plain_trials:
            plain_trials[key] = Trial(found, toy, settings, **options)
        return plain_trials[key]

    monkeypatch.setattr("clbench.runs.check.checks.Trial", plain)


@pytest.mark.parametrize(
    ("strategy", "settings", "kind"),
    [
        pytest.param(strategy, settings, kind, id=" ".join([strategy, *settings, kind]))
        for turn, (strategy, settings) in enumerate(CASES)
        for kind in kinds_to_check(strategy, turn)
    ],
)
def test_no_check_fails(strategy, settings, kind):
    if strategy.startswith("avalanche:") and not find_spec("avalanche"):
        pytest.skip("the avalanche extra is not installed")
    findings = check_strategy(strategy, settings, kind)[kind]
    assert [finding for finding in findings if finding.status == "FAILED"] == []
    passed = {finding.check for finding in findings if finding.status == "passed"}
    assert passed >= {"test data", "evaluation", "batches", "learning", "seed"}
    assert ("resume" in passed) != strategy.startswith("avalanche:")
    assert ("effect" in passed) != (strategy in ("cpt", "finetune", "avalanche:naive"))
