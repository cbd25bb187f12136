"""Finds the stream that the user named: a built-in one, a YAML file, or a folder of data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from itertools import chain, count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from clbench.config.errors import UserError, explain, unknown
from clbench.data.class_split import split_by_class
from clbench.data.file_names import stem_of
from clbench.data.layout import tasks_in
from clbench.data.sources import Source, open_facts, open_source
from clbench.data.spec import STREAM_SCHEMA, StreamSpec, plain_name
from clbench.data.yaml_file import read_yaml

_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Stream:
    spec: StreamSpec
    folder: Path
    """What the tasks' paths are relative to."""
    built_in: bool = False
    other_folders: Mapping[str, Path] = field(default_factory=dict)
    """In place of `folder`, for each task that was joined on from another stream."""

    def folder_of(self, task: str) -> Path:
        return self.other_folders.get(task, self.folder)

    def open(self, names: Sequence[str] | None, data_dirs: Sequence[Path], notes: list[str]) -> list[Source]:
        """The named tasks in the given order, or all of them. Others are not touched."""
        chosen = self.chosen(names)
        sources: dict[str, Source] = {}
        for task in self.spec.tasks:
            if set(task.task_names()).isdisjoint(chosen):
                continue
            if task.facts:
                parts = open_facts(task)
            else:
                folder = self.folder_of(task.task_names()[0])
                source = open_source(task, folder, data_dirs, notes, self.spec.kind)
                parts = split_by_class(source, task.task_names()) if task.split_by_class else [source]
            sources |= {part.name: part for part in parts}
        return [sources[name] for name in chosen]

    def chosen(self, names: Sequence[str] | None) -> list[str]:
        """The names as the stream spells them, or all of its tasks."""
        if names is None:
            return self.spec.task_names()
        known = {name.casefold(): name for name in self.spec.task_names()}
        keys = [plain_name(name).casefold() for name in names]
        for name, key in zip(names, keys, strict=True):
            if key not in known:
                raise unknown("task", name, known.values())
            if keys.count(key) > 1:
                raise UserError(f"Task '{name}' is listed twice.")
        return [known[key] for key in keys]


def built_in_streams() -> dict[str, Path]:
    folder = Path(str(resources.files("clbench.streams")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_stream(name: str, notes: list[str]) -> Stream:
    built_in = built_in_streams()
    path = Path(name).expanduser()
    if name in built_in and path.exists():
        notes.append(f"'{name}' is the built-in stream. For the folder of that name, write ./{name}.")
    path = built_in.get(name, path)
    if not name or not path.exists():
        if path.suffix or name != path.name:
            raise UserError(f"The stream {name} does not exist: no such file or folder.")
        raise unknown("stream", name, built_in)
    try:
        if path.suffix.lower() in _YAML and path.is_file():
            return Stream(StreamSpec.model_validate(_describe_file(path)), path.parent, name in built_in)
        if path.is_dir():
            tasks = tasks_in(path, notes)
            return Stream(StreamSpec.model_validate({"name": path.resolve().name, "tasks": tasks}), path)
        only_task = {"name": stem_of(path), "train": path.name}
        return Stream(StreamSpec.model_validate({"name": stem_of(path), "tasks": [only_task]}), path.parent)
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def find_streams(names: Sequence[str], notes: list[str]) -> Stream:
    """The streams' tasks, one after another. The settings and general text are the first stream's."""
    joined = find_stream(names[0], notes)
    for name in names[1:]:
        joined = _followed_by(joined, find_stream(name, notes), notes)
    return joined


def _followed_by(first: Stream, later: Stream, notes: list[str]) -> Stream:
    tasks, folders = list(first.spec.tasks), dict(first.other_folders)
    for task in later.spec.tasks:
        if task.is_general_text or task.role == "replay":
            notes.append(
                f"'{task.name}' of '{later.spec.name}' is not used: general text comes from the first stream."
            )
            continue
        taken = {name.casefold() for earlier in tasks for name in (earlier.name, *earlier.task_names())}
        # Each month's folder may hold a file of the same name.
        choices = chain([task.name, f"{later.spec.name}-{task.name}"], (f"{task.name}-{n}" for n in count(2)))
        tasks.append(task.model_copy(update={"name": next(n for n in choices if n.casefold() not in taken)}))
        folders |= dict.fromkeys(tasks[-1].task_names(), later.folder)
    spec = first.spec.model_copy(update={"name": later.spec.name, "tasks": tasks})
    return Stream(spec, first.folder, first.built_in, folders)


def _describe_file(path: Path) -> dict[str, Any]:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise UserError(
            f"{path} must be a mapping with a `tasks` list" + ("." if content else ", but is empty.")
        )
    content = {str(key).lower(): value for key, value in content.items()}
    if str(content.get("schema") or STREAM_SCHEMA) != str(STREAM_SCHEMA):
        raise UserError(f"{path} has schema {content['schema']}; this clbench reads schema {STREAM_SCHEMA}.")
    return content | {"name": content.get("name") or path.stem}
