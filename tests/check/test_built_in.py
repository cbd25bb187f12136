"""Every built-in strategy passes, alone, in the documented combinations and in its other forms."""

from importlib.util import find_spec

import pytest

from clbench.workflows.check.report import check_strategy
from clbench.workflows.plan.registry import available

FASTER = {"dlepm": {"dlepm.calibration_steps": 20}}
CASES = [
    *((name, FASTER.get(name, {})) for name in available()),
    ("anchor+cacpt+lora", {}),
    ("anchor+llama_pro", {}),
    ("cacpt+replay", {}),
    ("cacpt+llama_pro+replay", {}),
    ("cacpt+ewc+lora", {}),
    ("ewc+lora", {}),
    ("llama_pro", {"llama_pro.growth": "add"}),
    ("lora+replay", {}),
    ("cacpt", {"cacpt.materialize": True, "batch_size": 48}),
    ("ewc", {"ewc.online": False}),
    ("adapter_fusion", {"adapter_fusion.fusion": "per_task"}),
    ("dlepm", {"dlepm.literal": True}),
    ("dlepm", {"dlepm.routing": False} | FASTER["dlepm"]),
]


@pytest.mark.parametrize(
    ("strategy", "settings"), [pytest.param(*c, id=" ".join([c[0], *c[1]])) for c in CASES]
)
def test_no_check_fails(strategy, settings):
    if strategy.startswith("avalanche:") and not find_spec("avalanche"):
        pytest.skip("the avalanche extra is not installed")
    for findings in check_strategy(strategy, settings).values():
        assert [finding for finding in findings if finding.status == "FAILED"] == []
        passed = {finding.check for finding in findings if finding.status == "passed"}
        assert passed >= {"test data", "evaluation", "batches", "learning", "seed"}
        assert ("resume" in passed) != strategy.startswith("avalanche:")
        assert ("effect" in passed) != (strategy in ("cpt", "finetune", "avalanche:naive"))
