"""Which quantised models can be turned back into ordinary ones."""

import inspect
from collections.abc import Mapping
from typing import Any

from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from clbench.config.errors import UserError

_KEY = "quantization_config"


def dequantizing(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The settings with which transformers dequantises the weights, given what `config.json` holds."""
    if not (stated := config.get(_KEY) or (config.get("text_config") or {}).get(_KEY)):
        return {}
    method = stated.get("quant_method", "unnamed")
    settings = AUTO_QUANTIZATION_CONFIG_MAPPING.get(method)
    if settings is None or "dequantize" not in inspect.signature(settings).parameters:
        raise UserError(
            f"The weights of {name} are quantised by the method '{method}', which transformers cannot turn "
            "back into ordinary ones. Give the model that it was made from."
        )
    return {_KEY: stated | {"dequantize": True}}


def take_quantization(config: Any, name: str) -> dict[str, Any]:
    """Removes the quantisation from a loaded configuration, and returns the settings that undo it."""
    found = [vars(part).pop(_KEY, None) for part in (config, config.get_text_config())]
    return dequantizing({_KEY: found[0] or found[1]}, name)
