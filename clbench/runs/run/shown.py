"""Finds the result of a command that has finished before, without the seconds that planning a run takes.

Only the plan can name a run's folder. So the cache keeps that name for as long as nothing that the plan reads
has changed. A command whose inputs cannot be watched, such as a user's own strategy, is always planned.
"""

import json
import os
import platform
from contextlib import suppress
from importlib import resources
from pathlib import Path

from clbench.config.errors import UserError
from clbench.config.request import Request
from clbench.data import cache
from clbench.data.sources import task_files
from clbench.data.streams import find_streams
from clbench.results.about import built_in_strategies
from clbench.results.schema import ModelRecord, Result
from clbench.results.store import load_result

FINISHED_BEFORE = "This run has finished before, so its result is shown. --overwrite trains it again."
_VARIABLES = ("CLBENCH_", "CUDA_", "HF_", "ACCELERATE_")


class Shown:
    """Make it before the run, so that a file which is edited during the run counts as changed."""

    def __init__(self, request: Request, options: object) -> None:
        """`options` is whatever else the command says."""
        self._model = request.model
        self._key: object = None
        with suppress(UserError, OSError):  # The plan will report the fault.
            if inputs := _inputs(request):
                variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
                self._key = ("shown", request, options, Path.cwd(), platform.node(), variables, inputs)

    def recall(self) -> tuple[Result, bool] | None:
        """The result, and whether its weights were kept."""
        if not (entry := self._key and cache.recall(self._key, json.load)):
            return None
        folder, stamp, kept = entry
        with suppress(UserError, OSError):
            if _stamp(Path(folder)) == stamp and _is_current((result := load_result(folder)).model):
                return result, kept
        return None

    def remember(self, result: Result, kept: bool) -> None:
        assert result.path is not None
        if self._key and (result.model.revision or result.model.name == self._model):
            with suppress(OSError):
                entry = [str(result.path.parent), _stamp(result.path.parent), kept]
                cache.store(self._key, [json.dumps(entry).encode()])


def _inputs(request: Request) -> list[object] | None:
    """What the plan would read from disk, or None if that is not all known."""
    is_alone = "WORLD_SIZE" not in os.environ and not request.continue_from and not request.probes
    if not (is_alone and request.strategies and set(request.strategies) <= set(built_in_strategies())):
        return None
    stream = find_streams(request.streams, [])
    paths = sorted(Path(str(resources.files("clbench.strategies"))).rglob("*.py"))
    if request.model and (model := Path(request.model).expanduser()).is_dir():
        if (model / "adapter_config.json").exists():  # Its base model lies elsewhere.
            return None
        paths.append(model)
    for task in stream.spec.tasks:
        folder = stream.folder_of(task.task_names()[0])
        if task.hub or task.questions:
            return None
        if not task.comes_with_clbench:
            # The stream itself holds the hash of a pinned file, so only the other files can change unseen.
            local = [file for file in (*task.train, *task.test) if isinstance(file, str) or not file.url]
            unpinned = task.model_copy(update={"train": local, "test": []})
            paths += [path for path, _ in task_files(unpinned, folder, [], [])[0]]
    return [stream.spec.model_dump_json(), *map(_stamp, paths)]


def _stamp(path: Path) -> str:
    """Changes whenever a file at or under `path` does."""
    files = sorted(file for file in [path, *path.rglob("*")] if file.is_file())
    stats = {str(file): file.stat() for file in files}
    return repr([(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()])


def _is_current(model: ModelRecord) -> bool:
    """Whether the name of a model on the hub still stands for the revision that was trained."""
    if model.revision is None:
        return True
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    repository, _, revision = model.name.partition("@")
    try:
        config = Path(hf_hub_download(repository, "config.json", revision=revision or None))
    except EntryNotFoundError:
        return False
    return config.parent.name == model.revision and not Path(model.name).is_dir()
