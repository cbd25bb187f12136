"""Scores the base model and its checkpoints on the same text, with one of them in memory at a time."""

import copy
import gc
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from clbench.config.errors import UserError, reporting_memory
from clbench.config.kinds import GENERATION
from clbench.config.request import Request
from clbench.data.examples import GENERAL
from clbench.evaluation.chatting import chat_answers
from clbench.evaluation.scoring import BareModel, evaluate
from clbench.kinds.base import Task
from clbench.kinds.language_modelling.kind import LanguageModelling
from clbench.models.adapters import virtual_tokens
from clbench.models.chat import is_chat_model
from clbench.models.files import loading
from clbench.models.freezing import round_frozen
from clbench.models.pretrained import Pretrained
from clbench.models.shortcuts import enable_head_shortcuts, enable_shortcuts
from clbench.reporting.progress import Reporter
from clbench.results.chat_checks import CheckedAnswer
from clbench.results.probes import ProbeScore
from clbench.results.schema import ModelRecord
from clbench.runs.measure.checkpoints import Saved
from clbench.runs.measure.other_tokenizer import (
    Passage,
    has_start_and_end_of,
    in_base_windows,
    ordinary_tokens,
    passages,
    retokenised,
    using_start_and_end_of,
    window_cuts,
)
from clbench.runs.measure.texts import Texts, kind_type, read_for_base, score_rows_singly
from clbench.training.meter import CostMeter
from clbench.training.processes import Processes, resolve_precision


@dataclass(frozen=True)
class Scored:
    saved: Saved
    record: ModelRecord
    scores: dict[str, Any]
    probes: dict[str, ProbeScore]
    checks: list[CheckedAnswer]
    other_tokenizer: bool
    shortcuts: list[str]


class OneProcess(Processes):
    """Makes no Accelerator, whose state would bind any Trainer that the caller starts later."""

    def __init__(self) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.rank, self.size, self.counted = 0, 1, True

    def gather(self, value: Any) -> list[Any]:
        return [value]


