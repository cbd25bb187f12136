"""Anchor: holds a language model to what it used to predict, on text that it wrote itself."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from clbench import Context, Example, Examples, Model, Strategy, StrategySettings, TaskInfo, Traits, UserError

from .parts.blocks import has_encoder
from .parts.chat_writing import chat_frame
from .parts.chats import Chats
from .parts.pace import Pace, embeddings_of
from .parts.recall import Recall
from .parts.sampling import opens_like_code, write
from .parts.scaling import Share, within_budget
from .parts.weights import Weights

_CODE = 0.25
_DRAWS = 128
"""Tokens that stand for the teacher's distribution at each position."""
_PACE_SAMPLES = 8
_CHATS = 1.0
_FULL_STRENGTH = 0.002
"""The budget at which `strength` applies as given. A rise goes with the inverse square of the strength."""


class AnchorSettings(StrategySettings):
    strength: float = Field(4.0, ge=0, description="Weight of the divergence, beside 1 for the task's loss.")
    extra: float = Field(0.25, gt=0, le=4, description="Sampled tokens per new token, in whole samples.")
    general: float = Field(0.75, gt=0, le=1, description="The base model's share of those, after task one.")
    code: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of samples that open like code. By default 0.25 with a budget.",
    )
    length: int = Field(0, ge=0, description="Tokens in a sample; 0 for three eighths of `max_length`.")
    capacity: int = Field(
        500_000, gt=0, description="Most sampled tokens of the base model, and of all tasks."
    )
    chats: float | None = Field(
        None, ge=0, le=4, description="Self-written chats per new row. By default 1 for a chat model."
    )
    openings: int = Field(
        0, ge=0, le=16, description="Tokens kept of each window, to recall its document from; 0 for none."
    )
    recall: float = Field(0.25, gt=0, description="Weight of a recalled token, beside 1 for a new one.")
    budget: Share = Field(0, ge=0, description="How far any general text may rise: 0.03 or 3%.")


class Samples(nn.Module):
    """What the model wrote and expected at one point of the stream."""

    texts: Tensor
    expected: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("texts", torch.zeros(0, dtype=torch.int32))
        self.register_buffer("expected", torch.zeros(0, dtype=torch.int32))

    def fill(
        self, model: Model, rows: int, length: int, counts: Tensor | None, code: float, gpu_memory: int | None
    ) -> None:
        """Has `model` write samples until there are `rows`."""
        if rows > len(self.texts):
            texts, expected = write(model, rows - len(self.texts), length, _DRAWS, counts, code, gpu_memory)
            self.texts, self.expected = torch.cat([self.texts, texts]), torch.cat([self.expected, expected])

    def trim(self, rows: int) -> None:
        self.texts, self.expected = self.texts[:rows].clone(), self.expected[:rows].clone()

    def as_written(self, rows: int, code: float) -> list[Example]:
        """The first texts that are wholly the model's own. A share `code` of all had their opening given."""
        own = [row for row in range(len(self.texts)) if not opens_like_code(row, code)]
        return [Example(tuple(text), -1) for text in self.texts[own[:rows] or [0]].tolist()]

    def example(self, number: int, weight: float) -> Example:
        opening, *tokens = self.texts[number % len(self.texts)].tolist()
        targets = tuple(map(tuple, self.expected[number % len(self.texts)].tolist()))
        return Example(tuple(tokens), -1, (weight,) * len(tokens), context=(opening,), soft_targets=targets)


