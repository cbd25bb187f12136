import pytest

from clbench.runs.plan.registry import find

CELL = """
import torch
from clbench import Strategy
RATE = 0.5
def helper(x): return x + 1
class Base(Strategy):
    power = 2
class Mine(Base):
    @torch.no_grad()
    def end_task(self, model, data, ctx):
        return sum(helper(w) * RATE * 1.0 for w in model.parameters())
"""


def fingerprint(cell):
    exec(cell, names := {"__name__": "a_notebook"})
    return find(names["Mine"]).code.source_hash


@pytest.mark.parametrize("edit", [("1.0", "0.0"), ("x + 1", "x - 1"), ("0.5", "0.6"), ("= 2", "= 3")])
def test_only_an_edit_makes_a_new_run(edit):
    assert fingerprint(CELL) == fingerprint("\n" + CELL) != fingerprint(CELL.replace(*edit))
