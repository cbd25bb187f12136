"""clbench: what does this way of training learn, what does it forget, and what does it cost?

The names in `__all__` are the whole public API. They load on first use, because most need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config.errors import UserError
    from .data.examples import Example, Examples, TaskInfo
    from .models.model import Batch, Inputs, Model, Output
    from .results.schema import Result
    from .results.store import load_result
    from .runs.export.classifier import load_classifier
    from .runs.measure.api import measure
    from .runs.measure.callback import ForgettingCallback
    from .runs.report import report
    from .runs.run.api import run
    from .runs.run.avalanche_benchmark import avalanche_benchmark
    from .strategy.base import Phase, Strategy, StrategySettings, Traits
    from .strategy.context import Context
    from .tuning.advise.api import advise
    from .tuning.submit.entering import submit
    from .tuning.submit.reproducing import reproduce

__all__ = [
    "Batch",
    "Context",
    "Example",
    "Examples",
    "ForgettingCallback",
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
    "advise",
    "avalanche_benchmark",
    "load_classifier",
    "load_result",
    "measure",
    "report",
    "reproduce",
    "run",
    "submit",
]

_MODULES = {
    "runs.run.avalanche_benchmark": ("avalanche_benchmark",),
    "config.errors": ("UserError",),
    "data.examples": ("Example", "Examples", "TaskInfo"),
    "runs.export.classifier": ("load_classifier",),
    "models.model": ("Batch", "Inputs", "Model", "Output"),
    "results.schema": ("Result",),
    "results.store": ("load_result",),
    "tuning.advise.api": ("advise",),
    "runs.measure.api": ("measure",),
    "runs.measure.callback": ("ForgettingCallback",),
    "runs.report": ("report",),
    "runs.run.api": ("run",),
    "tuning.submit.entering": ("submit",),
    "tuning.submit.reproducing": ("reproduce",),
    "strategy.base": ("Phase", "Strategy", "StrategySettings", "Traits"),
    "strategy.context": ("Context",),
}

if not TYPE_CHECKING:  # Type checkers should still catch a misspelt name.

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f".{module}", __name__), name)
        raise AttributeError(f"module 'clbench' has no attribute '{name}'")
