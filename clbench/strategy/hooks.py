"""Tells a hook from a strategy's own attribute of the same name.

A strategy may be older than a hook, and use its name for a helper, a buffer or a submodule.
"""

import dis
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from types import CodeType
from typing import Any, TypeVar, cast

Hook = TypeVar("Hook", bound=Callable[..., Any])


class _Yielding:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type) -> Any:
        name = self._function.__name__
        if instance is not None and getattr(owner, name) is self._function:
            raise AttributeError(name)  # So torch looks among its buffers and submodules, and allows one.
        return self._function.__get__(instance, owner)


def optional_hook(function: Hook) -> Hook:
    """A default that only `super()` finds, which leaves the name free on a strategy without the hook."""
    return cast(Hook, _Yielding(function))


def has_hook(strategy: object, name: str, arguments: int = 2) -> bool:
    """Whether it defines a method that takes the hook's arguments, and that it does not call itself."""
    return _defines(cast(type, type(strategy)), name, arguments)


@cache
def _defines(cls: type, name: str, arguments: int) -> bool:
    method = inspect.getattr_static(cls, name)
    if not inspect.isfunction(method) or ("self", name) in _attributes_read(cls):
        return False
    try:
        inspect.signature(method).bind(*[None] * (1 + arguments))
    except TypeError:
        return False
    return True


def asks_for(cls: type, name: str) -> bool:
    """Whether its code uses `ctx.NAME`, whatever it calls `ctx`."""
    return any(owner != "self" and attribute == name for owner, attribute in _attributes_read(cls))


@cache
def _attributes_read(cls: type) -> set[tuple[str | None, str]]:
    """Each `owner.attribute` in its methods, and in the helpers that they name."""
    found: set[tuple[str | None, str]] = set()
    seen = set()
    waiting: list[Any] = list(cls.__mro__)
    modules = {base.__module__ for base in waiting}
    while waiting:
        item = waiting.pop()
        if id(item) in seen or str(getattr(item, "__module__", "")).partition(".")[0] == "torch":
            continue
        seen.add(id(item))
        if inspect.isclass(item):
            waiting += [getattr(member, "__func__", member) for member in vars(item).values()]
        elif inspect.isfunction(item) and inspect.isfunction(function := inspect.unwrap(item)):
            for before, step in pairwise(_instructions(function.__code__)):
                if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    # Python 3.13 loads two variables in one instruction.
                    owner = before.argval[-1] if before.opname.endswith("FAST_LOAD_FAST") else before.argval
                    found.add((owner if isinstance(owner, str) else None, step.argval))
                elif step.opname == "LOAD_GLOBAL":
                    helper = function.__globals__.get(step.argval)
                    waiting += [helper] * (function.__module__ in modules)
    return found


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
