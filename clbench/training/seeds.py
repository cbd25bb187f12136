"""Random streams keyed by what they are for, so that one part's draws never shift another's."""

import hashlib

import numpy as np
from accelerate.utils import set_seed


def generator(*key: object) -> np.random.Generator:
    return np.random.default_rng(_number(key))


def reseed(*key: object) -> None:
    """Seeds the global generators, for initialisation and dropout. Resuming then needs no saved state."""
    set_seed(_number(key) % 2**32)


def _number(key: tuple[object, ...]) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8])
