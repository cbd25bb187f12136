"""The empirical Fisher information: the mean, over examples, of each weight's squared gradient.

A batch's own gradient will not do, because opposite gradients cancel in it before they are squared. But one
pass over a batch gives each layer's input and its output's gradient, and each example's gradient follows from
its own rows of those. Where that does not give what single examples do, they are read one at a time.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor, nn

from clbench.data.examples import Example
from clbench.models.model import Batch
from clbench.models.shortcuts.products import product
from clbench.strategy.context import Context
from clbench.training.learner import Learner

_TRIAL_EXAMPLES = 2
_TOLERANCE = 1e-4

Sums = dict[Tensor, Tensor]
"""For each weight, the sum of its squared gradients."""
Call = tuple[nn.Module, Tensor, Tensor]
"""A layer, its input and its output."""


class _Inseparable(Exception):
    """The rows that a layer saw cannot be told apart by example."""


def fisher(ctx: Context, learner: Learner, data: Sequence[Example]) -> dict[str, Tensor]:
    """For the trainable weights of `learner`, by name."""
    # In bf16, rounding would hide whether a batch gives what its examples do.
    may_batch = ctx.settings.shortcuts and not ctx.settings.shard and learner.precision == "fp32"
    weights = ctx.trainable()
    sums: Sums = {weight: torch.zeros_like(weight) for weight in weights.values()}
    rest = iter(data)
    first = list(islice(rest, _TRIAL_EXAMPLES))
    _add_singly(sums, first, ctx)
    with learner.meter.trial():
        batched = may_batch and _batching_agrees(sums, first, ctx, learner)
    for batch in ctx.batches(rest):
        with suppress(_Inseparable):
            if batched:
                _add_batch(sums, batch, ctx, learner)
                continue
        _add_singly(sums, batch.examples, ctx)
    return {name: sums[weight].div_(len(data)) for name, weight in weights.items()}


def _add_singly(sums: Sums, examples: Sequence[Example], ctx: Context) -> None:
    for batch in ctx.batches(examples, size=1):
        for total, gradient in zip(sums.values(), ctx.gradient(ctx.loss(batch), list(sums)), strict=True):
            total.addcmul_(gradient, gradient)


@torch.no_grad()
def _batching_agrees(expected: Sums, examples: list[Example], ctx: Context, module: nn.Module) -> bool:
    """It does not, for example, if two layers share a weight."""
    batches = list(ctx.batches(examples, size=len(examples)))
    if len(batches[0].weights) != len(examples):  # A long text with many targets fills a pass by itself.
        return False
    found = {weight: torch.zeros_like(weight) for weight in expected}
    try:
        _add_batch(found, batches[0], ctx, module)
    except _Inseparable:
        return False
    # Some gradients, such as that of attention's key bias, are nothing but rounding.
    noise = torch.finfo().eps * _TOLERANCE * max(float(total.max()) for total in expected.values())
    return all(
        found[weight].sub_(total).abs_().max() <= _TOLERANCE * total.max() + noise
        for weight, total in expected.items()
    )


@torch.enable_grad()
def _add_batch(sums: Sums, batch: Batch, ctx: Context, module: nn.Module) -> None:
    rows, lengths = len(batch.examples), batch.inputs.attention_mask.sum(1).tolist()
    if len(batch.weights) != rows:
        raise _Inseparable
    with _recording(module, sums, lengths) as calls:
        loss = rows * ctx.loss(replace(batch, weights=torch.ones_like(batch.weights)))
    if not calls:
        raise _Inseparable
    gradients = torch.autograd.grad(loss, [output for _, _, output in calls], materialize_grads=True)
    for (layer, given, _), gradient in zip(calls, gradients, strict=True):
        for own in zip(_by_example(given, lengths), _by_example(gradient, lengths), strict=True):
            _add_example(sums, layer, *own)


@contextmanager
def _recording(module: nn.Module, sums: Sums, lengths: list[int]) -> Iterator[list[Call]]:
    """Meanwhile the weights are frozen, which saves computing the whole batch's gradient for them."""
    calls: list[Call] = []

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if len(arguments) != 1 or not isinstance(output, Tensor) or min(arguments[0].ndim, output.ndim) < 2:
            raise _Inseparable
        given = arguments[0].detach()
        if given.shape[:2] == (1, max(lengths)):  # The rows of a padded batch share their positions.
            given, output = (part.expand(len(lengths), *part.shape[1:]) for part in (given, output))
        if len(given) != len(lengths) and given.shape[:2] != (1, sum(lengths)):
            raise _Inseparable
        calls.append((layer, given, output.requires_grad_()))
        return output

    with ExitStack() as undo:
        for layer in module.modules():
            if any(weight in sums for weight in layer.parameters(recurse=False)):
                undo.enter_context(layer.register_forward_hook(record))
        for weight in sums:
            undo.callback(weight.requires_grad_(False).requires_grad_, True)
        yield calls


def _by_example(values: Tensor, lengths: list[int]) -> Sequence[Tensor]:
    """A padded batch has a row for each example, and a packed one has a single row."""
    return values.split(1) if len(values) == len(lengths) else values.split(lengths, 1)


def _add_example(sums: Sums, layer: nn.Module, given: Tensor, gradient: Tensor) -> None:
    own = [weight for weight in layer.parameters(recurse=False) if weight in sums]
    rows = gradient.flatten(0, -2)
    if isinstance(layer, nn.Embedding):  # Only the rows that were read have a gradient.
        tokens, places = given.flatten().unique(return_inverse=True)
        read = rows.new_zeros(len(tokens), rows.shape[1]).index_add_(0, places, rows)
        if layer.padding_idx is not None:
            read[tokens == layer.padding_idx] = 0
        sums[layer.weight].index_add_(0, tokens, read.square_())
        return
    if isinstance(layer, nn.Linear):
        parts = [product(rows.T, given.flatten(0, -2)) if w is layer.weight else rows.sum(0) for w in own]
    else:
        parts = list(torch.autograd.grad(layer(given), own, gradient, materialize_grads=True))
    for weight, part in zip(own, parts, strict=True):
        sums[weight].addcmul_(part, part)
