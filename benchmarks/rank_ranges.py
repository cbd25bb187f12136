"""How often the range beside a rank holds the row's true rank, on simulated boards.

python benchmarks/rank_ranges.py
"""

from itertools import product

import numpy as np

from clbench.results.differences import Contender
from clbench.results.outcome import Pair, Samples
from clbench.results.ranking import ranks

BOARDS, ORDERS, TEST_ROWS = 200, 3, 100
STEPS = {"nearly equal": 0.01, "close": 0.5, "well apart": 3}
_SIZES = np.ones(TEST_ROWS)


def coverage(rows: int, step: float, seeds: int, order_effect: float, boards: int = BOARDS) -> float:
    """The share of rows whose range holds their true rank, which is that over the board's own orders.

    All sizes are in units of the standard error that the choice of test rows gives a row. Neighbours' true
    scores are `step` apart. A seed moves a run by 1, or by 3 in every fourth row. An order moves all rows
    alike by 5, and each row by a further `order_effect`. Each order has that many `seeds`.
    """
    rng, held = np.random.default_rng(0), 0
    pairs = [Pair(seed, (str(order),)) for order in range(ORDERS) for seed in range(seeds)]
    seed_noise = np.where(np.arange(rows) % 4 == 1, 3, 1)[:, None, None]
    for _ in range(boards):
        own = rng.normal(0, order_effect, (rows, ORDERS))
        truth = step * np.arange(rows)[:, None] + rng.normal(0, 5, ORDERS) + own - own.mean(axis=1)[:, None]
        values = (
            truth.repeat(seeds, axis=1)[:, :, None]
            + rng.normal(0, seed_noise, (rows, len(pairs), 1))
            + rng.normal(0, TEST_ROWS**0.5, (rows, 1, TEST_ROWS))
        )
        contenders = [
            Contender([{"set": Samples(run, _SIZES, run.mean())} for run in runs], pairs) for runs in values
        ]
        found = ranks(contenders, {"set": 1}, sign=-1)
        held += sum(rank.best <= true <= rank.worst for true, rank in enumerate(found, start=1))
    return held / (rows * boards)


if __name__ == "__main__":
    cases = list(product((7, 20), (0, 3)))
    print("| Neighbours' true scores | One seed in each order | Three seeds in each order |\n|---|--:|--:|")
    for name, step in STEPS.items():
        shares = ([coverage(rows, step, seeds, effect) for rows, effect in cases] for seeds in (1, 3))
        cells = " | ".join(f"{min(found):.1%} to {max(found):.1%}" for found in shares)
        print(f"| {name} ({step}) | {cells} |", flush=True)
