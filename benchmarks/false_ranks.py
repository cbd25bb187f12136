"""How often a simulated board of equal strategies gets more than one rank.

python benchmarks/false_ranks.py
"""

from itertools import product

import numpy as np

from clbench.results.outcome import Samples
from clbench.results.ranking import Contender, ranks

BOARDS, RUNS, TEST_ROWS = 1000, 3, 100
_SIZES = np.ones(TEST_ROWS)


def error_rate(rows: int, run_noise: float, unequal: bool, paired: bool, boards: int = BOARDS) -> float:
    """`run_noise` is a row's standard error over runs, in units of that over test rows.

    With `unequal`, every fourth row is six times as erratic as the others. With `paired`, all rows have the
    same orders and seeds, of which some are harder than others.
    """
    rng, split = np.random.default_rng(0), 0
    noise = run_noise * RUNS**0.5 * (np.where(np.arange(rows) % 4 == 1, 3, 0.5) if unequal else np.ones(rows))
    for _ in range(boards):
        values = (
            rng.normal(0, TEST_ROWS**0.5, (rows, 1, TEST_ROWS))
            + rng.normal(0, noise[:, None, None], (rows, RUNS, 1))
            + rng.normal(0, 5 * run_noise * paired, (1, RUNS, 1))
        )
        contenders = [
            Contender([{"set": Samples(run, _SIZES, run.mean())} for run in values[row]], paired or str(row))
            for row in np.argsort(values.mean(axis=(1, 2)))
        ]
        split += max(ranks(contenders, {"set": 1})) > 1
    return split / boards


if __name__ == "__main__":
    print("| Rows | Mean of the cases | Worst case |\n|--:|--:|--:|")
    for rows in (2, 3, 7, 12):
        cases = product((0.3, 1, 3, 10), (False, True), (False, True))
        rates = [error_rate(rows, *case) for case in cases]
        print(f"| {rows} | {np.mean(rates):.1%} | {max(rates):.1%} |", flush=True)
