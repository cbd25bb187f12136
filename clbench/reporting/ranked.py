"""A ranked board's file: the protocol that every row on it follows."""

from importlib import resources
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from clbench.config.errors import UserError, explain, unknown
from clbench.config.identity import PROTOCOL_SETTINGS
from clbench.data.spec import Name, Names, Section
from clbench.data.streams import built_in_streams
from clbench.data.yaml_file import read_yaml


class BoardRun(Section):
    seed: int
    order: Names = Field(min_length=1)


class RankedBoard(Section):
    schema_version: Literal["1"] = Field("1", alias="schema")
    name: Name
    description: str = ""
    stream: Name
    model: Name
    settings: dict[str, str] = Field(default_factory=dict)
    trials: int = Field(ge=1, le=1000)
    runs: list[BoardRun] = Field(min_length=2, max_length=100)
    """Every row is tuned on the first of these runs."""

    @field_validator("settings")
    @classmethod
    def _only_sizes(cls, settings: dict[str, str]) -> dict[str, str]:
        sizes = [key for key in PROTOCOL_SETTINGS if key not in ("eval_split", "score_after")]
        if others := settings.keys() - sizes:
            raise ValueError(str(unknown("size", min(others), sizes)))
        return settings

    @model_validator(mode="after")
    def _runs_can_be_pooled(self) -> Self:
        if len({tuple(sorted(run.order)) for run in self.runs}) > 1:
            raise ValueError("every order must name the same tasks")
        if len({(run.seed, *run.order) for run in self.runs}) < len(self.runs):
            raise ValueError("two runs have the same order and seed")
        return self


def shipped_boards() -> dict[str, Path]:
    folder = Path(str(resources.files("clbench.leaderboard"))) / "boards"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_board(name: str | Path) -> RankedBoard:
    """A shipped board, or a file. A stream or model folder that a file names is relative to it."""
    path = shipped_boards().get(str(name).lower(), Path(name).expanduser())
    if not path.is_file():
        raise unknown("board", str(name), shipped_boards())
    try:
        content = read_yaml(path)
        board = RankedBoard.model_validate(
            {"name": path.stem} | content if isinstance(content, dict) else content
        )
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from error
    beside = {key: path.parent / getattr(board, key) for key in ("stream", "model")}
    if board.stream in built_in_streams():
        del beside["stream"]
    return board.model_copy(update={key: str(found) for key, found in beside.items() if found.exists()})
