"""Reads a result in full for a page of its own, which must not draw figures that its scores deny."""

from pathlib import Path

from clbench.config.errors import UserError
from clbench.reporting.changes import stored_changes
from clbench.results.schema import Result
from clbench.results.store import load_result
from clbench.results.verify import contradictions


def load_sound_result(path: Path) -> Result:
    if faults := contradictions(result := load_result(path), stored_changes):
        raise UserError(f"{path} contradicts itself: {faults[0]}. `clbench verify` says more.")
    return result