class Comparison:
    def __init__(self, models: list[Saved], texts: Texts, request: Request) -> None:
        """Refuses any of the models that can be refused without its weights. The first is the base."""
        self._models, self.processes = models, OneProcess()
        self.meter = CostMeter(self.processes)
        self.precision = resolve_precision(texts.settings.precision, self.processes.device)
        longest_prompt = max(map(_virtual_tokens, models))
        self.base, self.texts = read_for_base(_open(models[0], texts), texts, request, longest_prompt)
        """`base` holds the examples that every model is held to, and never any weights."""
        self.sets = {task.info.name: task for task in self.base.scored_after(0)}
        self._vocabulary = ordinary_tokens(self.base.model.tokenizer)
        self._last_read: tuple[Saved, LanguageModelling] | None = None
        # Every checkpoint is checked now, but a tokenizer can take 100 MB, so only the last one read is kept.
        # Going backwards makes that the one which is scored first.
        for saved in reversed(models[1:]):
            self._last_read = saved, self._read(saved)

    def passages(self, name: str) -> Iterator[Passage]:
        rows = next(rows for rows in (*self.texts.tasks, *self.texts.general) if rows.name == name)
        return passages(rows.eval, self.sets[name].eval, self.base.model.tokenizer.eos_token_id)

    def score(self, reporter: Reporter) -> list[Scored]:
        found: list[Scored] = []
        for saved in self._models:
            try:
                with reporting_memory():
                    found += filter(None, [self._score(saved, found, reporter)])
            except FloatingPointError as error:
                raise UserError(
                    f"{saved.source} cannot be scored: {error}. Its training diverged."
                ) from error
            gc.collect()  # A model's hooks make reference cycles, which would keep it beside the next.
        return found

    def _read(self, saved: Saved) -> LanguageModelling:
        """The texts as this model's examples."""
        if saved is self._models[0]:
            return self.base
        if self._last_read and self._last_read[0] is saved:
            return self._last_read[1]
        kind = kind_type(self.texts)(_open(saved, self.texts), self.texts.settings)
        kind.model.reserved_positions = self.base.model.reserved_positions
        kind.check_settings()
        if kind.scores_general_text != self.base.scores_general_text:
            raise UserError(f"Only one of {saved.source} and the base model is an encoder-decoder.")
        kind.read(self.texts.tasks, self.texts.general, [])
        for task in filter(self._is_answered, kind.tasks):
            of_base = self.sets[task.info.name]
            if [row.document for row in task.eval] != [row.document for row in of_base.eval]:
                raise UserError(
                    f"Some answers of '{task.info.name}' are too long for only one of {saved.source} and the "
                    "base model, so the two cannot be scored on the same rows. Take those answers out."
                )
        if self.texts.kind is GENERATION and (
            kind.model.tokenizer.chat_template != self.base.model.tokenizer.chat_template
        ):
            self.texts.notes.append("The chat templates differ. Each model is prompted in its own.")
        return kind

    def _is_answered(self, task: Task) -> bool:
        return self.texts.kind is GENERATION and task.info.index != GENERAL

    def _has_other_tokenizer(self, kind: LanguageModelling) -> bool:
        """A new padding token or a chat's markers do not count, as they leave a text's tokens the same."""
        return ordinary_tokens(kind.model.tokenizer) != self._vocabulary or any(
            window_cuts(task) != window_cuts(self.sets[task.info.name])
            for task in kind.scored_after(0)
            if not self._is_answered(task)
        )

    def _score(self, saved: Saved, earlier: list[Scored], reporter: Reporter) -> Scored | None:
        """Returns None for a Trainer's final model that repeats its last checkpoint."""
        kind = copy.copy(self._read(saved))  # The weights are freed with this copy.
        other_tokenizer = bool(earlier) and self._has_other_tokenizer(kind)
        shortcuts = self._load(kind, saved)
        if saved.is_final and kind.record.fingerprint == earlier[-1].record.fingerprint:
            reporter.say(f"The final model in {saved.source} is the same as {earlier[-1].saved.stage}.")
            return None
        subject = BareModel(kind.model, self.precision)
        score = partial(evaluate, kind, subject, reporter=reporter)
        answered = list(filter(self._is_answered, kind.scored_after(0)))
        texts = [task for task in kind.scored_after(0) if not self._is_answered(task)]
        own, base = kind.model.tokenizer, self.base.model.tokenizer
        reads_base_windows = has_start_and_end_of(own, base)
        with self.meter.timing("eval"):
            with using_start_and_end_of(own, base if reads_base_windows else own):
                if other_tokenizer:
                    texts = [retokenised(text, self.passages(text.info.name), kind.model) for text in texts]
                elif reads_base_windows:
                    texts = [self.sets[text.info.name] for text in texts]
                of_texts = score(texts, label=f"{saved.stage}, text" if answered else saved.stage).scores
            scores, probes = score(answered, self.texts.probes, label=saved.stage)
            checks = []
            if is_chat_model(kind.model) and (not earlier or earlier[0].checks):
                with reporter.bar(f"chat checks, {saved.stage}", 1) as advance:
                    checks = chat_answers(subject, singly=_scores_singly(saved, kind))
                    advance(1)
        for name, of in of_texts.items():
            scores[name] = in_base_windows(of, earlier[0].scores[name]) if other_tokenizer else of
        if earlier:  # Another chat template can change how many tokens an answer has.
            for name, of in scores.items():
                of.tokens = earlier[0].scores[name].tokens
        return Scored(saved, kind.record, scores, probes, checks, other_tokenizer, shortcuts)

    def _load(self, kind: LanguageModelling, saved: Saved) -> list[str]:
        """Returns the names of the shortcuts that are in use."""
        kind.load_weights()
        model = kind.model
        if self.precision == "bf16":  # Autocast rounds them anyway, and nothing trains.
            for weight in model.parameters():
                round_frozen(weight, torch.bfloat16)
        model.to(self.processes.device).eval()
        if _scores_singly(saved, kind):
            score_rows_singly(kind)
        shortcuts = []
        if kind.settings.shortcuts and _scores_singly(saved, kind):
            shortcuts = enable_head_shortcuts(model, self.precision)
        elif kind.settings.shortcuts:
            shortcuts = enable_shortcuts(model, precision=self.precision)
        self.meter.watch(kind.model.backbone)
        return [shortcut.name for shortcut in shortcuts]


def _scores_singly(saved: Saved, kind: LanguageModelling) -> bool:
    return bool(saved.adapter) and not kind.model.backbone.is_mergeable


def _open(saved: Saved, texts: Texts) -> Pretrained:
    return kind_type(texts).open_model(
        saved.source, tokenizer=saved.tokenizer, default_base=saved.whole, merge=False
    )


def _virtual_tokens(saved: Saved) -> int:
    with loading(saved.source):
        return virtual_tokens(saved.adapter)
