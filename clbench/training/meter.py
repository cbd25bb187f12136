"""Measures and counts what a run costs."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import nn

from ..results.schema import Cost


class Meter:
    def __init__(self, backbone: nn.Module, device: torch.device) -> None:
        self.cost = Cost()
        self._device = device
        self._activity = ""
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

        # On the model itself, so that no pass escapes: not a strategy's own, nor one through a copy.
        def count(_: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
            given = (*arguments[:1], named.get("input_ids"), named.get("inputs_embeds"))
            rows, length = next(value for value in given if value is not None).shape[:2]
            mask = named.get("attention_mask")
            tokens = int(mask[:, -length:].sum()) if mask is not None and mask.ndim == 2 else rows * length
            if self._activity == "train":
                self.cost.tokens_processed += tokens
            else:
                self.cost.tokens_scored += tokens

        backbone.register_forward_pre_hook(count, with_kwargs=True)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """Books what happens inside to `train` or `eval`."""
        self._activity, start = activity, time.perf_counter()
        yield
        if self._device.type != "cpu":
            torch.accelerator.synchronize()
        field = f"{activity}_seconds"
        setattr(self.cost, field, round(getattr(self.cost, field) + time.perf_counter() - start, 3))
        self.cost.peak_memory_mb = max(self.cost.peak_memory_mb, round(self._peak_bytes() / 2**20, 1))

    def _peak_bytes(self) -> int:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device)
        if sys.platform == "win32":
            return psutil.Process().memory_info().peak_wset
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
