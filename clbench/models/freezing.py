"""Turns a model that was loaded in its saved type into an fp32 model whose matrices are `Frozen`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from clbench.models.frozen import Frozen, frozen, plain, release_pages
from clbench.models.quantization import Quantised

LARGE = 250_000_000
"""A model with fewer weights takes under 1 GB in fp32, so it is widened once, and not in every pass."""


def fill(empty: Any, loaded: Any, wider: Mapping[str, Tensor]) -> None:
    """Gives `empty`, which was built in fp32, the weights of `loaded`.

    `wider` has the tensors that were saved more precisely than `loaded` holds them. Tables that a model works
    out for itself stay those of `empty`, because in `loaded` they may be rounded.
    """
    made: dict[Tensor, nn.Parameter] = {}
    for name, weight in loaded.named_parameters(remove_duplicate=False):
        place, _, attribute = name.rpartition(".")
        layer = empty.get_submodule(place)
        if weight not in made:
            if quantised := Quantised.held_by(weight):
                # bitsandbytes holds GPT-2's transposed matrices the usual way round.
                values: Tensor = frozen(quantised, transposed=isinstance(layer, Conv1D))
            elif weight.ndim > 1:
                values = frozen(wider.get(name, weight))
            else:
                values = wider.get(name, weight).detach().to(torch.float32, copy=True)
            made[weight] = nn.Parameter(values)
        setattr(layer, attribute, made[weight])
    stored, buffers = loaded.state_dict(), dict(empty.named_buffers())
    for name in stored.keys() & buffers.keys():
        buffers[name].copy_(wider.get(name, stored[name]))


def linear_layers(backbone: Any) -> dict[str, Any]:
    """All but the head, by name."""
    head = getattr(backbone.get_output_embeddings(), "weight", None)
    layers = {name: each for name, each in backbone.named_modules() if isinstance(each, nn.Linear | Conv1D)}
    return {name: layer for name, layer in layers.items() if layer.weight is not head}


def quantisable(backbone: Any) -> dict[Tensor, nn.Module]:
    """The matrices that transformers would quantise, with their layers. An adapter then fits its model too.

    It leaves out the layers that a family keeps in fp32, such as T5's `wo`, and those of a class of its own.
    """
    exact = tuple(backbone._keep_in_fp32_modules or ())
    return {
        layer.weight: layer
        for name, layer in linear_layers(backbone).items()
        if type(layer) in (nn.Linear, Conv1D) and not name.endswith(exact)
    }


def quantise(layer: Any) -> None:
    weight, transposed = layer.weight, isinstance(layer, Conv1D)
    saved = weight.saved if isinstance(weight, Frozen) else weight.detach()
    if isinstance(saved, Tensor):
        matrix = plain(weight, saved.dtype)
        layer.weight = nn.Parameter(frozen(Quantised.of(matrix.T if transposed else matrix), transposed))
        release_pages(saved)


def round_frozen(weight: Tensor, dtype: torch.dtype) -> None:
    """If `weight` is `Frozen` and held in a wider type than `dtype`, it is held in `dtype` from now on."""
    saved = weight.saved if isinstance(weight, Frozen) else None
    if isinstance(saved, Tensor) and saved.itemsize > dtype.itemsize:
        weight.data = frozen(plain(weight, dtype))
        release_pages(saved)
