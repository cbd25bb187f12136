"""What the release stored. The tests here may use the public API and the command line, and nothing else."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "030f88c"


def read(name):
    return json.loads((CASES / name).read_text("utf-8"))


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}


def assert_holds(found, stored, tolerance=0, place=""):
    """Every stored value is there. Mappings may have gained keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in found, f"{place}/{key} is gone"
            assert_holds(found[key], value, tolerance, f"{place}/{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), place
        for index, value in enumerate(stored):
            assert_holds(found[index], value, tolerance, f"{place}/{index}")
    elif tolerance and isinstance(stored, float):
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance), place
    else:
        assert found == stored, place
