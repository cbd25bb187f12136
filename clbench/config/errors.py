"""Errors that the user can fix, and the wording that they share."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

# torch has a class of error only for a GPU's allocator. Elsewhere, the message is all there is to go by.
_NO_MEMORY = (
    "out of memory",
    "DefaultCPUAllocator",
    "size calculation overflowed",
    "ALLOC_FAILED",
    "bad_alloc",
    os.strerror(errno.ENOMEM),
)


class UserError(Exception):
    """Something the user can fix. The command line prints the message alone and exits with status 2."""


class Diverged(UserError):
    """A loss or a gradient is no longer finite. To a search of settings, that is just a bad trial."""


class OutOfMemory(UserError):
    """The job does not fit the device. To a search of settings, that costs one trial."""


class NotARun(UserError):
    """A measurement stands where a run is wanted. Among many results, it is just passed over."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    choices = sorted(known)
    hint = nearest(name, choices)
    return UserError(f"Unknown {what} '{name}'.{hint} Available: {', '.join(choices) or 'none'}.")


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known name, with a space before it; or nothing."""
    spelt = {choice.lower(): choice for choice in known}
    matches = get_close_matches(name.lower(), spelt, n=1)
    return f" Did you mean '{spelt[matches[0]]}'?" if matches else ""


def explain(error: "ValidationError", prefix: str = "") -> str:
    """The first of pydantic's complaints, in one line."""
    first = error.errors()[0]
    where = prefix + ".".join(str(part) for part in first["loc"])
    given = f" (got {first['input']!r:.60})" if isinstance(first["input"], str | int | float) else ""
    problem = first["msg"].removeprefix("Value error, ") + given
    return f"{where.rstrip('.')}: {problem}" if where else problem


def first_line(error: BaseException) -> str:
    """A library's error without its paragraphs of advice."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return not isinstance(error, UserError | ValueError) and any(words in str(error) for words in _NO_MEMORY)


@contextmanager
def reporting_memory() -> Iterator[None]:
    """Turns any library's error for a lack of memory into `OutOfMemory`."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemory(
            "The device ran out of memory. Nothing that was saved is lost. Free some memory and give the "
            "same command again, or lower micro_batch_size or max_length, set gradient_checkpointing=true, "
            "train with lora, or set quantize=4bit."
        ) from error
