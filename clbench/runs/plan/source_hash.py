"""A hash of a strategy's code, so that an edit never gets the result of the code before it."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import CodeType
from typing import Any

from clbench.strategy.base import Strategy, Traits

USER_MODULE = "clbench_user_"
"""Prefix of the module name of a strategy that is given as a file."""
_CONSTANTS = (int, float, str, bytes, type(None), Traits)


def source_hash(cls: type) -> str:
    bases = [base.__module__ for base in cls.__mro__ if issubclass(base, Strategy) and base is not Strategy]
    own_bases = [module for module in bases if not module.startswith("clbench.")]
    if _own_files(cls.__module__):
        files = sorted({file for module in (cls.__module__, *own_bases) for file in _own_files(module)})
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return hashlib.sha256(repr(list(_notebook_code(cls))).encode()).hexdigest()


def _own_files(module_name: str) -> list[Path]:
    """The module's file, with the loaded modules of its package or, for a user's file, beside it."""
    files = {
        name: file
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
    }
    if module_name not in files:
        return []
    package = module_name.partition(".")[0]
    own = {Path(file) for name, file in files.items() if name.partition(".")[0] == package}
    if module_name.startswith(USER_MODULE):
        start = Path(files[module_name])
        folder = str(start.parent)
        own |= _imported_neighbours(start) | {
            Path(file)
            for name, file in files.items()
            if file.startswith(folder)
            and not name.startswith("clbench")
            and Path(file).with_suffix("").is_relative_to(start.parent / name.partition(".")[0])
        }
    return sorted(file for file in own if file.is_file())


def _imported_neighbours(start: Path) -> set[Path]:
    """The files beside `start` that it imports, also by way of others or only inside a hook."""
    found, pending = set(), [start]
    while pending:
        if (file := pending.pop()) in found or not file.is_file():
            continue
        found.add(file)
        with suppress(SyntaxError):  # It shows when the file is imported.
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    modules = [getattr(node, "module", None) or alias.name for alias in node.names]
                    pending += [start.parent / f"{module.replace('.', '/')}.py" for module in modules]
    return found


def _notebook_code(cls: type) -> Iterator[str]:
    """Of a class with no file: its code and constants, and those of the functions and classes it names."""
    visited: set[Any] = set()

    def walk(value: Any) -> Iterator[str]:
        if isinstance(value, Traits) and value.kinds == Traits().kinds:
            # Stored hashes spell the default like this, however many kinds of task there are.
            value = replace(value, kinds=("language_modelling", "classification"))
        if isinstance(value, _CONSTANTS):
            yield repr(value) + (getattr(value, "stage", None) or "")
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
