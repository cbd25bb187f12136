"""Reads the packaged checks."""

from functools import cache
from importlib.resources import files
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict

from clbench.data.turns import TOOL_CALLS, TOOLS, Turn, to_json

Split = Literal["test", "validation"]
"""The test checks judge a model. Whatever steers or tunes training uses the validation checks."""

NEW_TOKENS = {"knowledge": 24, "format": 32, "code and sums": 48, "tools": 64, "stopping": 32}
"""The groups, and how much of an answer each reads."""


class Check(BaseModel):
    """A question, with one of `says`, `matches`, `record` and `call`."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    group: str
    ask: str
    says: str = ""
    """A pattern for whole words, in any letter case, that a plain answer must have."""
    matches: str = ""
    """A pattern that an answer in another form, such as code or a list, must have."""
    record: dict[str, Any] = {}
    """The JSON object that the answer must hold."""
    call: dict[str, dict[str, Any]] = {}
    """The name of the tool that the answer must call, with its arguments."""

    def turns(self) -> list[Turn]:
        question = Turn("user", self.ask)
        if not self.call:
            return [question]
        ((name, arguments),) = self.call.items()
        types = {
            key: {"type": "string" if isinstance(value, str) else "integer", "description": f"The {key}"}
            for key, value in arguments.items()
        }
        function = {
            "name": name,
            "description": name.replace("_", " ").capitalize(),
            "parameters": {"type": "object", "properties": types, "required": list(types)},
        }
        return [Turn(TOOLS, to_json([{"type": "function", "function": function}])), question]

    def right_call(self) -> Turn:
        ((name, arguments),) = self.call.items()
        call = {"id": "abcdefghi", "type": "function", "function": {"name": name, "arguments": arguments}}
        return Turn("assistant", "", {TOOL_CALLS: [call]})


@cache
def load_checks(split: Split) -> tuple[Check, ...]:
    groups = yaml.safe_load(files(__package__).joinpath(f"{split}.yaml").read_text(encoding="utf-8"))
    return tuple(Check(group=group, **check) for group, checks in groups.items() for check in checks)
