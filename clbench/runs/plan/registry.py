"""Finds strategy classes: built in, Avalanche's, registered by a package, or in a user's file."""

import hashlib
import inspect
import pkgutil
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel

from clbench.config.errors import UserError, first_line, unknown
from clbench.config.identity import SCHEMA_1_SETTINGS, Code
from clbench.results.about import About, declared_by
from clbench.results.declared import ENTRY_POINT_GROUP
from clbench.runs.avalanche import methods as avalanche
from clbench.runs.plan.source_hash import USER_MODULE, source_hash
from clbench.strategy.base import Strategy
from clbench.strategy.hooks import check_hooks

_BUILT_IN = "clbench.strategies"


@dataclass(frozen=True)
class StrategyClass:
    name: str
    """As results and `--set NAME.FIELD` spell it."""
    cls: type[Strategy]
    source: str
    """As `--strategy` spells it."""

    @property
    def is_built_in(self) -> bool:
        return self.cls.__module__.startswith((f"{_BUILT_IN}.", avalanche.__name__))

    @property
    def about(self) -> About:
        return declared_by(self.cls, self.name)

    @cached_property
    def code(self) -> Code:
        if self.is_built_in:
            return Code(version=self.cls.version)
        return Code(source_hash=source_hash(self.cls))


def available() -> list[str]:
    return sorted({*_built_in(), *avalanche.METHODS, *_registered()})


def find(wanted: str | type[Strategy] | StrategyClass) -> StrategyClass:
    """Finds `wanted`: a name, "file.py:Class" or a class. A built-in name wins over a plug-in's."""
    if isinstance(wanted, StrategyClass):
        return wanted
    if not isinstance(wanted, str):
        return _own_class(wanted, getattr(wanted, "__name__", repr(wanted)))
    wanted = wanted.strip()
    if wanted.lower().startswith(avalanche.PREFIX):
        name = avalanche.standard_name(wanted)
        return StrategyClass(name, avalanche.METHODS[name], name)
    if ":" in wanted or wanted.endswith(".py"):
        return _from_file(wanted)
    name = wanted.lower()
    if name in _built_in():
        (cls,) = _classes_of(import_module(f"{_BUILT_IN}.{name}")).values()
        return StrategyClass(name, cls, name)
    if entry_point := _registered().get(name):
        try:
            loaded = entry_point.load()
        except (Exception, SystemExit) as error:
            raise UserError(f"The plug-in '{name}' failed to import: {_described(error)}") from error
        return StrategyClass(name, _checked(loaded, name), name)
    raise unknown("strategy", wanted, available())


def _built_in() -> list[str]:
    return [
        module.name for module in pkgutil.iter_modules(import_module(_BUILT_IN).__path__) if not module.ispkg
    ]


def _registered() -> dict[str, metadata.EntryPoint]:
    return {entry.name.lower(): entry for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def _from_file(wanted: str) -> StrategyClass:
    file, _, class_name = wanted.rpartition(":")
    if not file.endswith(".py") or not class_name:
        raise UserError(f"Give a strategy of your own as file.py:Class, not as '{wanted}'.")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"The strategy file {file} does not exist.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # So that it can import its neighbours, as a script can.
    module = ModuleType(f"{USER_MODULE}{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        # Compiled from source every time: Python's bytecode cache misses an edit made within a second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UserError(f"{file} failed to import: {_described(error)}") from error
    if not hasattr(module, class_name):
        raise unknown(f"class in {file}", class_name, _classes_of(module))
    return _own_class(getattr(module, class_name), wanted)


def _own_class(candidate: object, source: str) -> StrategyClass:
    cls = _checked(candidate, source)
    name = cls.__name__.lower()
    # Stored runs call a user's class `custom_NAME` for exactly these names. Adding more would rename the
    # folders of such runs, so a class with any other built-in name is told apart by its source hash.
    return StrategyClass(f"custom_{name}" if name in SCHEMA_1_SETTINGS else name, cls, source)


def _checked(candidate: object, source: str) -> type[Strategy]:
    if not (isinstance(candidate, type) and issubclass(candidate, Strategy)):
        raise UserError(f"{source} is not a subclass of clbench.Strategy.")
    if not (isinstance(candidate.Settings, type) and issubclass(candidate.Settings, BaseModel)):
        raise UserError(f"The Settings of {source} must be a subclass of clbench.StrategySettings.")
    try:
        inspect.signature(candidate).bind(None)
    except TypeError as error:
        raise UserError(f"The __init__ of {source} must take its settings: (self, settings=None).") from error
    check_hooks(candidate, source)
    return candidate


def _classes_of(module: ModuleType) -> dict[str, type[Strategy]]:
    return {
        name: cls
        for name, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, Strategy) and cls.__module__ == module.__name__
    }


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
