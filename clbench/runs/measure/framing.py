"""Puts the base model's start and end tokens around a text, under a checkpoint that names others.

Chat training often makes the end of a turn the end-of-text token. No model expects that one around a plain
text, so even unchanged weights would seem to have forgotten.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_FRAME = ("bos_token", "eos_token")


def knows_frame(tokenizer: Any, base: Any) -> bool:
    """Whether it still has the base tokenizer's start and end tokens, under the same ids."""
    return all(
        tokenizer.backend_tokenizer.token_to_id(token) == getattr(base, f"{role}_id")
        for role in _FRAME
        if (token := getattr(base, role))
    )


@contextmanager
def framed_as(tokenizer: Any, base: Any) -> Iterator[None]:
    own = {role: getattr(tokenizer, role) for role in _FRAME}
    try:
        for role in _FRAME:
            setattr(tokenizer, role, getattr(base, role))
        yield
    finally:
        for role, token in own.items():
            setattr(tokenizer, role, token)
