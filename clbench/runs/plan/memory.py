"""Estimates a run's peak of memory on its device, from the model's configuration and without its weights."""

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import nn

from clbench.config.settings import RunSettings
from clbench.kinds import Kind
from clbench.models.freezing import quantisable
from clbench.models.shortcuts.cross_entropy import MOST_ROWS
from clbench.models.shortcuts.packing import FAMILIES
from clbench.runs.plan.activations import trace_activations
from clbench.strategy.base import Strategy
from clbench.strategy.hooks import overrides

_CPU_OVERHEAD = 1100 * 2**20
"""Python with its libraries, the tokenizer, and what the allocator holds back."""
_GPU_OVERHEAD = 500 * 2**20
"""CUDA's context, which lies outside torch's allocator."""
_SCALE_BYTES = 4 / 64
"""A quantised weight's share of the scale of its block."""
_AUTOCAST_SHARE = 0.7
"""Of the activations' size in fp32. The residual stream and the norms stay in fp32."""
_SAMPLED_ROWS = 256
"""The longest of this many examples of each task stands for the task's longest."""


class Footprint:
    """What a model and some strategies need at their largest. `peak` gives it for any shared settings."""

    def __init__(self, kind: Kind, parts: Sequence[Strategy], trains_all: bool, device: torch.device) -> None:
        """Grows copies of `parts` and of the model, whose weights have no values, through all tasks."""
        self._kind, self._device = kind, device
        kind, parts = copy.copy(kind), copy.deepcopy(parts)
        model = kind.model = kind.wrap(kind.pretrained.empty_backbone())
        base, linear = set(model.parameters()), quantisable(model.backbone)
        merged = kind.pretrained.merged_weights(model.backbone)
        with torch.device("meta"), torch.random.fork_rng([]):
            for task in kind.tasks:
                kind.grow(task.info)
                for part in parts:
                    part.grow(model, task.info)
        weights = {*model.parameters(), *(weight for part in parts for weight in part.parameters())}
        trained = weights if trains_all else _last_trained(kind, parts)
        frozen = {weight for weight in (base & weights) - trained if weight.ndim > 1}
        self._frozen = Counter[tuple[bool, bool]]()
        """The frozen weights, by whether they can be quantised and whether an adapter is merged in."""
        for weight in frozen:
            self._frozen[weight in linear, weight in merged] += weight.numel()
        self._others, self._trained = _count(weights - frozen), _count(trained)
        self._needs: defaultdict[str, float] = defaultdict(float)
        for part in parts:
            for name, amount in part.memory_needs(len(kind.tasks)).items():
                self._needs[name] += amount
        rows = (row for task in kind.tasks for row in task.train[:_SAMPLED_ROWS])
        lengths = sorted(len(row.context) + len(row.tokens) for row in rows)
        self._longest = lengths[-1]
        can_pack = device.type == "cpu" and model.backbone.config.model_type in FAMILIES
        # A packed batch has no padding, so one long row no longer decides its size.
        self._packed_length = fmean(lengths[len(lengths) // 2 :]) if can_pack else self._longest
        length = min(self._longest, model.max_positions)
        self._activations = trace_activations(model, trained, length, kind.settings.dropout, device)

    def peak(self, settings: RunSettings, precision: str, processes: int) -> float:
        """In bytes, for each process."""
        moments = 2 if settings.optimizer == "adamw8bit" else 8
        quantize = settings.quantize != "none"
        held = self._weights(quantize) + self._trained * (4 + moments + 4 * self._needs["copies"])
        if settings.shard:
            held /= processes
        overhead = _CPU_OVERHEAD if self._device.type == "cpu" else _GPU_OVERHEAD
        most = held + self._working(settings, precision)
        if quantize and self._kind.pretrained.is_adapter and self._device.type == "cpu":
            # The adapter is merged before anything is quantised.
            most = max(most, self._weights(quantize=False))
        return overhead + most

    def _weights(self, quantize: bool) -> float:
        pretrained = self._kind.pretrained
        each = (pretrained.frozen_dtype(quantize) or torch.float32).itemsize
        bits = pretrained.saved_bits or (4 if quantize else None)
        size = 4.0 * self._others
        for (is_linear, is_merged), count in self._frozen.items():
            if bits and is_linear and (quantize or not is_merged):
                size += count * (bits / 8 + _SCALE_BYTES)
            else:
                size += count * (4 if is_merged else each)
        return size

    def _working(self, settings: RunSettings, precision: str) -> float:
        rows = settings.batch_size * (1 + self._needs["rows"])
        share = min(1, settings.max_length / self._kind.settings.max_length)
        length = self._packed_length if settings.shortcuts and not settings.shard else self._longest
        tokens = max(min(settings.micro_batch_size, rows) * length, self._longest) * share
        activations = tokens * self._activations.per_token(settings.gradient_checkpointing)
        if precision == "bf16":
            activations *= _AUTOCAST_SHARE
        if self._kind.model.kind == "classification":
            return activations
        # The plain loss holds the logits, their log-probabilities and a gradient.
        logits = min(tokens, MOST_ROWS) if settings.shortcuts and not settings.shard else 3 * tokens
        logits += tokens * self._needs["logits"]
        return activations + 4 * self._kind.model.embedding_rows * logits


def _last_trained(kind: Kind, parts: Sequence[Strategy]) -> set[nn.Parameter]:
    owners = (part for part in parts if overrides(type(part), "phases"))
    phases = (phase for part in owners for phase in part.phases(kind.model, kind.tasks[-1].info))
    return {weight for phase in phases for weight in phase.parameters}


def _count(weights: set[nn.Parameter]) -> int:
    return sum(weight.numel() for weight in weights)
