"""clbench: what does this way of training learn, what does it forget, and what does it cost?

The names in `__all__` are the whole public API. They load on first use, because most need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .avalanche_bridge.bridge import avalanche_benchmark
    from .errors import UserError
    from .examples import Example, Examples, TaskInfo
    from .export.classifier import load_classifier
    from .model import Batch, Inputs, Model, Output
    from .results.schema import Result
    from .results.store import load_result
    from .runner import run
    from .strategy.base import Phase, Strategy, StrategySettings, Traits
    from .training.context import Context

__all__ = [
    "Batch",
    "Context",
    "Example",
    "Examples",
    "Inputs",
    "Model",
    "Output",
    "Phase",
    "Result",
    "Strategy",
    "StrategySettings",
    "TaskInfo",
    "Traits",
    "UserError",
    "avalanche_benchmark",
    "load_classifier",
    "load_result",
    "run",
]

_HOMES = {
    "avalanche_bridge.bridge": ("avalanche_benchmark",),
    "errors": ("UserError",),
    "examples": ("Example", "Examples", "TaskInfo"),
    "export.classifier": ("load_classifier",),
    "model": ("Batch", "Inputs", "Model", "Output"),
    "results.schema": ("Result",),
    "results.store": ("load_result",),
    "runner": ("run",),
    "strategy.base": ("Phase", "Strategy", "StrategySettings", "Traits"),
    "training.context": ("Context",),
}

if not TYPE_CHECKING:  # Type checkers should still catch a misspelt name.

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f".{module}", __name__), name)
        raise AttributeError(f"module 'clbench' has no attribute '{name}'")
