"""Run folders, and reading and writing the result in them."""

import json
import os
import re
import shlex
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError
from pydantic_core import from_json

from clbench.config.disk import writing
from clbench.config.errors import NotARun, UserError, explain
from clbench.config.kinds import KINDS
from clbench.config.request import Request, make_request
from clbench.config.settings import RunSettings
from clbench.results.measured import MeasuredResult
from clbench.results.migrations import MIGRATIONS
from clbench.results.schema import RESULT_SCHEMA, Result

RESULT_FILE = "result.json"
MAX_RESULT_MEGABYTES = 1000
MAX_DEPTH = 4


@cache
def result_class(kind: str) -> type[Result]:
    return getattr(import_module(f".{kind}", __package__), KINDS[kind].result_class)


def check_writable(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise UserError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from error


@contextmanager
def locked(folder: Path, before_waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Holds the folder for this process. The system releases the lock even after SIGKILL.

    If another process holds it, this waits if `before_waiting` is given, and otherwise refuses.
    """
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout as error:
        if before_waiting is None:
            raise UserError(
                f"The same run is under way in {folder}. Wait for it, or choose another --out."
            ) from error
        before_waiting()
        lock.acquire()
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder.parent}: {error.strerror}. Choose another --out."
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing(path: Path, private: bool = True) -> Iterator[Path]:
    """A draft to write to, which takes the place of `path` only once it is whole and on disk.

    Only its owner can read the file. Pass `private=False` for one that cannot hold the user's text.
    """
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if os.path.lexists(draft):  # A draft that a killed process left would keep its permissions.
                draft.unlink()
            draft.touch(0o600 if private else 0o666)
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def to_json(result: Result) -> str:
    """Indented for two levels. Whatever lies deeper stands on one line, which keeps the file small."""
    text = json.dumps(result.model_dump(mode="json"), indent=1, allow_nan=False)
    return re.sub(r"\n {3,}|\n  (?=[]}])", "", text) + "\n"


def save_result(result: Result, folder: Path) -> None:
    with replacing(folder / RESULT_FILE, private=False) as draft:
        draft.write_text(to_json(result), encoding="utf-8")


def save_lines(lines: Iterable[str], path: Path) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def _read_bytes(file: Path, most_megabytes: int) -> bytes:
    try:
        if (found := file.stat()).st_size > most_megabytes * 10**6:
            raise UserError(f"{file} is over the limit of {most_megabytes:,} MB.")
        if not stat.S_ISREG(found.st_mode):  # Reading a pipe or a device might never end.
            raise UserError(f"{file} is not a file.")
        return file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error


def load_result(path: str | Path) -> Result:
    """Reads a result of any release. `path` is the folder of a run or a measurement, or its `result.json`."""
    return read_result(Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path))


def stored_request(result: Result) -> Request:
    """What was asked for, with paths as they were typed and settings as text.

    It leaves out a measurement's budget, which the result has as a field, and the run that was continued.
    Raises `ValueError` for a command that was edited into something that cannot be read.
    """
    pairs = list(pairwise(shlex.split(result.command)))
    flags = dict(pairs)
    return make_request(
        strategy=flags.get("--strategy", ()),
        stream=[value for flag, value in pairs if flag == "--stream"],
        model=flags.get("--model"),
        tasks=flags.get("--tasks"),
        probes=flags.get("--probes", ()),
        data_dir=[value for flag, value in pairs if flag == "--data-dir"],
        settings=dict(value.partition("=")[::2] for flag, value in pairs if flag == "--set"),
        preset=flags.get("--preset", Request.preset),
        seed=int(flags.get("--seed", Request.seed)),
    )


def stored_settings(result: Result) -> dict[str, Any]:
    """All the run's settings. A shared one that is newer than the run was at its neutral default there."""
    fields = RunSettings.model_fields.items()
    neutral = {name: field.default for name, field in fields if not field.is_required()}
    recorded = result.flat_settings()
    # A strategy may record a setting that was turned off as none, which a new run would take for its default.
    turned_off = {
        key: 0 for key, value in result.overrides.items() if value == 0 and recorded.get(key) is None
    }
    return neutral | recorded | turned_off


def only_run(result: Result) -> Result:
    """The result, unless it is a measurement, which cannot be ranked, repeated or continued."""
    if not result.is_run:
        raise NotARun(f"{result.path} is a result of `clbench measure`, not a run.")
    return result


def read_json(file: Path, most_megabytes: int = MAX_RESULT_MEGABYTES) -> Any:
    try:
        raw = _read_bytes(file, most_megabytes)
        return from_json(raw.decode(json.detect_encoding(raw)))  # Twice as fast as `json.loads`.
    except ValueError as error:
        raise UserError(f"{file} is not whole, valid JSON: {error}.") from error


def read_result(file: Path, most_megabytes: int = MAX_RESULT_MEGABYTES) -> Result:
    content = read_json(file, most_megabytes)
    if not isinstance(content, dict) or "schema" not in content:
        raise UserError(f"{file} is not a clbench result.")
    if content["schema"] not in [*MIGRATIONS, RESULT_SCHEMA]:
        raise UserError(
            f"{file} has schema {content['schema']!r}; this clbench reads up to {RESULT_SCHEMA}. Upgrade it."
        )
    if (kind := str(content.get("kind"))) not in KINDS:
        raise UserError(f"{file} is of an unknown kind of task.")
    try:
        while content["schema"] != RESULT_SCHEMA:
            content = MIGRATIONS[content["schema"]](content)
        model = MeasuredResult if "checkpoints" in content else result_class(kind)
        return model.model_validate(content | {"path": file})
    except ValidationError as error:
        raise UserError(f"{file} is not a valid result: {explain(error)}.") from error
    except KeyError as error:
        raise UserError(f"{file} is not a valid result: it has no {error}.") from error
    except TypeError as error:
        raise UserError(f"{file} is not a valid result: {error}.") from error


def find_results(path: Path) -> list[Path]:
    """The result file that `path` is, or those inside it."""
    if found := results_in(path) if path.is_dir() else [path]:
        return found
    raise UserError(f"{path} holds no finished run.")


def shipped_results() -> list[Path]:
    """The files that come with clbench."""
    return results_in(Path(str(files("clbench.leaderboard"))) / "results")


def results_in(folder: Path) -> list[Path]:
    """The result files down to `MAX_DEPTH` folders below, also beneath another. Not in hidden folders."""

    def walk(place: str, depth: int) -> Iterator[str]:  # On strings, for speed with thousands of runs.
        if os.path.lexists(file := f"{place}/{RESULT_FILE}"):
            yield file
        if depth:
            with suppress(OSError), os.scandir(place) as listing:
                for inner in sorted(e.path for e in listing if e.is_dir() and not e.name.startswith(".")):
                    yield from walk(inner, depth - 1)

    return [Path(file) for file in walk(str(folder), MAX_DEPTH)]
