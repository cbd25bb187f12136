"""Searches what an object holds for rows of the toy streams, as text or as token ids."""

import inspect
from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor, nn

from clbench.runs.check.toys import ToyRow, rows_in
from clbench.strategy.base import Strategy
from clbench.strategy.context import Context


def training_rows_held(root: object) -> set[ToyRow]:
    rows: set[ToyRow] = set()
    visited: dict[int, object] = {}  # Holds each object, so that Python cannot reuse its id.
    pending = [root]
    while pending:
        if id(value := pending.pop()) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, Tensor):
            value = value.detach().to_dense().cpu().float().numpy()
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
            if (value == value.round()).all():
                rows |= rows_in(value.ravel().tolist())
        elif isinstance(value, str | bytes):
            rows |= rows_in(value)
        elif (contents := _contents(value)) and all(isinstance(item, Real) for item in contents):
            rows |= rows_in(contents)
        else:
            pending += contents
    return {row for row in rows if row.split == "train"}


def class_attributes(cls: type) -> dict[str, Any]:
    """The data on a strategy's class and its bases, which all of its instances share."""
    return {
        f"{owner.__name__}.{name}": value
        for owner in cls.__mro__[: cls.__mro__.index(Strategy)]
        for name, value in vars(owner).items()
        if not name.startswith("__") and not callable(value)
    }


def _contents(value: Any) -> list[Any]:
    # A `ctx` refers to all of a run's data, but hands out only what the traits declare, so it is skipped.
    if isinstance(value, Context | type) or inspect.ismodule(value) or inspect.isroutine(value):
        return []
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    if not isinstance(value, nn.Module):
        # Of a lazy slice, count its items and not the whole data set that it refers to.
        with suppress(Exception):
            return list(value) if isinstance(value, Collection) else [value[i] for i in range(len(value))]
    slots = (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()))
    shared = class_attributes(type(value)) if isinstance(value, Strategy) else {}
    return [*getattr(value, "__dict__", {}).values(), *slots, *shared.values()]
