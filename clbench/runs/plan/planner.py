"""Turns what the user asked for into a checked plan. Whatever can be refused without weights is."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from clbench.config.errors import UserError
from clbench.config.identity import PROTOCOL_SETTINGS, Code
from clbench.config.kinds import GENERATION, LANGUAGE_MODELLING
from clbench.config.notes import NoteCode, without
from clbench.config.request import Request
from clbench.config.settings import refuse_huge
from clbench.config.views import QUESTIONS, Measure
from clbench.data.examples import Examples
from clbench.data.hub import data_folders
from clbench.data.selection import Selection, fingerprint, select_together
from clbench.data.spec import StreamSpec
from clbench.data.streams import Stream, find_streams
from clbench.data.tasks import open_embedded, open_tasks
from clbench.evaluation.probes.loading import load_probes
from clbench.evaluation.probes.probe import Probe
from clbench.kinds import Kind, kind_class
from clbench.results.questions import counted
from clbench.results.schema import TaskSize
from clbench.runs.plan.configuration import Configuration, find_parts
from clbench.runs.plan.fitting import Memory
from clbench.runs.plan.registry import StrategyClass
from clbench.strategy.combination import Combination

_DATA_SETTINGS = {*PROTOCOL_SETTINGS, "probe_size"} - {"epochs", "quantize", "score_after"}

T = TypeVar("T")


@dataclass(frozen=True)
class Data:
    """The chosen rows, and the kind that holds them tokenised."""

    tasks: list[Selection]
    general: list[Selection]
    probes: list[Probe]
    kind: Kind

    @cached_property
    def fingerprint(self) -> str:
        return self.fingerprint_of(len(self.tasks))

    def fingerprint_of(self, tasks: int) -> str:
        """Of that many first tasks, and of the general text."""
        return fingerprint([*self.tasks[:tasks], *self.general])

    @cached_property
    def sizes(self) -> dict[str, TaskSize]:
        scored = zip(self.kind.scored_after(len(self.tasks)), [*self.tasks, *self.general], strict=True)
        return {
            task.info.name: TaskSize(
                train_examples=len(task.train),
                train_tokens=_tokens(task.train),
                eval_examples=len(task.eval),
                eval_tokens=_tokens(task.eval),
                fingerprint=fingerprint([rows]),
                train_share=self._train_share(task.train, rows),
            )
            for task, rows in scored
        }

    def _train_share(self, examples: Examples, rows: Selection) -> float | None:
        cap, description = self.kind.settings.train_size, self.kind.description
        if examples and cap is None:
            return 1.0
        if not (examples and rows.supply):
            return None
        if description is LANGUAGE_MODELLING:  # A capped run reads only the beginnings of documents.
            share = sum(example.text_bytes for example in examples) / rows.supply.text_bytes
        elif description is GENERATION and len(examples) == cap:  # A conversation may give several examples.
            share = len({example.document for example in examples}) / rows.supply.rows
        else:
            share = len(rows.train) / rows.supply.rows
        return float(f"{share:.4g}")


def _tokens(examples: Examples) -> int:
    return sum(len(example.context) + len(example.tokens) for example in examples)


@dataclass(frozen=True)
class Plan:
    request: Request
    stream: Stream
    found: list[StrategyClass]
    code: dict[str, Code]
    strategy: Combination
    data: Data
    kind: Kind
    overrides: dict[str, Any]
    notes: list[str]
    fits_rate: bool = False
    """Whether a trial is still to choose `lr`."""

    @property
    def strategy_name(self) -> str:
        return "+".join(self.strategy.names)

    @property
    def score(self) -> Measure:
        """What its result will be ranked by."""
        return (
            QUESTIONS if self.stream.spec.headline == "questions" else self.kind.description.views[0]
        ).score

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.kind, self.strategy)

    def check_memory(self) -> None:
        """A small model loads at once, so nothing is gained by stopping its run earlier."""
        if self.kind.pretrained.is_large:
            self.memory.check()

    def load_weights(self) -> None:
        self.check_memory()
        self.kind.load_weights()
        self.check_strategy()

    def at_rate(self, rate: float, note: str) -> "Plan":
        """The plan as if `lr` had been set to `rate`. Its weights have yet to be loaded."""
        kind = copy.copy(self.data.kind)
        kind.settings = self.kind.settings.model_copy(update={"lr": rate})
        overrides, notes = self.overrides | {"lr": rate}, [*self.notes, note]
        return replace(self, kind=kind, overrides=overrides, notes=notes, fits_rate=False)

    def check_strategy(self) -> None:
        """Refuses a strategy that cannot serve the model, or that leaves a task nothing to train on."""
        kind, strategy = self.kind, self.strategy
        strategy.accept(kind.model, kind.settings)
        if strategy.traits.steers_by_probes and not kind.steering_texts():
            raise UserError(f"'{self.strategy_name}' steers by general text, which this run does not score.")
        for task in kind.tasks:
            if not any(kind.total_weight(strategy.weigh(example)) > 0 for example in task.train):
                raise UserError(
                    f"With these settings the strategy masks every target of task '{task.info.name}', "
                    "so there is nothing to train on."
                )


def make_plan(
    request: Request, processes: int = 1, shared: dict[str, Any] | None = None, is_ranked: bool = True
) -> Plan:
    """Checks what is cheap to check first. Of the model it reads the configuration and the tokenizer.

    Plans that are given one `shared` dictionary read the same data once. Only the first gets its notes.
    A plan that `is_ranked` must have the score that its stream names as the headline.
    """
    notes: list[str] = []
    made = {} if shared is None else shared

    def once(key: object, make: Callable[[], T]) -> T:
        if repr(key) not in made:
            made[repr(key)] = make()
        return made[repr(key)]

    refuse_huge("--seed", request.seed)
    found = find_parts(request.strategies)
    stream = once(request.streams, lambda: find_streams(request.streams, notes))
    configuration = Configuration(request, found, stream, notes)
    data_dirs = data_folders(request.data_dirs)
    source = (request.streams, request.tasks, data_dirs)
    opened = once(source, lambda: open_tasks(stream, request.tasks, data_dirs, notes))
    if request.budget is not None:
        opened = opened.with_budget()
    if request.inherited_general:
        opened = opened.scoring_only(request.inherited_general)
    resolved = configuration.resolve(opened.kind, processes)
    strategy, settings = configuration.strategy, resolved.settings

    def read() -> Data:
        if request.probes and not opened.kind.scores_general_text:
            raise UserError(
                f"Probes score a language model, but '{stream.spec.name}' is {opened.kind.title}."
            )
        probes = load_probes(request.probes, settings.probe_size, data_dirs)
        others = [*opened.general, *filter(None, [opened.replay])]
        tasks, general = select_together(opened.tasks, others, settings, opened.kind, notes)
        if opened.replay:  # Strategies are given the training rows of the first general text.
            pool = general.pop()
            general[0] = replace(general[0], train=pool.train)
        kind_type = kind_class(opened.kind.name)
        kind = kind_type(kind_type.open_model(resolved.model), settings)
        kind.check_settings()
        if general and not kind.scores_general_text:
            general, notes[:] = [], without(notes, NoteCode.DEFAULT_GENERAL_TEXT)
            notes.append("General text is not scored, because an encoder-decoder does not continue a text.")
        kind.read(tasks, general, notes)
        return Data(tasks, general, probes, kind)

    data = once((source, resolved.model, request.probes, settings.model_dump(include=_DATA_SETTINGS)), read)
    if strategy.traits.steers_by_probes and data.general and opened.guarded and not data.kind.guarded:
        data.kind.guarded = select_together([], open_embedded(opened.guarded), settings, opened.kind, [])[1]
    kind = copy.copy(data.kind)
    kind.settings = settings
    kind.check_settings()
    if is_ranked:
        _check_headline(stream.spec, kind)
    if settings.withhold and any(rows.questions and rows.origin != "embedded" for rows in data.tasks):
        notes.append(
            "Some documents are withheld, so a question on one of them cannot be learned. To train on every "
            "document: --set withhold=false --set train_size=all"
        )
    if (stages := kind.whole_stages) and stages[-1] > len(kind.tasks):
        raise UserError(f"score_after names task {stages[-1]}, but the run ends with task {len(kind.tasks)}.")
    replays_general = strategy.traits.uses_general_data and kind.offers_general_text and not opened.replay
    if replays_general and data.general and not stream.built_in:
        notes.append(
            f"The strategy replays other rows of '{data.general[0].name}', so that score does not show what "
            "it forgets elsewhere. To replay other text, give that `role: replay` in a stream file."
        )
    if data.probes and strategy.defines_prediction:
        notes.append("Probes call the model itself, so they do not pass through the strategy's `forward`.")
    notes += [text for part, text in stream.spec.cautions.items() if part.lower() in resolved.model.lower()]
    code = {part.name: part.code for part in found}
    unique_notes = list(dict.fromkeys(notes))  # Files are read more than once.
    plan = Plan(
        request,
        stream,
        found,
        code,
        strategy,
        data,
        kind,
        resolved.overrides,
        unique_notes,
        resolved.fits_rate,
    )
    # An `accept` that reads the weights raises one of these here. It is called again once they are loaded.
    with suppress(RuntimeError, TypeError):
        plan.check_strategy()
    return plan


def _check_headline(stream: StreamSpec, kind: Kind) -> None:
    asked = set(counted(kind.question_sets())).intersection(task.info.name for task in kind.tasks)
    if stream.headline == "questions" and not (asked and kind.description is LANGUAGE_MODELLING):
        raise UserError(
            f"'{stream.name}' has `headline: questions`, but no task of documents in this run has "
            f"{kind.settings.eval_split} questions."
        )
