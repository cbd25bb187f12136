import pytest


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    """Off, as in the command."""
    monkeypatch.setenv("CLBENCH_CACHE_DIR", "off")
