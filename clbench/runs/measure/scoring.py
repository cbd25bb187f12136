"""Scores a model that no strategy stands around."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import torch

from clbench.config.errors import UserError
from clbench.config.notes import NoteCode, without
from clbench.evaluation.probes.probe import Probe
from clbench.kinds import kind_class
from clbench.kinds.language_modelling.kind import LanguageModelling
from clbench.models.model import Inputs, Model, Output
from clbench.models.pretrained import Pretrained
from clbench.results.probes import ProbeScore
from clbench.runs.measure.request import ScoringRequest
from clbench.runs.measure.texts import Texts

Item = TypeVar("Item")
T = TypeVar("T")


def kind_type(texts: Texts) -> type[LanguageModelling]:
    """Generation is a subclass of language modelling."""
    return cast(type[LanguageModelling], kind_class(texts.kind.name))


def read_for_base(
    base: Pretrained, texts: Texts, request: ScoringRequest, virtual_tokens: int = 0
) -> tuple[LanguageModelling, Texts]:
    """The texts as the base model's examples; and the texts again, less what that model cannot serve.

    `virtual_tokens` is the length of the longest learned prompt that will stand before the texts.
    """
    kind = kind_type(texts)(base, texts.settings)
    kind.model.reserved_positions = virtual_tokens
    if "max_length" not in request.settings and kind.model.max_positions < texts.settings.max_length:
        kind.settings = texts.settings.model_copy(update={"max_length": kind.model.max_positions})
    kind.check_settings()
    texts = replace(texts, settings=kind.settings, notes=list(texts.notes))
    if not kind.scores_general_text:
        texts = replace(texts, general=[])
        texts.notes.append("General text is not scored, because an encoder-decoder does not continue a text.")
    if request.budget is not None and not texts.general:
        raise UserError("A budget limits general perplexity, but no general text can be scored here.")
    notes: list[str] = []
    kind.read(texts.tasks, texts.general, notes)
    texts.notes.extend(without(notes, NoteCode.TRAINING_ONLY))
    return kind, texts


def score_rows_singly(kind: LanguageModelling) -> None:
    """For an adapter under which a row's score depends on its batch, such as on the padding before it."""
    kind.settings = kind.settings.model_copy(update={"micro_batch_size": 1})


@dataclass(frozen=True)
class Scorer:
    """The `Predictor` of a bare model in one process."""

    model: Model
    precision: str
    task_id_use: str = "none"
    defines_prediction: bool = False

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(
            self.model.backbone.device.type, torch.bfloat16, enabled=self.precision == "bf16"
        )

    def predict(self, inputs: Inputs, task_id: int | None) -> Output:
        with self.autocast():
            return self.model.for_loss(inputs, sparse=False)

    def map(self, work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        return map(work, items)

    def probe(self, probe: Probe, batch_size: int) -> dict[str, ProbeScore]:
        found = probe.score(self.model, batch_size, self.precision)
        return {name: ProbeScore.model_validate(values) for name, values in found.items()}
