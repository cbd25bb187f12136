"""What a board needs of a result, read without the rest: a board may have thousands of them."""

import math
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import DecodeError, Meta, Raw, Struct, json
from msgspec.structs import asdict

from ..errors import UserError, first_line
from .intervals import Samples, Shares, Trial, score
from .store import load_result, read_result_file, to_json
from .views import LANGUAGE, TASK_AGNOSTIC, TASK_AWARE, Measure, View

MAX_BOARD_MEGABYTES = 100

_Count = Annotated[int, Meta(ge=0, lt=2**62)]
_Figure = Annotated[float, Meta(ge=-1e100, le=1e100)]  # So that squares stay finite.


@dataclass(frozen=True)
class Outcome:
    """How one model ended, in one view."""

    figures: dict[str, float | None]
    trial: Trial
    shares: Shares


class _Model(Struct):
    name: str
    fingerprint: str
    parameters: _Count


class _Size(Struct):
    train_examples: _Count
    train_tokens: _Count
    eval_examples: _Count


class _Cost(Struct):
    tokens_processed: _Figure
    train_seconds: _Figure
    stored_bytes: _Figure


class Facts(Struct, tag_field="kind"):
    """Fields of `result.json`. Only the stages that are asked for get parsed."""

    unit: ClassVar[str]
    schema: Literal[1]
    strategy: str
    stream: str
    seed: int
    tasks: Annotated[list[str], Meta(min_length=1)]
    cost: _Cost
    overrides: dict[str, Any]
    settings: dict[str, Any]
    strategy_settings: dict[str, dict[str, Any]]
    traits: dict[str, Any]
    model: _Model
    data_fingerprint: str
    data: dict[str, _Size]
    data_origins: dict[str, str]
    hardware: dict[str, Any]
    finished_at: str
    scores: Annotated[list[Raw], Meta(min_length=1)]

    def views(self) -> tuple[View, ...]:
        """The headline first."""
        raise NotImplementedError

    def outcomes(self) -> dict[str, Outcome]:
        """By view, for those that the strategy has scores in."""
        raise NotImplementedError

    def base(self) -> Outcome | None:
        """The model before any training, if it can be scored."""
        return None

    def release(self) -> None:
        """Lets go of the file's bytes."""
        self.scores = []


class _Windows(Struct):
    loss: list[_Figure]
    tokens: list[_Count]
    text_bytes: list[_Count]

    def loss_per_token(self) -> float:
        return sum(self.loss) / sum(self.tokens)

    def bits(self) -> Samples:
        per_byte = sum(self.loss) / math.log(2) / sum(self.text_bytes)
        return Samples(np.array(self.loss) / math.log(2), np.array(self.text_bytes, float), per_byte)


class _LanguageMetrics(Struct):
    rank_bpb: _Figure
    domain_ppl: _Figure
    general_ppl: _Figure
    fm_bpb: _Figure | None


class _LanguageFacts(Facts, tag="language_modelling"):
    unit = "windows"
    metrics: _LanguageMetrics

    def views(self) -> tuple[View, ...]:
        return (LANGUAGE,)

    def outcomes(self) -> dict[str, Outcome]:
        final, stated = self._stage(-1), asdict(self.metrics)
        for measure in (LANGUAGE.learning, LANGUAGE.forgetting):
            _must_follow(measure, stated[measure.key], final.figures[measure.key])
        return {LANGUAGE.name: Outcome(stated, final.trial, final.shares)}

    def base(self) -> Outcome:
        return self._stage(0)

    def _stage(self, index: int) -> Outcome:
        stage = _decoder(dict[str, _Windows])(self.scores[index])
        if [*stage][:-1] != self.tasks:
            raise ValueError("its scores are not of its tasks in their order, then of the probe")
        trial = {name: windows.bits() for name, windows in stage.items()}
        shares = dict.fromkeys(self.tasks, 0.5 / len(self.tasks)) | {[*stage][-1]: 0.5}
        *domains, general = (windows.loss_per_token() for windows in stage.values())
        figures: dict[str, float | None] = {
            "rank_bpb": score(trial, shares),
            "domain_ppl": math.exp(sum(domains) / len(domains)),
            "general_ppl": math.exp(general),
        }
        return Outcome(figures, trial, shares)


class _Predictions(Struct):
    task_agnostic: list[int] | None
    task_aware: list[int]


class _Truth(Struct):
    labels: dict[str, list[int]]
    rows: list[int]


class _Accuracies(Struct):
    fa: _Figure | None = None
    fm: _Figure | None = None
    avg_acc: _Figure | None = None
    bwt: _Figure | None = None
    task_aware: "_Accuracies | None" = None


