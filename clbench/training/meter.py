"""Measures and counts what a run costs, whether the work is done or taken from the cache."""

import gzip
import json
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psutil
import safetensors.torch
import torch
from torch import Tensor, nn

from clbench.data import cache
from clbench.data.spool import compact_json
from clbench.results.schema import Cost
from clbench.training.processes import Processes

T = TypeVar("T")

_TOKEN_FIELDS = {"train": "tokens_processed", "eval": "tokens_scored"}


def hardware(device: torch.device) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "threads": torch.get_num_threads(),
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "cpu_name": torch.cpu.get_capabilities().get("cpu_name", ""),
        "system": platform.system(),
    }


class CostMeter:
    def __init__(self, processes: Processes) -> None:
        self.cost = Cost()
        self._processes = processes
        self._activity = ""
        self._since = 0.0
        self._tokens = 0
        self._paid: set[int] = set()
        if processes.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(processes.device)

    def watch(self, backbone: Any) -> None:
        """Counts tokens with a hook on the backbone, which also sees a strategy's own passes and a copy's."""

        depth = 0  # Models are nested, and some skip a level when they call, so the outermost call counts.

        def enter(_: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
            nonlocal depth
            depth += 1
            if depth == 1:
                self._tokens += _real_tokens(arguments, named) * self._processes.counted

        def leave(*_: Any) -> None:
            nonlocal depth
            depth -= 1

        has_encoder = getattr(backbone.config, "is_encoder_decoder", False)
        reader = backbone.get_encoder() if has_encoder else backbone.base_model
        for model in dict.fromkeys([reader, backbone.get_decoder()]):
            model.register_forward_pre_hook(enter, with_kwargs=True)
            model.register_forward_hook(leave, always_call=True)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """Adds the time and tokens inside to `train` or `eval`."""
        self._activity, self._since, self._tokens = activity, self._now(), 0
        yield
        self._update_cost()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside `timing`: brings `cost` up to date, and leaves out what happens meanwhile."""
        self._update_cost()
        yield
        self._since, self._tokens = self._now(), 0

    @contextmanager
    def instead(self, activity: str) -> Iterator[None]:
        """Inside `timing`: counts what happens meanwhile under another activity."""
        outer = self._activity
        with self.paused(), self.timing(activity):
            yield
        self._activity = outer

    @contextmanager
    def trial(self) -> Iterator[None]:
        """The tokens inside are not counted, so that a run's count is the same with and without shortcuts."""
        tokens = self._tokens
        yield
        self._tokens = tokens

    def cached(self, key: object, work: Callable[[], T], store: bool = True) -> T:
        """What `work` returns, a tensor or JSON values, taken from the cache if it has `key`.

        A hit is charged the work's tokens. It is charged its time too, unless this run has paid for that
        already, so that costs do not depend on what other runs left. Without `store`, the cache is only read.
        """
        key, start, tokens = (key, hardware(self._processes.device)), self._now(), self._tokens
        is_paid = (name := hash(repr(key))) in self._paid
        self._paid.add(name)
        if entry := cache.recall(key, _parse):
            seconds, tokens, value = entry
            if not is_paid:
                self._since -= seconds - (self._now() - start)
            self._tokens += tokens * self._processes.counted
            return value
        value = work()
        if store and self._processes.counted:
            spent = [self._now() - start, self._tokens - tokens]
            if isinstance(value, Tensor):
                cache.store(key, [compact_json(spent), b"\n", safetensors.torch.save({"": value.cpu()})])
            else:
                cache.store(key, [compact_json([*spent, value])])
        return value

    def _now(self) -> float:
        if self._processes.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    def _update_cost(self) -> None:
        cost, seconds = self.cost, self._now() - self._since
        tokens = self._processes.gather(self._tokens)
        for field, more in (
            (f"{self._activity}_seconds", seconds),
            (_TOKEN_FIELDS[self._activity], sum(tokens)),
        ):
            setattr(cost, field, round(getattr(cost, field) + more, 3))
        self.note_peak()

    def note_peak(self) -> None:
        peak = max(self._processes.gather(self._peak_bytes()))
        self.cost.peak_memory_mb = max(self.cost.peak_memory_mb, round(peak / 2**20, 1))

    def _peak_bytes(self) -> int:
        if self._processes.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._processes.device)
        if sys.platform == "win32":
            return psutil.Process().memory_info().peak_wset
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _real_tokens(arguments: tuple[Any, ...], named: dict[str, Any]) -> int:
    given = (*arguments[:1], named.get("input_ids"), named.get("inputs_embeds"))
    rows, length = next(value for value in given if value is not None).shape[:2]
    mask = named.get("attention_mask")
    return int(mask[:, -length:].sum()) if isinstance(mask, Tensor) and mask.ndim == 2 else rows * length


def _parse(file: gzip.GzipFile) -> list[Any]:
    head, _, tensor = file.read().partition(b"\n")
    return json.loads(head) + ([safetensors.torch.load(tensor)[""]] if tensor else [])
