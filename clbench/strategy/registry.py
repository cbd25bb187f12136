"""Finds strategy classes: built in, Avalanche's, registered by a package, or in a user's file."""

import hashlib
import inspect
import pkgutil
import re
import sys
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel

from ..avalanche_bridge import methods as avalanche
from ..errors import UserError, first_line, unknown
from .base import Strategy
from .notebook_code import describe_code

ENTRY_POINT_GROUP = "clbench.strategies"
_BUILT_IN = "clbench.strategies"
_USER_MODULE = "clbench_user_"


@dataclass(frozen=True)
class Found:
    name: str
    """As results and `--set NAME.FIELD` spell it."""
    cls: type[Strategy]
    source: str
    """As `--strategy` spells it."""

    def code_fingerprint(self) -> str:
        """Changes when a user's code does, so that an edit never gets the result of the code before it."""
        if self.cls.__module__.startswith((f"{_BUILT_IN}.", avalanche.__name__)):
            return ""  # A checkpoint must outlive an upgrade of clbench.
        if files := _own_files(self.cls.__module__):
            return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
        return hashlib.sha256(repr(list(describe_code(self.cls))).encode()).hexdigest()


def available() -> list[str]:
    return sorted({*_built_in(), *avalanche.METHODS, *_registered()})


def split_names(combination: str) -> list[str]:
    """The parts of `a+b`. The pluses of DER++ join nothing."""
    return re.split(r"(?<!\+)\+(?!\+)|(?<=\+\+)\+", combination)


def find(wanted: str | type[Strategy] | Found) -> Found:
    if isinstance(wanted, Found):
        return wanted
    if not isinstance(wanted, str):
        return _own_class(wanted, getattr(wanted, "__name__", repr(wanted)))
    wanted = wanted.strip()
    if wanted.lower().startswith(avalanche.PREFIX):
        name = avalanche.standard_name(wanted)
        return Found(name, avalanche.METHODS[name], name)
    if ":" in wanted or wanted.endswith(".py"):
        return _from_file(wanted)
    name = wanted.lower()
    if name in _built_in():
        (cls,) = _classes_of(import_module(f"{_BUILT_IN}.{name}")).values()
        return Found(name, cls, name)
    if entry_point := _registered().get(name):
        try:
            loaded = entry_point.load()
        except (Exception, SystemExit) as error:
            raise UserError(f"The plug-in '{name}' failed to import: {_described(error)}") from error
        return Found(name, _checked(loaded, name), name)
    raise unknown("strategy", wanted, available())


def _own_files(module_name: str) -> list[Path]:
    """The module's file, with the loaded modules of its package or, for a user's file, beside it."""
    files = {
        name: Path(file)
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
    }
    if module_name not in files:
        return []
    package = module_name.partition(".")[0]
    own = {file for name, file in files.items() if name.partition(".")[0] == package}
    if module_name.startswith(_USER_MODULE):
        folder = files[module_name].parent
        neighbours = {
            name: folder / name.partition(".")[0] for name in files if not name.startswith("clbench")
        }
        own |= {
            files[name]
            for name, place in neighbours.items()
            if files[name].with_suffix("").is_relative_to(place)
        }
    return sorted(file for file in own if file.is_file())


def _built_in() -> list[str]:
    return [
        module.name for module in pkgutil.iter_modules(import_module(_BUILT_IN).__path__) if not module.ispkg
    ]


def _registered() -> dict[str, metadata.EntryPoint]:
    return {entry.name.lower(): entry for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def _from_file(wanted: str) -> Found:
    file, _, class_name = wanted.rpartition(":")
    if not file.endswith(".py") or not class_name:
        raise UserError(f"Give a strategy of your own as file.py:Class, not as '{wanted}'.")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"The strategy file {file} does not exist.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # So that it can import its neighbours, as a script can.
    module = ModuleType(f"{_USER_MODULE}{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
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


def _own_class(candidate: object, source: str) -> Found:
    cls = _checked(candidate, source)
    name = cls.__name__.lower()
    # An edited copy of a built-in strategy must not pass for the original.
    return Found(f"custom_{name}" if name in _built_in() else name, cls, source)


def _checked(candidate: object, source: str) -> type[Strategy]:
    if not (isinstance(candidate, type) and issubclass(candidate, Strategy)):
        raise UserError(f"{source} is not a subclass of clbench.Strategy.")
    if not (isinstance(candidate.Settings, type) and issubclass(candidate.Settings, BaseModel)):
        raise UserError(f"The Settings of {source} must be a subclass of clbench.StrategySettings.")
    try:
        inspect.signature(candidate).bind(None)
    except TypeError as error:
        raise UserError(f"The __init__ of {source} must take its settings: (self, settings=None).") from error
    return candidate


def _classes_of(module: ModuleType) -> dict[str, type[Strategy]]:
    return {
        name: cls
        for name, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, Strategy) and cls.__module__ == module.__name__
    }


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
