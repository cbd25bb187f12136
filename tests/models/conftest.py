import functools

import pytest

from models.families import CAUSAL, save_family


@pytest.fixture(scope="session")
def family(tiny, tmp_path_factory):
    """family("olmo2") is the folder of a tiny random model of that family."""

    @functools.cache
    def save(name, **changes):
        tokenizer = tiny("gpt2" if changes.get("causal", name in CAUSAL) else "bert")
        return save_family(name, tokenizer, tmp_path_factory.mktemp(name), **changes)

    return save
