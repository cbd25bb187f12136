"""What a shortcut must show on the loaded model before it is used."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from clbench.models.causal import CausalModel
from clbench.models.chat import ChatModel
from clbench.models.model import Inputs, Model
from clbench.models.shortcuts.fast_answers import FastAnswers

Numbers = Callable[[Model, Inputs], list[Tensor]]

_ANSWER_LENGTH = 3
_ROUNDING_ALLOWED = 3
"""Under bf16, a shortcut may lie this many times as far from the exact numbers as the plain path does."""


class Trial:
    """Holds a model to the numbers that it gave when the trial was made, with no shortcut on.

    A run in bf16 takes other kernels and types, so it needs a trial of its own. That one alone would not do,
    because its rounding could hide a small fault.
    """

    def __init__(self, model: Model, inputs: Inputs, numbers: Numbers, precision: str) -> None:
        self._model, self._inputs, self._numbers = model, inputs, numbers
        self._exact = numbers(model, inputs)
        self._limits = [_tolerance(values, model.backbone.dtype) for values in self._exact]
        self._bf16_limits: list[float] = []
        if precision == "bf16":
            self._bf16_limits = [
                max(_ROUNDING_ALLOWED * _gap(rounded, exact), _tolerance(exact, torch.bfloat16))
                for rounded, exact in zip(self._in_bf16(), self._exact, strict=False)
            ]

    def passes(self) -> bool:
        """Whether the model, as it is now, gives those numbers."""
        # A shortcut that raises one of these errors does not fit the model.
        with suppress(RuntimeError, TypeError, ValueError, IndexError, AttributeError):
            if not self._agrees(self._numbers(self._model, self._inputs), self._limits):
                return False
            return not self._bf16_limits or self._agrees(self._in_bf16(), self._bf16_limits)
        return False

    def _agrees(self, found: list[Tensor], limits: list[float]) -> bool:
        compared = zip(found, self._exact[: len(limits)], limits, strict=True)
        return all(new.shape == exact.shape and _gap(new, exact) <= limit for new, exact, limit in compared)

    def _in_bf16(self) -> list[Tensor]:
        """Without any answers, which come last. They are written, but rounding may tip a choice of token."""
        with torch.autocast(self._model.backbone.device.type, torch.bfloat16):
            return [
                values for values in self._numbers(self._model, self._inputs) if values.is_floating_point()
            ]


def _gap(one: Tensor, other: Tensor) -> float:
    return (one - other).abs().max().item()


def _tolerance(values: Tensor, dtype: torch.dtype) -> float:
    if not values.is_floating_point():
        return 0
    return max(1e-4, 2 * torch.finfo(dtype).eps) * values.abs().max().item()


@torch.no_grad()
def scores(model: Model, inputs: Inputs) -> list[Tensor]:
    """A language model's loss at each position, as scoring computes it."""
    return [model.for_loss(inputs, sparse=False).cross_entropy(inputs.input_ids[inputs.predicted])]


def all_numbers(model: Model, inputs: Inputs) -> list[Tensor]:
    """The batch's features; a language model's training loss, a gradient, scores and any answers too."""
    if not isinstance(model, CausalModel):
        with torch.no_grad():
            return [model.embed(inputs)]
    # Only a late norm or bias gets a gradient, so that the backward pass is short.
    flags = {weight: weight.requires_grad for weight in model.parameters()}
    late = min(reversed(list(model.backbone.base_model.parameters())), key=lambda weight: weight.ndim)
    model.requires_grad_(False)
    late.requires_grad_(True)
    model.head.training = True  # In training the head runs in the run's precision, and in scoring in fp32.
    try:
        with torch.enable_grad():
            output, targets = model.for_loss(inputs, sparse=False), inputs.input_ids[inputs.predicted]
            weights = torch.linspace(1, 2, len(targets), device=targets.device)
            loss = output.weighted_cross_entropy(targets, weights)
            (gradient,) = torch.autograd.grad(loss, late, materialize_grads=True)
    finally:
        model.head.training = False
        for weight, flag in flags.items():
            weight.requires_grad_(flag)
    found = [output.features.detach(), loss.detach(), gradient]
    if torch.is_autocast_enabled(targets.device.type):
        found += scores(model, inputs)
    else:
        with torch.no_grad():
            found.append(output.cross_entropy(targets))  # Without autocast, that pass serves for scoring too.
    if isinstance(model, ChatModel) and FastAnswers().applies(model):
        found += map(torch.tensor, _answers(model, inputs))
    return found


def _answers(model: ChatModel, inputs: Inputs) -> list[list[int]]:
    if model.fast_answers and (answered := model.fast_answers(model, inputs, _ANSWER_LENGTH)):
        return answered[1]
    assert inputs.prompt_lengths is not None
    rows = zip(inputs.input_ids.tolist(), inputs.prompt_lengths.tolist(), strict=True)
    return model.answers([row[:length] for row, length in rows], _ANSWER_LENGTH)
