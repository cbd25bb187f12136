"""Random streams keyed by what they are for, so that one part's draws never shift another's."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def generator(*key: object) -> np.random.Generator:
    return np.random.default_rng(_number(key))


def reseed(*key: object) -> None:
    """Seeds the global generators, for initialisation and dropout. Resuming then needs no saved state."""
    seed = _number(key) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    # `torch.manual_seed` stores a traceback for each kind of device that is absent, which takes milliseconds.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def forked_rng(device: torch.device, *key: object) -> Iterator[None]:
    """Seeds the global generators, and afterwards lets torch's go on with dropout where it was."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        reseed(*key)
        yield


def _number(key: tuple[object, ...]) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8])
