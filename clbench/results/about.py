"""How a strategy introduces itself: its full name, its family and its idea."""

import ast
import inspect
from functools import cache
from importlib.resources import files

from clbench.results.record import Record

PLAIN_TRAINING = "plain training"
_AVALANCHE = "avalanche:"


class About(Record):
    full_name: str
    family: str = ""
    idea: str = ""


def declared_by(cls: type, name: str) -> About:
    """What the strategy class `cls`, which goes by `name`, says of itself.

    A subclass is another method than its parent, so it inherits none of this.
    """
    own = vars(cls)
    return About(
        full_name=str(own.get("full_name") or name),
        family=str(own.get("family") or "").strip().lower(),
        idea=_first_paragraph(own.get("__doc__")),
    )


@cache
def built_in_strategies() -> dict[str, About]:
    """By name. They are read from their source, because importing a strategy loads torch, which is slow."""
    strategies = (file for file in files("clbench.strategies").iterdir() if file.name.endswith(".py"))
    sources = {file.name.removesuffix(".py"): file for file in strategies}
    sources[_AVALANCHE] = files("clbench") / "runs" / "avalanche" / "methods.py"
    found = {}
    for name, file in sources.items():
        for node in ast.parse(file.read_text("utf-8")).body:
            if isinstance(node, ast.ClassDef) and "full_name" in (constants := _constants(node)):
                found[name + node.name.lower() if name == _AVALANCHE else name] = About(
                    full_name=constants["full_name"],
                    family=constants["family"],
                    idea=_first_paragraph(ast.get_docstring(node)),
                )
    return found


def _constants(cls: ast.ClassDef) -> dict[str, str]:
    return {
        ast.unparse(line.targets[0]): str(line.value.value)
        for line in cls.body
        if isinstance(line, ast.Assign) and isinstance(line.value, ast.Constant)
    }


def _first_paragraph(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())
