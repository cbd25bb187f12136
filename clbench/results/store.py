"""Run folders, and reading and writing the result in them."""

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from ..errors import UserError, explain
from .classification import ClassificationResult
from .language import LanguageResult
from .schema import RESULT_SCHEMA, Result

RESULT_FILE = "result.json"
MAX_RESULT_MEGABYTES = 1000
MAX_DEPTH = 4
_RESULT_TYPES: dict[str, type[Result]] = {
    "language_modelling": LanguageResult,
    "classification": ClassificationResult,
}


def folder_name(stream: str, strategy: str, seed: int, identity: str) -> str:
    """Readable and safe on any file system; `identity` tells apart runs that differ in anything else."""
    names = (re.sub(r"[^\w+]+", "-", name).strip("-")[:32] for name in (stream, strategy))
    return "-".join([*filter(None, names), f"seed{seed}", identity[:10]])


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Holds the folder for this process. The system lets go of the lock even after SIGKILL."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise UserError(
            f"The same run is under way in {folder}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder.parent}: {error.strerror}. Choose another --out."
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write to, which takes the place of `path` only once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


def to_json(result: Result) -> str:
    """Indented, but with each list of numbers on one line."""
    text = json.dumps(result.model_dump(mode="json"), indent=1, allow_nan=False)
    return re.sub(r"\[\n[-+\deEnul.,\s]+\]", lambda found: "".join(found[0].split()), text) + "\n"


def save_result(result: Result, folder: Path) -> None:
    with replacing(folder / RESULT_FILE) as draft:
        draft.write_text(to_json(result), encoding="utf-8")


def read_result_file(file: Path, most_megabytes: int = MAX_RESULT_MEGABYTES) -> bytes:
    try:
        if (found := file.stat()).st_size > most_megabytes * 10**6:
            raise UserError(f"{file} is over the limit of {most_megabytes:,} MB.")
        if not stat.S_ISREG(found.st_mode):  # Reading a pipe or a device might never end.
            raise UserError(f"{file} is not a file.")
        return file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error


def load_result(path: str | Path) -> Result:
    """Reads a run folder, or its `result.json`."""
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    try:
        content = json.loads(read_result_file(file))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not whole, valid JSON: {error}.") from error
    if not isinstance(content, dict) or "schema" not in content:
        raise UserError(f"{file} is not a clbench result.")
    if content["schema"] != RESULT_SCHEMA:
        raise UserError(
            f"{file} has schema {content['schema']!r}; this clbench reads {RESULT_SCHEMA}. Upgrade it."
        )
    if (result_type := _RESULT_TYPES.get(str(content.get("kind")))) is None:
        raise UserError(f"{file} is of an unknown kind of task.")
    try:
        return result_type.model_validate(content | {"path": file})
    except ValidationError as error:
        raise UserError(f"{file} is not a valid result: {explain(error)}.") from error


def find_results(path: Path) -> list[Path]:
    """The result file that `path` is, or those inside it."""
    if found := results_in(path) if path.is_dir() else [path]:
        return found
    raise UserError(f"{path} holds no finished run.")


def shipped_results() -> list[Path]:
    """The files that come with clbench."""
    return results_in(Path(str(files("clbench.leaderboard"))) / "results")


def results_in(folder: Path) -> list[Path]:
    """The result files down to `MAX_DEPTH` folders below. Hidden folders are passed over."""

    def walk(place: str, depth: int) -> Iterator[str]:  # On strings, for speed with thousands of runs.
        if os.path.lexists(file := f"{place}/{RESULT_FILE}"):
            yield file
        elif depth:
            with suppress(OSError), os.scandir(place) as listing:
                for inner in sorted(e.path for e in listing if e.is_dir() and not e.name.startswith(".")):
                    yield from walk(inner, depth - 1)

    return [Path(file) for file in walk(str(folder), MAX_DEPTH)]
