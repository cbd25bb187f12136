"""No speed-up may change the mathematics. These losses come from plain padded passes with all logits."""

import json
from pathlib import Path

import pytest

from helpers import SMALL, SMALL_LABELLED, Bench

PINNED = json.loads(Path(__file__).with_name("pinned_losses.json").read_text())


def losses(case, tiny, corpora, labelled):
    strategy, family = case.split()
    stream, small = (labelled, SMALL_LABELLED) if family == "bert" else (corpora, SMALL)
    settings = small | {"dropout": False, "lr": 1e-3, "epochs": 1, "micro_batch_size": 3}
    settings |= {"ewc.strength": 1e4} if "ewc" in strategy else {}
    return Bench(strategy, stream, tiny(family), **settings).train(0, 1)


@pytest.mark.parametrize("case", PINNED)
def test_a_tiny_run_keeps_its_losses(case, tiny, corpora, labelled):
    assert losses(case, tiny, corpora, labelled) == pytest.approx(PINNED[case], abs=1e-5)