class Anchor(Strategy):
    """Has the model write text before it trains, and holds it to what it predicted on that text."""

    full_name = "Anchoring to own samples"
    family = "regularisation"
    version = 1
    Settings = AnchorSettings
    settings: AnchorSettings
    traits = Traits(kinds=("language_modelling", "generation"), shardable=True)
    counts: Tensor | None
    """How often the latest task used each token: all that is kept of its text."""
    turns: Tensor
    """Samples used in earlier tasks, so that the next task goes on to others."""

    def __init__(self, settings: AnchorSettings | None = None) -> None:
        super().__init__(settings)
        if self.settings.budget and self.settings.code is None:
            # A budget holds on code too. The setting records this, so no run without it stands for this one.
            self.settings = self.settings.model_copy(update={"code": _CODE})
        # The base model's samples, and then each task's. Checkpoints store them under this name.
        self.stages: Any = nn.ModuleList()
        self.register_buffer("counts", None)
        self.register_buffer("turns", torch.tensor(0))
        self._rows_per_step = 0
        self._chats_asked_for = self.settings.chats
        self.chats = Chats() if self.settings.chats else None
        self.recall = Recall(self.settings.openings) if self.settings.openings else None
        self.base, self.pace = Weights(), Pace()
        self.traits = replace(self.traits, steers_by_probes=self.settings.budget > 0)

    def defaults(self, kind: str, preset: str) -> Mapping[str, Any]:
        quick = {"lr": 1e-4, "micro_batch_size": 16}  # Room for the samples in the same pass.
        paced = {"lr": 3e-3} if self.settings.budget else {}
        # The targets were made without dropout. With it, even the unchanged model would be pulled away.
        return {"dropout": False} | (quick if preset == "quick" else {}) | paced

    def search(self, kind: str) -> Mapping[str, Any]:
        return {"lr": (3e-4, 3e-2) if self.settings.budget else (3e-6, 3e-4), "strength": (1.0, 16.0)}

    def accept(self, model: Model, settings: Any) -> None:
        if has_encoder(model):
            raise UserError(
                "anchor holds a model to text that it writes unprompted, which an encoder-decoder cannot."
            )
        if self.recall and model.kind != "language_modelling":
            raise UserError("anchor.openings recalls documents, so it needs a stream of documents.")
        self._end_token = model.tokenizer.eos_token_id
        chats, can_chat = self._chats_asked_for, chat_frame(model) is not None
        if chats and not can_chat:
            raise UserError("anchor.chats needs a model with a chat template that marks a user's turn.")
        if chats is None and can_chat:
            chats = _CHATS
        # The setting records what is done, so that runs with and without chats never stand for each other.
        self.settings = self.settings.model_copy(update={"chats": chats or None})
        self.chats = Chats() if chats else None

    def memory_needs(self, tasks: int) -> dict[str, float]:
        return {
            "copies": 2 if self.settings.budget else 0,
            "rows": self.settings.extra + (self.settings.chats or 0) + bool(self.recall),
        }

    def grow(self, model: Model, task: TaskInfo) -> None:
        if not (self.recall and self.stages):  # Recalled documents take the place of the tasks' samples.
            self.stages.append(Samples())

    def begin_task(self, model: Model, data: Examples, ctx: Context) -> None:
        settings, shared = self.settings, ctx.settings
        used = Counter(token for window in data for token in (*window.context, *window.tokens))
        length = min(settings.length or shared.max_length * 3 // 8, shared.max_length - 2)
        new_tokens = min(shared.batch_size, len(data)) * used.total() / len(data)
        extra = settings.extra / 2 if settings.budget else settings.extra  # Steering takes the time saved.
        self._rows_per_step = max(1, round(extra * new_tokens / length))
        steps = shared.epochs * math.ceil(len(data) / shared.batch_size)
        gpu_memory = ctx.device_memory()
        with ctx.autocast():
            if self.chats:
                per_step = max(1, round((settings.chats or 0) * min(shared.batch_size, len(data))))
                self.chats.begin_task(model, per_step, steps, settings.capacity, _DRAWS, gpu_memory)
            if self.recall:
                self.recall.begin_task(
                    model, shared.batch_size * steps, settings.capacity, _DRAWS, gpu_memory
                )
            self._write_samples(model, self._rows_per_step * steps, length, gpu_memory)

        self.counts = torch.zeros(len(model.head.get_parameter("weight")), device=model.backbone.device)
        self.counts[list(used)] = self.counts.new_tensor(list(used.values()))
        if settings.budget:
            draws = [samples.expected for samples in self.stages]
            self.pace.begin_task(self.counts, [*draws, self.chats.draws()] if self.chats else draws)

    def _write_samples(self, model: Model, needed: int, length: int, gpu_memory: int | None) -> None:
        """A domain is sampled only when the next task begins, which saves sampling the last one."""
        base, *domains = self.stages
        room = max(1, self.settings.capacity // length)
        general = math.ceil(needed * self.settings.general) if domains else needed
        # A task longer than the first needs more. The model, anchored so far, stands in for the base.
        base.fill(model, min(general, room), length, None, self.settings.code or 0, gpu_memory)
        if domains:
            share = max(1, room // len(domains))
            domains[-1].fill(model, min(max(1, needed - general), share), length, self.counts, 0, gpu_memory)
            for domain in domains:
                domain.trim(share)

    def batch(self, rows: list[Example], ctx: Context) -> list[Example]:
        count, length = self._rows_per_step, self.stages[0].expected.shape[1]
        easing = math.sqrt(_FULL_STRENGTH / self.settings.budget) if self.settings.budget else 1
        weight = self.settings.strength * easing * ctx.weight(rows) / (count * length)
        first = int(self.turns) + ctx.step * count
        turns = map(self._whose_turn, range(first, first + count))
        samples = [self.stages[source].example(number, weight) for source, number in turns]
        if self.chats:
            # A larger budget allows more perplexity but no more lost answers, so it does not ease these.
            samples += self.chats.examples(ctx.step, self.settings.strength * ctx.weight(rows))
        if self.recall:
            each = ctx.settings.batch_size
            per_token = self.settings.recall * ctx.weight(rows) / sum(len(row.tokens) for row in rows)
            samples += self.recall.examples(ctx.step * each, each, per_token, self._end_token)
        return rows + samples

    def gradients(self, model: Model, ctx: Context) -> None:
        if self.settings.budget:
            self.base.keep_new(ctx.trainable())
            samples = self.stages[0].as_written(_PACE_SAMPLES, self.settings.code or 0)
            self.pace.before_step(model, samples, ctx)

    def after_step(self, model: Model, ctx: Context) -> None:
        if self.settings.budget:
            self.pace.after_step(model)

    def consolidate(self, model: Model, ctx: Context) -> tuple[Mapping[str, Tensor], bool] | None:
        if not self.settings.budget:
            return None
        # The pace has kept the embeddings of common tokens still, so what the others learned costs little.
        return within_budget(self.base, model, ctx, self.settings.budget, spared=embeddings_of(model)), False

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        self.turns += ctx.step * self._rows_per_step
        if self.chats:
            self.chats.end_task(ctx.step)
        if self.recall:
            self.recall.end_task(data)

    def _whose_turn(self, turn: int) -> tuple[int, int]:
        """Which set the `turn`th sample is from, and its number there. The earlier tasks take turns."""
        tasks = len(self.stages) - 1
        share = self.settings.general if tasks else 1
        general = math.ceil(turn * share)
        if math.ceil((turn + 1) * share) > general:
            return 0, general
        number, task = divmod(turn - general, tasks)
        return 1 + task, number
