"""Finds the stream that the user named: a built-in one, a YAML file, or a folder of data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from clbench.data.class_split import split_by_class
from clbench.data.formats import READERS
from clbench.data.sources import Source, open_source
from clbench.data.spec import PROBE, STREAM_SCHEMA, StreamSpec, plain_name
from clbench.data.yaml_file import read_yaml
from clbench.protocol.errors import UserError, explain, unknown

_YAML = (".yaml", ".yml")
_DOCUMENTATION = re.compile(r"(readme|licen[sc]e|notice|dataset_infos?)(\.\w+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Stream:
    spec: StreamSpec
    folder: Path
    """What the tasks' paths are relative to."""
    built_in: bool = False

    def open(self, names: Sequence[str] | None, data_dirs: Sequence[Path], notes: list[str]) -> list[Source]:
        """The named tasks in the given order, or all of them. Others are not touched."""
        chosen = self.spec.task_names() if names is None else self._as_spelt_here(names)
        sources: dict[str, Source] = {}
        for task in self.spec.tasks:
            if set(task.task_names()) & set(chosen):
                source = open_source(task, self.folder, data_dirs, notes)
                parts = split_by_class(source, task.task_names()) if task.split_by_class else [source]
                sources |= {part.name: part for part in parts}
        return [sources[name] for name in chosen]

    def _as_spelt_here(self, names: Sequence[str]) -> list[str]:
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
            tasks = [task | {"role": _role(task["name"])} for task in _tasks_in(path, notes)]
            return Stream(StreamSpec.model_validate({"name": path.resolve().name, "tasks": tasks}), path)
        only_task = {"name": path.stem, "train": path.name}
        return Stream(StreamSpec.model_validate({"name": path.stem, "tasks": [only_task]}), path.parent)
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error}") from error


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


def _role(name: str) -> str:
    return "probe" if name.casefold().startswith(f"{PROBE}-") else "task"


def _tasks_in(folder: Path, notes: list[str]) -> list[dict[str, Any]]:
    entries = _entries(folder, notes)
    # `law_train.csv` and `law_test.csv` are one task: a test file must never become a task of its own.
    with_splits = {name for name, split in map(_name_and_split, entries) if split == "train"}
    tasks = []
    for entry in entries:
        name, split = _name_and_split(entry)
        if entry.is_dir():
            tasks.append(_task(entry.name, entry, _entries(entry, notes), folder, notes))
        elif entry.stem.lower() == "questions" and with_splits == {""}:
            continue  # They belong to the folder's one task.
        elif not split or name not in with_splits:
            tasks.append({"name": entry.stem, "train": entry.name})
        elif entry == (files := [file for file in entries if _name_and_split(file)[0] == name])[0]:
            files += [file for file in entries if file.stem.lower() == "questions" and with_splits == {""}]
            tasks.append(_task(name or folder.resolve().name, folder, files, folder, notes))
    if not tasks:
        raise UserError(f"{folder} holds no subfolder and no file in a known format ({', '.join(READERS)}).")
    return tasks


def _task(name: str, folder: Path, entries: list[Path], root: Path, notes: list[str]) -> dict[str, Any]:
    files: dict[str | None, list[Path]] = {}
    for entry in entries:
        is_questions = entry.stem.lower() == "questions" and entry.is_file()
        files.setdefault("questions" if is_questions else _name_and_split(entry)[1], []).append(entry)
    if "train" not in files:
        raise UserError(f"{folder} has no train file in a known format ({', '.join(READERS)}).")
    if "test" not in files and "validation" in files:
        files["test"] = files.pop("validation")
        notes.append(f"Task '{name}' has no test file, so {files['test'][0].name} is its test split.")
    task: dict[str, Any] = {"name": name}
    if files.get("questions"):
        task["questions"] = str(files["questions"].pop(0).relative_to(root))
    for split in ("train", "test"):
        paths = files.pop(split, [])
        if len({path.suffix.lower() for path in paths}) > 1:
            raise UserError(f"{folder} has {split} files in several formats. Keep one format.")
        task[split] = [str(path.relative_to(root)) for path in paths]
    notes += [
        f"{path} was not used: it is no train or test file." for rest in files.values() for path in rest
    ]
    return task


def _name_and_split(path: Path) -> tuple[str | None, str | None]:
    """Of `train.csv`, `law_test.csv`, or a shard such as `train-00000-of-00002.parquet`."""
    found = re.fullmatch(
        r"(?:(.+)[-_. ])?(train|test|validation|valid|val|dev)([-_.]?\d.*)?", path.stem.lower()
    )
    if found is None or path.is_dir():
        return None, None
    return found[1] or "", found[2] if found[2] in ("train", "test") else "validation"


def _entries(folder: Path, notes: list[str]) -> list[Path]:
    """Subfolders and data files in name order, without what editors and file managers leave behind."""
    entries = []
    for entry in sorted(
        folder.iterdir(), key=lambda path: _name_order(path.name if path.is_dir() else path.stem)
    ):
        if entry.name.startswith((".", "~$", "__")) or _DOCUMENTATION.fullmatch(entry.name):
            continue
        if entry.is_dir() or entry.suffix.lower() in READERS:
            entries.append(entry)
        else:
            notes.append(f"{entry} was not used: it is not in a data format that clbench reads.")
    return entries


def _name_order(name: str) -> list[str]:
    """Puts task2 before task10, as a file manager does."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())]
