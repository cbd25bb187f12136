import pytest

from clbench.models import shortcuts


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    """Off, as in the command."""
    monkeypatch.setenv("CLBENCH_CACHE_DIR", "off")


@pytest.fixture(autouse=True)
def shortcuts_proved_once(monkeypatch):
    """A check makes about seven runs of one model, and each would find the same shortcuts."""
    enable, proved = shortcuts._enable, {}

    def as_before(model, candidates, trial):
        if type(model) not in proved:
            proved[type(model)] = enable(model, candidates, trial)
        else:
            for shortcut in proved[type(model)]:
                shortcut.switch(model, True)
        return list(proved[type(model)])

    monkeypatch.setattr(shortcuts, "_enable", as_before)
