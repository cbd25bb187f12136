import gc

import pytest

import clbench
from clbench.tuning.advise import advising

SMALL_TRIALS = {"max_length": 16, "train_size": 16, "eval_size": 8, "micro_batch_size": 32}


@pytest.fixture(autouse=True)
def quick_collections():
    """Garbage is collected after each model, and would mostly be sought among the libraries' objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def trials_per_call(monkeypatch):
    """So that a search ends by count, and the same way on any machine."""
    return lambda count: monkeypatch.setattr(advising, "MOST_TRIALS", count)


@pytest.fixture
def advise(tiny, own_general, tmp_path, trials_per_call):
    def call(trials, settings=None, **arguments):
        trials_per_call(trials)
        defaults = {
            "stream": own_general,
            "tasks": "farm",
            "model": tiny("gpt2"),
            "budget": "3%",
            "minutes": 60,
        }
        arguments = defaults | {"out": tmp_path / "advice", "quiet": True} | arguments
        return clbench.advise(settings=SMALL_TRIALS | (settings or {}), **arguments)

    return call
