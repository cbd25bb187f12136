"""The cache's size limit and permissions."""

import os
import random
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import UserError
from clbench.data import cache


def noise(size):
    return [random.Random(size).randbytes(size)]


def is_kept(key):
    return cache.recall(key, lambda _: True) is not None


def put(path, size, age=10**6):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    used = path.stat().st_mtime - age
    os.utime(path, (used, used))
    return path


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.setenv("CLBENCH_CACHE_GB", "1e-5")  # 10,000 bytes.
    return Path(os.environ["CLBENCH_CACHE_DIR"])


@given(st.lists(st.integers(0, 15_000), max_size=12))
def test_the_cache_never_exceeds_its_limit(sizes):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, CLBENCH_CACHE_DIR=folder, CLBENCH_CACHE_GB="1e-5"),
    ):
        for key, size in enumerate(sizes):
            cache.store(key, noise(size))
            assert sum(file.stat().st_size for file in Path(folder).glob("*/*/*")) <= 10_000


def test_what_was_used_longest_ago_goes_first_and_an_entry_that_is_too_large_displaces_nothing(folder):
    for key in "abc":
        cache.store(key, noise(3000))
        for file in folder.glob("*/*/*"):
            os.utime(file, (0, file.stat().st_mtime - 10))
    assert is_kept("a")
    cache.store("d", noise(3000))
    cache.store("large", noise(10_001))
    assert [key for key in (*"abcd", "large") if is_kept(key)] == ["a", "c", "d"]


def test_old_versions_are_trimmed_and_closed_and_other_files_are_left_alone(folder):
    old, pinned = folder / ("0" * 12) / "ab", folder / "pinned"
    gone = [put(old / ("a" * 64), 9000), put(pinned / ("a" * 64) / "old.json", 9000)]
    kept = [
        put(pinned / ("b" * 64) / "in-use.json", 5000, age=3600),
        put(old / "notes.txt", 20_000, age=10**7),
        put(folder / "thesis" / "ab" / ("a" * 64), 20_000, age=10**7),
    ]
    for top in folder.iterdir():
        top.chmod(0o755)
    cache.store("new", noise(100))
    assert [file for file in gone + kept if file.exists()] == kept and is_kept("new")
    assert [top.name for top in folder.iterdir() if top.stat().st_mode & 0o077] == ["thesis"]


@pytest.mark.parametrize("limit", ["10GB", "-1", "nan"])
def test_a_bad_limit_is_refused(monkeypatch, limit):
    monkeypatch.setenv("CLBENCH_CACHE_GB", limit)
    with pytest.raises(UserError, match="CLBENCH_CACHE_GB"):
        is_kept("a")
