from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import Example
from clbench.strategies.parts.buffer import BalancedBuffer
from clbench.strategies.replay import Replay, ReplaySettings


def rows(task, count):
    return [Example((i,), task) for i in range(count)]


def filled(capacity, sizes):
    buffer = BalancedBuffer(capacity)
    for task, size in enumerate(sizes):
        buffer.add_task(rows(task, size), np.random.default_rng(task))
    return buffer.examples


def test_a_small_task_is_kept_whole():
    assert Counter(row.task for row in filled(100, [500, 10])) == {0: 90, 1: 10}


@given(st.integers(1, 40), st.lists(st.integers(1, 50), min_size=1, max_size=6))
def test_the_buffer_is_full_even_and_without_repeats(capacity, sizes):
    kept = filled(capacity, sizes)
    counts = Counter(row.task for row in kept)
    assert len(kept) == len(set(kept)) == min(capacity, sum(sizes))
    assert all(counts[task] >= min(size, max(counts.values()) - 1) for task, size in enumerate(sizes))


@pytest.mark.parametrize(("budget", "new", "old"), [("add", 120, 30), ("replace", 96, 24)])
def test_the_share_holds_even_in_small_batches(budget, new, old):
    replay = Replay(ReplaySettings(share=0.2, budget=budget))
    replay.buffer.add_task(rows(0, 50), np.random.default_rng(0))
    contexts = [SimpleNamespace(step=step, rng=lambda _: np.random.default_rng(0)) for step in range(60)]
    assert Counter(row.task for ctx in contexts for row in replay.batch(rows(1, 2), ctx)) == {1: new, 0: old}


def test_replay_keeps_the_probe_better_and_pays_for_it(run_language):
    plain, replay = run_language("cpt"), run_language("replay")
    assert replay.metrics.general_ppl < plain.metrics.general_ppl
    assert replay.cost.tokens_processed > plain.cost.tokens_processed
    assert replay.cost.stored_bytes > plain.cost.stored_bytes == 0
    assert replay.traits["uses_general_data"]
    without = run_language("replay", {"replay.general": False})
    assert without.scores[1] == plain.scores[1] and not without.traits["uses_general_data"]


def test_joint_goes_through_all_data_so_far(run_language):
    result = run_language("joint")
    first, second, third = (result.data[task].train_tokens for task in result.tasks)
    assert result.cost.tokens_processed == 3 * first + 2 * second + third
    assert result.cost.stored_bytes > 0