class _ClassificationFacts(Facts, tag="classification"):
    unit = "examples"
    metrics: _Accuracies
    headline_view: str
    truth: Raw

    def views(self) -> tuple[View, ...]:
        aware = self.headline_view == "task_aware"
        return (TASK_AWARE, TASK_AGNOSTIC) if aware else (TASK_AGNOSTIC, TASK_AWARE)

    def outcomes(self) -> dict[str, Outcome]:
        stage, markers = _decoder(dict[str, _Predictions])(self.scores[-1]), _markers(bytes(self.truth))
        shares, found = dict.fromkeys(self.tasks, 1 / len(self.tasks)), {}
        for view, key, of in (
            (TASK_AGNOSTIC, "task_agnostic", self.metrics),
            (TASK_AWARE, "task_aware", self.metrics.task_aware),
        ):
            if of and of.fa is not None:
                trial = {task: markers[task](getattr(stage[task], key)) for task in self.tasks}
                # BWT is the last row less the diagonal, over all tasks but the last.
                learned = of.fa - (of.bwt or 0) * (1 - 1 / len(self.tasks))
                figures = {"fa": of.fa, "fm": of.fm, "avg_acc": of.avg_acc, "learned": learned}
                found[view.name] = Outcome(figures, trial, shares)
        return found

    def release(self) -> None:
        self.scores, self.truth = [], Raw()


@dataclass(frozen=True)
class Entry:
    path: Path
    shipped: bool
    facts: Facts
    outcomes: dict[str, Outcome]
    base: Outcome | None


def read_entry(file: Path, shipped: bool = False) -> Entry:
    """A score that its own predictions do not give is refused."""
    decode = _decoder(_LanguageFacts | _ClassificationFacts)
    try:
        try:
            facts = decode(read_result_file(file, MAX_BOARD_MEGABYTES))
        except (DecodeError, ValueError, RecursionError):
            # The full reader says what is wrong, or brings an older format up to date.
            facts = decode(to_json(load_result(file)))
        entry = Entry(file, shipped, facts, facts.outcomes(), facts.base())
        _check(entry)
    except (DecodeError, ArithmeticError, LookupError, TypeError, ValueError, struct.error) as error:
        raise UserError(
            f"{file} is not a sound result: {first_line(error)}. Try `clbench verify`."
        ) from error
    facts.release()
    return entry


def read_entries(files: Iterable[Path], shipped: bool = False) -> tuple[list[Entry], list[str]]:
    """Those that can be read, and a line on each that cannot."""
    entries, problems = [], []
    for file in files:
        try:
            entries.append(read_entry(file, shipped))
        except UserError as error:
            problems.append(str(error))
    return entries, problems


def _check(entry: Entry) -> None:
    if not entry.outcomes or len(entry.facts.scores) != len(entry.facts.tasks) + bool(entry.base):
        raise ValueError("its scores do not cover its tasks")
    counts = {name: size.eval_examples for name, size in entry.facts.data.items()}
    views = {view.name: view for view in entry.facts.views()}
    for outcome in filter(None, [*entry.outcomes.values(), entry.base]):
        if {name: len(samples.values) for name, samples in outcome.trial.items()} != counts or any(
            len(samples.values) != len(samples.sizes) for samples in outcome.trial.values()
        ):
            raise ValueError("its scores do not cover its data")
    for name, outcome in entry.outcomes.items():
        measure = views[name].score
        _must_follow(measure, outcome.figures[measure.key], score(outcome.trial, outcome.shares))


def _must_follow(measure: Measure, stated: float | None, computed: float | None) -> None:
    if not math.isclose(stated or 0, computed or 0):
        raise ValueError(f"its {measure.title} does not follow from its scores")


@lru_cache
def _decoder(shape: Any) -> Callable[[Any], Any]:
    return json.Decoder(shape).decode


@lru_cache(maxsize=64)
def _markers(truth: bytes) -> dict[str, Callable[[list[int]], Samples]]:
    """All runs of a board have the same answers, so they are parsed once."""
    return {task: _marker(answers) for task, answers in _decoder(dict[str, _Truth])(truth).items()}


def _marker(truth: _Truth) -> Callable[[list[int]], Samples]:
    """A right answer is worth 100. Where a label has several right classes, any of them counts."""
    most = max(map(len, truth.labels.values()))
    first, *others = np.array([np.resize(classes, most) for classes in truth.labels.values()])[truth.rows].T
    ones, packer = np.ones(len(first)), struct.Struct(f"{len(first)}q")

    def mark(predictions: list[int]) -> Samples:
        if len(predictions) != len(ones):
            raise ValueError("its scores do not cover its data")
        predicted = np.frombuffer(packer.pack(*predictions), np.int64)  # Faster than NumPy reads a list.
        hits = predicted == first
        for right in others:
            hits |= predicted == right
        return Samples(hits.view(np.uint8) * 100, ones, 100 * np.count_nonzero(hits) / len(ones))

    return mark
