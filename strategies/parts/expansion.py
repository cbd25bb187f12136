"""Adding blocks to a model, so that it computes what it did and still loads as an ordinary model."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from clbench import Inputs, Model, UserError

from .blocks import blocks_of, text_model

Layout = tuple[str, ...]
"""The names of a block's weights, which tell a model's kinds of block apart."""


def layout(block: nn.Module) -> Layout:
    return tuple(name for name, _ in block.named_parameters())


def insert_copies(blocks: Any, config: Any, positions: Sequence[int]) -> None:
    """A copy of the block before each position, with `config` and each block's cache slot kept in step."""
    per_layer = {id(v): v for v in vars(config).values() if isinstance(v, list) and len(v) == len(blocks)}
    per_layer.pop(id(getattr(config, "eos_token_id", None)), None)
    per_layer.pop(id(config.architectures), None)
    for position in positions:
        blocks.insert(position, copy.deepcopy(blocks[position - 1], {id(config): config}))
        for values in per_layer.values():
            values.insert(position, values[position - 1])
    config.num_hidden_layers = len(blocks)
    for index, block in enumerate(blocks):
        for module in block.modules():
            if hasattr(module, "layer_idx"):
                module.layer_idx = index


def check_reloads(model: Model, positions: Sequence[int]) -> None:
    """Refuses a model whose grown configuration would build other blocks than the grown model has."""
    text = text_model(model)
    path = next(name for name, module in text.named_modules() if module is blocks_of(model))
    with torch.device("meta"):
        grown = type(text)(copy.deepcopy(text.config))
        insert_copies(grown.get_submodule(path), grown.config, positions)
        try:
            rebuilt = _description(type(text)(type(text.config).from_dict(grown.config.to_dict())), path)
        except Exception:  # Each configuration has its own checks, and its own errors.
            rebuilt = None
    if rebuilt != _description(grown, path):
        raise UserError(
            f"llama_pro cannot expand a '{text.config.model_type}' model like this one: its blocks depend on "
            "their depth, so moving them would change the model."
        )


def _description(text: nn.Module, path: str) -> list[Any]:
    blocks = text.get_submodule(path)
    numbers = [
        {k: v for k, v in vars(m).items() if isinstance(v, int | float | str)} for m in blocks.modules()
    ]
    return [numbers, {name: weight.shape for name, weight in blocks.named_parameters()}]


@torch.no_grad()
def output_projections(model: Model) -> dict[Layout, list[str]]:
    """For each kind of block, the last weights through which it writes to the residual stream."""
    calls: dict[Layout, tuple[nn.Module, Any, Any]] = {}

    def note(block: nn.Module, arguments: Any, named: Any) -> None:
        calls.setdefault(layout(block), (block, arguments, named))

    hooks = [block.register_forward_pre_hook(note, with_kwargs=True) for block in blocks_of(model)]
    tokens = torch.arange(4, device=model.backbone.device)[None]
    model(Inputs(tokens, torch.ones_like(tokens)))
    for hook in hooks:
        hook.remove()
    return {kind: _last_weights(*call) for kind, call in calls.items()}


def _last_weights(original: nn.Module, arguments: Any, named: Any) -> list[str]:
    """Zeroes every matrix, then restores those, in order of use, with which the block stays the identity."""
    block, used = copy.deepcopy(original), {}
    states = arguments[0] if arguments else named["hidden_states"]

    def is_identity() -> bool:
        output = block(*arguments, **named)
        return torch.equal(output if isinstance(output, Tensor) else output[0], states)

    for name, module in block.named_modules():
        module.register_forward_hook(lambda module, *_, name=name: used.update({name: module}))
    is_identity()
    # A matrix goes together with the bias that follows it. Norms have no matrix, and are left alone.
    groups: list[list[str]] = []
    for prefix, module in used.items():
        own = dict(module.named_parameters(prefix, recurse=False))
        matrices = [name for name, weight in own.items() if weight.ndim > 1 and not name.endswith("bias")]
        groups += [
            [name, *own.keys() & {f"{name}_bias", name.removesuffix("weight") + "bias"}] for name in matrices
        ]

    def fill(names: list[str], factor: int) -> None:
        for name in names:
            block.get_parameter(name).copy_(original.get_parameter(name) * factor)

    fill([name for group in groups for name in group], 0)
    if not is_identity():
        raise UserError(
            "llama_pro cannot expand this model: its blocks normalise or scale the residual stream, "
            "so no copy of one leaves the model as it is."
        )
    zeroed = []
    for group in groups:
        fill(group, 1)
        if not is_identity():
            fill(group, 0)
            zeroed += group
    return zeroed
