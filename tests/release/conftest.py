import shutil
import sys

import pytest

from release.stored import CASES


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Works in a copy of the stored cases, whose commands have relative paths."""
    monkeypatch.chdir(shutil.copytree(CASES, tmp_path / "cases"))
    monkeypatch.setattr(sys, "path", [*sys.path])  # Loading mas.py adds its folder.
