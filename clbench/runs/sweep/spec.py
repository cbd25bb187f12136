"""The schema of a sweep file. Flags are put into the same form."""

import re
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from clbench.config.errors import UserError, explain
from clbench.data.early_check import check_local_files
from clbench.data.spec import Section
from clbench.data.yaml_file import read_yaml

SWEEP_SCHEMA = 1


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", text := text.strip()):
        raise ValueError("holds a line break or another control character")
    return text


def _split(value: Any) -> Any:
    return [part for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _joined(value: Any) -> Any:
    """A value that is itself a list, spelt as `--set` takes it."""
    if value is None:
        raise ValueError("has no value")
    return ",".join(value) if isinstance(value, list) and all(isinstance(v, str) for v in value) else value


def _orders(value: Any) -> Any:
    """`[a, b]` is one order of two tasks, not two orders of one."""
    only_names = isinstance(value, list) and all(isinstance(v, str) and "," not in v for v in value)
    return [value] if only_names else _listed(value)


def _lower_keys(settings: dict[str, list[str]]) -> dict[str, list[str]]:
    return {key.lower(): values for key, values in settings.items()}


Text = Annotated[str, AfterValidator(_one_line), Field(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(_split), Field(min_length=1)]
Values = Annotated[
    list[Annotated[Text, BeforeValidator(_joined)]], BeforeValidator(_listed), Field(min_length=1)
]


class Grid(Section, BaseModel):
    """Lists of values. Every combination of them is a run."""

    strategies: Texts = []
    streams: Texts = []
    seeds: Annotated[list[int], BeforeValidator(_split), Field(min_length=1)] = [42]
    orders: Annotated[list[Texts], BeforeValidator(_orders)] = []
    settings: Annotated[dict[Text, Values], AfterValidator(_lower_keys)] = {}
    model: Text | None = None
    preset: Text = "quick"
    data_dir: Annotated[list[Text], BeforeValidator(_listed)] = []


class Sweep(Grid):
    schema_version: int = Field(SWEEP_SCHEMA, alias="schema")
    tune: bool = False
    probes: Texts = []
    grids: list[Grid] = Field([Grid()], min_length=1)

    def whole_grids(self) -> list[Self]:
        """Each grid as a sweep of its own, with what it leaves out taken from the top level."""
        return [
            self.model_copy(
                update=grid.model_dump(exclude_unset=True) | {"settings": self.settings | grid.settings}
            )
            for grid in self.grids
        ]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for number, grid in enumerate(self.whole_grids(), 1):
            where = f"grid {number}" if len(self.grids) > 1 else "the sweep"
            if not (grid.strategies and grid.streams):
                raise ValueError(f"{where} names no `{'streams' if grid.strategies else 'strategies'}`")
            if self.tune and grid.settings.get("eval_split", ["validation"]) != ["validation"]:
                raise ValueError(f"tuning scores on validation data, but {where} sets another eval_split")
        return self


def sweep_from(file: Path | None, flags: dict[str, Any], data_dirs: list[Path]) -> Sweep:
    """From a file or from flags. `--data-dir` goes with either, and overrides the file's."""
    if file and flags:
        raise UserError(f"With a sweep file, `{next(iter(flags))}` belongs in the file, not in a flag.")
    if not (file or flags.keys() >= {"strategies", "streams"}):
        raise UserError("Give a sweep file, or --strategy and --stream.")
    spec = read_sweep(file.expanduser()) if file else checked(flags, "Bad flag")
    if not data_dirs:
        return spec
    folders = {"data_dir": [str(folder.expanduser().absolute()) for folder in data_dirs]}
    return spec.model_copy(update={"grids": [grid.model_copy(update=folders) for grid in spec.grids]})


def read_sweep(path: Path) -> Sweep:
    try:
        content = read_yaml(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if not isinstance(content, dict):
        but = "" if content else ", but is empty"
        raise UserError(f"{path} must be a mapping with `strategies` and `streams`{but}.")
    schema = next((value for key, value in content.items() if str(key).lower() == "schema"), None)
    if str(schema or SWEEP_SCHEMA).strip() != str(SWEEP_SCHEMA):
        raise UserError(f"{path} has schema {schema}; this clbench reads schema {SWEEP_SCHEMA}.")
    return checked(content, str(path))


def checked(content: dict[str, Any], origin: str) -> Sweep:
    try:
        return Sweep.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{origin}: {explain(error)}") from error


def check_files(sweep: Sweep, home: Path, only: Sequence[str]) -> None:
    """Checks the files that the strategies `only`, or all, will read. It needs no torch, so it is quick."""
    with chdir(home):
        for grid in sweep.whole_grids():
            if not only or set(only) & set(grid.strategies):
                for stream in grid.streams:
                    check_local_files(stream, next(iter(grid.orders), None))
