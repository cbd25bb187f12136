"""YAML as people type it: every value stays text until a schema says otherwise."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from clbench.config.errors import UserError
from clbench.data.decoding import read_structured

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 20


class _Loader(yaml.SafeLoader):
    """Keeps `no`, `007` and `2024-01-01` as the names that they were meant to be."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of 1 MB for a YAML file.")
    # Web pages put no-break spaces into copied examples.
    text = read_structured(path, None, []).replace("\u00a0", " ")
    try:
        _check_shape(path, yaml.compose(text, _Loader))
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise UserError(f"{path}{line}: invalid YAML: {error.problem}.{hint}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path}: invalid YAML: {error}") from error
    except RecursionError as error:
        raise _too_large(path) from error


def _check_shape(path: Path, root: yaml.Node | None) -> None:
    """Refuses repeated keys, of which YAML keeps the last, and aliases that expand without bound."""
    pending, values = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        values += 1
        if values > MAX_VALUES or depth > MAX_DEPTH:
            raise _too_large(path)
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            keys: set[str] = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value.lower() in keys:
                        raise UserError(f"{path}, line {key.start_mark.line + 1}: '{key.value}' is repeated.")
                    keys.add(key.value.lower())
                pending += [(key, depth + 1), (value, depth + 1)]


def _too_large(path: Path) -> UserError:
    return UserError(f"{path} is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting.")
