"""The built-in strategies' class attributes, read from their source, because importing one loads torch."""

import ast
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

ENTRY_POINT_GROUP = "clbench.strategies"
"""Where other packages register strategies of their own."""
_AVALANCHE = "avalanche:"

Module = dict[str, Any]
"""The classes and the assigned expressions at the top of one file, by name."""


@dataclass(frozen=True)
class Declared:
    """A class as it is written. A name that its own file lacks is looked up in the files that it shares."""

    node: ast.ClassDef
    names: Module

    @property
    def docstring(self) -> str | None:
        return ast.get_docstring(self.node)

    def constant(self, name: str) -> Any:
        return self._value(self._attributes()[name])

    def trait(self, name: str, default: Any) -> Any:
        traits = self._attributes().get("traits")
        return self._arguments(self._resolved(traits)).get(name, default) if traits else default

    def settings(self) -> dict[str, tuple[Any, str]]:
        """Each setting's default and description."""
        if (schema := self._attributes().get("Settings")) is None:
            return {}
        fields = Declared(self._resolved(schema), self.names)._attributes()
        return {name: self._setting(field) for name, field in fields.items()}

    def _setting(self, field: ast.expr) -> tuple[Any, str]:
        if not isinstance(field, ast.Call):
            return self._value(field), ""
        given = self._arguments(field)
        default = self._value(field.args[0]) if field.args else given.get("default", "required")
        return default, given.get("description", "")

    def _attributes(self) -> dict[str, Any]:
        bases = (self.names.get(ast.unparse(base)) for base in self.node.bases)
        inherited = [Declared(base, self.names)._attributes() for base in bases if base]
        return {name: value for own in (*inherited, _assigned(self.node.body)) for name, value in own.items()}

    def _resolved(self, node: Any) -> Any:
        return self.names[node.id] if isinstance(node, ast.Name) else node

    def _value(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(self._resolved(node))
        except (ValueError, KeyError):  # A value that is computed is shown as it is written.
            return ast.unparse(node)

    def _arguments(self, call: ast.Call) -> dict[str | None, Any]:
        return {keyword.arg: self._value(keyword.value) for keyword in call.keywords}


@cache
def declared_strategies() -> dict[str, Declared]:
    """By the name that `--strategy` takes."""
    strategies, avalanche = files("clbench.strategies"), files("clbench") / "runs" / "avalanche"
    shared: Module = {}
    for file in (*(strategies / "parts").iterdir(), avalanche / "base.py"):
        shared |= _module(file)
    sources = {file.name.removesuffix(".py"): file for file in strategies.iterdir()}
    found = {}
    for name, file in (sources | {_AVALANCHE: avalanche / "methods.py"}).items():
        own = _module(file)
        for node in own.values():
            if isinstance(node, ast.ClassDef) and "full_name" in _assigned(node.body):
                found[name + node.name.lower() if name == _AVALANCHE else name] = Declared(node, shared | own)
    return found


def _module(file: Any) -> Module:
    body = ast.parse(file.read_text("utf-8")).body if file.name.endswith(".py") else []
    return _assigned(body) | {node.name: node for node in body if isinstance(node, ast.ClassDef)}


def _assigned(body: list[ast.stmt]) -> dict[str, Any]:
    return {
        ast.unparse(line.targets[0] if isinstance(line, ast.Assign) else line.target): line.value
        for line in body
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value
    }
