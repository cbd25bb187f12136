"""Copies finished runs into the results that come with clbench.

python benchmarks/ship.py RUN...
"""

import shlex
import sys
from pathlib import Path

from clbench import UserError, load_result
from clbench.results.store import find_results, save_result
from clbench.results.verify import contradictions

SHIPPED = Path(__file__).parents[1] / "leaderboard" / "results"
TSNE_SEED = 42  # t-SNE maps are large, so only this seed keeps its own.


def ship(run: Path) -> Path:
    result = load_result(run)
    faults = contradictions(result)
    paths = [word for word in shlex.split(result.command) if Path(word).is_absolute()]
    faults += [f"its command names {path}" for path in paths]
    if result.settings["eval_split"] != "test":
        faults.append("it is scored on validation data")
    if faults:
        raise UserError(f"{run} cannot be shipped: {faults[0]}.")
    if result.kind == "classification" and result.seed != TSNE_SEED:
        for predictions in result.scores[-1].values():
            predictions.tsne = None
    folder = SHIPPED / result.path.resolve().parent.name
    folder.mkdir(parents=True, exist_ok=True)
    save_result(result, folder)
    return folder


if __name__ == "__main__":
    try:
        for path in sys.argv[1:] or sys.exit(__doc__):
            print(*map(ship, find_results(Path(path))), sep="\n")
    except UserError as error:
        sys.exit(str(error))
