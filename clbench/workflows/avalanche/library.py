"""Imports Avalanche, which is optional and slow to load."""

import warnings
from importlib import import_module
from importlib.util import find_spec

from clbench.protocol.errors import UserError, first_line

_INSTALL = 'In a clone of clbench, run: pip install ".[avalanche]"'


def require_avalanche() -> None:
    if find_spec("avalanche") is None:
        raise UserError(f"This needs Avalanche, which is not installed. {_INSTALL}")
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about parts that the bridge never uses.
            import_module("avalanche")
    except Exception as error:  # A torchvision built for another torch raises a RuntimeError.
        raise UserError(f"Avalanche failed to import: {first_line(error).rstrip('.')}. {_INSTALL}") from error
