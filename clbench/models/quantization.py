"""Quantised weights: those of bitsandbytes stay quantised, and transformers undoes some other kinds."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from clbench.config.errors import UserError

_KEY = "quantization_config"
_QUANTISED_AT_ONCE = 2**18
"""On a CPU, bitsandbytes makes several fp32 copies of its input. Pieces give the same result."""


def bitsandbytes(need: str) -> Any:
    """The library, which is an extra. `need` says what it is needed for."""
    try:
        return import_module("bitsandbytes")
    except ImportError as error:
        raise UserError(f"{need} needs bitsandbytes. Install it: pip install 'clbench[quantize]'") from error


@dataclass(frozen=True)
class Quantised:
    """A matrix in 4 or 8 bits."""

    codes: Tensor
    scales: Any
    """bitsandbytes' `QuantState` for 4 bits, and a scale for each row for 8."""

    @classmethod
    def of(cls, matrix: Tensor) -> "Quantised":
        """In NF4 with blocks of 64, as transformers loads a model with `bnb_4bit_quant_type="nf4"`."""
        quantize = bitsandbytes("quantize=4bit").functional.quantize_4bit
        pieces = matrix.reshape(-1).split(_QUANTISED_AT_ONCE)
        codes, states = zip(
            *(quantize(piece, blocksize=64, quant_type="nf4") for piece in pieces), strict=True
        )
        scales = states[0]
        scales.absmax, scales.shape = torch.cat([state.absmax for state in states]), matrix.shape
        return cls(torch.cat(codes), scales)

    @classmethod
    def held_by(cls, weight: Any) -> "Quantised | None":
        """Of a parameter that transformers has loaded, if that is quantised."""
        scales = getattr(weight, "quant_state", None) or getattr(weight, "SCB", None)
        return None if scales is None else cls(weight.data, scales)

    @property
    def shape(self) -> torch.Size:
        return self.codes.shape if isinstance(self.scales, Tensor) else torch.Size(self.scales.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.scales.dtype

    @property
    def device(self) -> torch.device:
        return self.codes.device

    def unpacked(self) -> Tensor:
        functional = bitsandbytes("A quantised model").functional
        if isinstance(self.scales, Tensor):
            return functional.int8_vectorwise_dequant(self.codes, self.scales)
        return functional.dequantize_4bit(self.codes, self.scales)

    def to(self, device: torch.device) -> "Quantised":
        if device == self.device:
            return self
        if isinstance(self.scales, Tensor):
            return Quantised(self.codes.to(device), self.scales.to(device))
        scales = copy.deepcopy(self.scales)
        scales.to(device)  # A `QuantState` moves in place.
        return Quantised(self.codes.to(device), scales)


def saved_bits(settings: Mapping[str, Any]) -> int | None:
    """4 or 8 if bitsandbytes quantised the model that has these `loading_settings`."""
    stated = settings.get(_KEY) or {}
    if stated.get("load_in_4bit"):
        return 4
    return 8 if stated.get("load_in_8bit") else None


def loading_settings(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Those with which transformers loads quantised weights, given what `config.json` holds."""
    if not (stated := config.get(_KEY) or (config.get("text_config") or {}).get(_KEY)):
        return {}
    if saved_bits({_KEY: stated}):
        return {_KEY: stated}
    method = stated.get("quant_method", "unnamed")
    settings = AUTO_QUANTIZATION_CONFIG_MAPPING.get(method)
    if settings is None or "dequantize" not in inspect.signature(settings).parameters:
        raise UserError(
            f"The weights of {name} are quantised by the method '{method}', which clbench cannot read. "
            "Give the model that it was made from, with --set quantize=4bit if that is too large."
        )
    return {_KEY: stated | {"dequantize": True}}


def take_quantization(config: Any, name: str) -> dict[str, Any]:
    """Removes the quantisation from a loaded configuration, and returns its `loading_settings`."""
    found = [vars(part).pop(_KEY, None) for part in (config, config.get_text_config())]
    return loading_settings({_KEY: found[0] or found[1]}, name)
