"""Describes a class that has no source file, so that editing its cell makes a new run."""

import inspect
from collections.abc import Iterator
from itertools import chain
from types import CodeType
from typing import Any

from .base import Traits

_CONSTANTS = (int, float, str, bytes, type(None), Traits)


def describe_code(cls: type) -> Iterator[str]:
    """Its code and constants, with those of the notebook's functions and classes that it names."""
    visited: set[Any] = set()

    def walk(value: Any) -> Iterator[str]:
        if isinstance(value, _CONSTANTS):
            yield repr(value)
        elif isinstance(value, tuple):
            yield from chain.from_iterable(map(walk, value))
        elif isinstance(value, frozenset):
            yield from sorted(map(repr, value))
        elif isinstance(value, CodeType):
            yield from walk((value.co_code, value.co_names, value.co_consts))
        elif isinstance(value, property):
            yield from walk(value.fget)
        elif isinstance(value, staticmethod | classmethod):
            yield from walk(value.__func__)
        elif inspect.isclass(value) or inspect.isfunction(value):
            value = inspect.unwrap(value)  # Past decorators such as torch.no_grad().
            if value.__module__ == cls.__module__ and value not in visited:
                visited.add(value)
                yield from walk(_of_class(value) if inspect.isclass(value) else _of_function(value))

    return walk(cls)


def _of_class(cls: type) -> tuple[Any, ...]:
    return cls.__bases__, *((name, value) for name, value in vars(cls).items() if name != "__firstlineno__")


def _of_function(function: Any) -> tuple[Any, ...]:
    named = tuple(function.__globals__.get(name) for name in _names(function.__code__))
    return function.__code__, function.__defaults__, named


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
