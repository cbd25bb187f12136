"""What `clbench advise` tried and recommends: `advice.json`. It holds no text of the user's."""

import json
import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from clbench.config.errors import UserError, explain
from clbench.results.budget import Standing, standing
from clbench.results.change import Change
from clbench.results.record import Record
from clbench.results.schema import ModelRecord
from clbench.results.store import read_json, replacing

ADVICE_FILE = "advice.json"
ADVICE_SCHEMA = 1
_LEAST_GAIN = 0.005
"""Scaled back far enough, any model is within budget. To count, it must lower perplexity by this share."""


class Point(Record):
    """A trial's model on validation rows, with its change from the base model scaled."""

    scale: PositiveFloat
    domain_ppl: PositiveFloat
    """The geometric mean over the tasks. In generation, of the right answers."""
    general_rise: float
    """Of the general text that rose most, with the margin for the noise of its rows."""
    right_answers: float | None = None
    """The percentage of the tasks' questions that it answers right, if they have any."""

    @property
    def merit(self) -> float:
        """Higher is better. With questions, perplexity weighs so little that it only breaks ties."""
        return (self.right_answers or 0) - 1e-6 * math.log(self.domain_ppl)


class Trial(Record):
    strategy: str
    settings: dict[str, float | int]
    """Those that were searched."""
    state: Literal["finished", "over", "diverged", "out of memory", "stopped"]
    """`over` is for exceeding the budget on test rows. Only earlier releases `stopped` a trial."""
    seconds: NonNegativeFloat
    points: list[Point] = Field(default_factory=list)
    """Of a finished trial, by rising scale."""
    limit: float | None = None
    """The budget that its run was given. It is below the search's once a trial was `over`."""
    scale: NonNegativeFloat = 0
    """The scale of its change from the base model that keeps that limit; 0 if none does."""
    stopped_rise: float | None = None

    @property
    def label(self) -> str:
        return " ".join([self.strategy, *(f"{key}={value:g}" for key, value in self.settings.items())])

    @property
    def held(self) -> Point | None:
        return next((point for point in self.points if point.scale == self.scale), None)

    def learned_less_than(self, other: "Trial") -> bool:
        return other.held is not None and (self.held is None or self.held.merit < other.held.merit)


class Choice(Record):
    """A trial that was chosen on validation rows, and its scores on test rows."""

    trial: NonNegativeInt
    """Its place in `trials`."""
    strategy: str
    settings: dict[str, Any]
    """All that `command` gives with `--set`."""
    command: str
    scale: PositiveFloat
    domain_ppl: PositiveFloat
    base_domain_ppl: PositiveFloat
    general_ppl: PositiveFloat
    base_general_ppl: PositiveFloat
    changes: list[Change]
    right_answers: float | None = None
    base_right_answers: float | None = None

    @property
    def domain_change(self) -> float:
        return self.domain_ppl / self.base_domain_ppl - 1

    @property
    def standing(self) -> Standing:
        return standing(self.changes)

    @property
    def general_rise(self) -> float:
        return self.standing.rise


class Advice(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    kind: Literal["language_modelling", "generation"]
    stream: str
    model: ModelRecord
    tasks: list[str]
    general: list[str]
    budget: NonNegativeFloat
    """The share by which the perplexity of any general text may rise."""
    command: str
    strategies: list[str]
    """Those that may be recommended."""
    plain_strategy: str
    trial_size: PositiveInt | None
    """The examples of each task that a trial trains on; None if it trains on all that the commands do."""
    data_fingerprint: str
    base_domain_ppl: PositiveFloat
    """On validation rows, as the points are."""
    base_right_answers: float | None = None
    seconds: NonNegativeFloat = 0
    """The time of all the calls that have worked on this search."""
    finished: bool = True
    """False from the first trial of a call until that call has scored its best trials on test rows."""
    recommended: Choice | None = None
    plain: Choice | None = None
    """The best plain training within the budget."""
    trials: list[Trial] = Field(default_factory=list)
    notes: list[str]
    versions: dict[str, str]
    hardware: dict[str, Any]
    path: Path | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _choices_are_trials(self) -> Self:
        if any(choice.trial >= len(self.trials) for choice in self.choices()):
            raise ValueError("it has chosen a trial that it does not list")
        return self

    @model_validator(mode="after")
    def _infer_finished(self) -> Self:
        """A file without `finished` is of an unfinished search if its choices are not its best trials."""
        if "finished" not in self.model_fields_set:
            chosen = [choice.trial if choice else None for choice in (self.recommended, self.plain)]
            self.finished = chosen == [self.best_trial(), self.best_trial(plain=True)]
        return self

    def choices(self) -> list[Choice]:
        return [choice for choice in (self.recommended, self.plain) if choice]

    def best_trial(self, plain: bool = False) -> int | None:
        """The one that learns most within its limit, on validation rows."""
        allowed = [self.plain_strategy] if plain else self.strategies
        fitting = {
            place: trial.held.merit
            for place, trial in enumerate(self.trials)
            if trial.held and trial.state == "finished" and trial.strategy in allowed and self.learns(trial)
        }
        return max(fitting, key=fitting.__getitem__, default=None)

    def learns(self, trial: Trial) -> bool:
        if (held := trial.held) is None:
            return False
        answers_more = (held.right_answers or 0) > (self.base_right_answers or 0)
        return answers_more or self.domain_change(held) <= -_LEAST_GAIN

    def domain_change(self, point: Point) -> float:
        return point.domain_ppl / self.base_domain_ppl - 1

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=1, allow_nan=False) + "\n"


def save_advice(advice: Advice, folder: Path) -> None:
    with replacing(folder / ADVICE_FILE, private=False) as draft:
        draft.write_text(advice.to_json(), encoding="utf-8")


def load_advice(path: str | Path) -> Advice:
    """Reads a folder of advice, or its `advice.json`."""
    file = Path(path) / ADVICE_FILE if Path(path).is_dir() else Path(path)
    content = read_json(file)
    if not isinstance(content, dict) or not {"schema", "trials"} <= content.keys():
        raise UserError(f"{file} is not clbench's advice.")
    if content["schema"] != ADVICE_SCHEMA:
        raise UserError(
            f"{file} has schema {content['schema']!r}; this clbench reads up to {ADVICE_SCHEMA}. Upgrade it."
        )
    try:
        return Advice.model_validate(content | {"path": file})
    except ValidationError as error:
        raise UserError(f"{file} is not valid advice: {explain(error)}.") from error
