"""Builds lm-eval's tasks so that they read their data sets from local folders."""

from collections.abc import Sequence
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import datasets
from lm_eval.tasks._factory import TaskFactory

from clbench.config.errors import UserError
from clbench.data.hub import read_split


class LocalTaskFactory(TaskFactory):
    def __init__(self, data_dirs: Sequence[Path]) -> None:
        super().__init__()
        self._data_dirs = data_dirs

    def _load_full_config(self, *arguments: Any) -> dict[str, Any]:
        """A task is a class, has a function that loads its data, or just names a data set."""
        config = super()._load_full_config(*arguments)
        if cls := config.get("class"):
            config["class"] = type(cls.__name__, (cls,), {"download": self._reading_locally(cls.download)})
        elif loader := config.get("custom_dataset"):
            config["custom_dataset"] = self._reading_locally(loader)
        elif isinstance(config.get("task"), str):  # A group's `task` is a list.
            path, name = config.get("dataset_path"), config.get("dataset_name")
            config["custom_dataset"] = lambda **_: self._load_dataset(path, name)
        return config

    def _reading_locally(self, function: Any) -> Any:
        """A copy whose `load_dataset` is ours. The library itself is left as it is."""
        module = SimpleNamespace(**vars(datasets) | {"load_dataset": self._load_dataset})
        ours = {id(datasets): module, id(datasets.load_dataset): self._load_dataset}
        names = {name: ours.get(id(value), value) for name, value in function.__globals__.items()}
        return FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)

    def _load_dataset(self, path: str, name: str | None = None, split: str | None = None, **_: Any) -> Any:
        relative = Path(path, name or "")
        for folder in self._data_dirs:
            if files := sorted((folder / relative).glob("*.parquet")):
                splits = datasets.DatasetDict({file.stem: read_split(file) for file in files})
                return splits[split] if split else splits
        raise UserError(f"A probe needs {relative}, which is not in {', '.join(map(str, self._data_dirs))}.")
