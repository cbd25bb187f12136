"""Data sets of the Hugging Face hub, read from the hub itself or from a local copy."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from clbench.config.errors import UserError, first_line
from clbench.data.formats import Record, arrow_rows
from clbench.data.spec import TaskSpec

DATA_DIR_VARIABLE = "CLBENCH_DATA_DIR"
_MOST_COLUMNS = 256


def data_folders(given: Sequence[str | Path]) -> list[Path]:
    """The folders that stand in for the hub: those given, or else those of the environment variable."""
    names = given or [name for name in os.environ.get(DATA_DIR_VARIABLE, "").split(os.pathsep) if name]
    folders = [Path(name).expanduser() for name in names]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"The data folder {folder} does not exist.")
    return folders


def hub_refusal(error: BaseException) -> str | None:
    """If `error` comes from the hub's denying access, as to a gated repository: its reason and the remedy."""
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError

    if not isinstance(error, HfHubHTTPError):  # transformers wraps the hub's errors in its own.
        return hub_refusal(error.__cause__) if error.__cause__ else None
    # The hub also answers 401 for a repository that does not exist.
    denied = error.response.status_code in (401, 403) and not isinstance(error, RepositoryNotFoundError)
    if not (isinstance(error, GatedRepoError) or (denied and error.server_message)):
        return None
    reason = " ".join((error.server_message or "It is gated").split()).rstrip(".")
    return (
        f'The hub refuses access: "{reason}." Ask for access on its page there, '
        "then log in with `hf auth login` or set HF_TOKEN."
    )


class HubSplit:
    def __init__(
        self,
        task: TaskSpec,
        split: str,
        data_dirs: Sequence[Path],
        also_wanted: Callable[[set[str]], set[str]] = lambda _: set(),
    ) -> None:
        """`also_wanted` picks further columns to read, from all that there are."""
        self.name = f"{task.hub} ({split})"
        self._task = task
        self._data = _from_folders(task, split, data_dirs) if data_dirs else _from_hub(task, split)
        self.class_names = {
            column.casefold(): feature.names
            for column, feature in (self._data.features or {}).items()
            if hasattr(feature, "names")
        }
        with _reaching(task):
            # Some streamed files tell their columns only with their first row.
            names = self._data.column_names or next(iter(self._data), ())
        self.columns = {column.casefold() for column in names}
        wanted = task.wanted_columns() | also_wanted(self.columns)
        self._wanted = [column for column in names if column.casefold() in wanted]

    def records(self, at_most: int | None) -> Iterator[Record]:
        """A streamed split gives its rows in order, for as long as they are asked for.

        Any other gives all, or a fixed random sample: several data sets have millions, grouped by label.
        """
        data = self._data
        with _reaching(self._task):
            data = data.select_columns(self._wanted)
            if at_most is not None and not self._task.streaming and len(data) > at_most:
                # RandomState, because its stream is frozen across NumPy versions.
                data = data.select(np.sort(np.random.RandomState(0).permutation(len(data))[:at_most]))
            for batch in data.with_format("arrow").iter(batch_size=1000):
                yield from arrow_rows(batch.rename_columns([name.casefold() for name in batch.column_names]))


def _from_folders(task: TaskSpec, split: str, data_dirs: Sequence[Path]) -> Any:
    relative = Path(str(task.hub), task.config or "", f"{split}.parquet")
    path = next((folder / relative for folder in data_dirs if (folder / relative).is_file()), None)
    if path is None:
        raise UserError(f"{relative} is not in the data folder ({', '.join(map(str, data_dirs))}).")
    return read_split(path)


def read_split(path: Path) -> Any:
    import datasets

    try:
        return datasets.Dataset(pq.read_table(path, memory_map=True), fingerprint="unused")
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}") from error


def _from_hub(task: TaskSpec, split: str) -> Any:
    import datasets
    from huggingface_hub import auth_check

    if Path(str(task.hub)).exists():  # datasets would read that folder, and the result would say "hub".
        raise UserError(f"The folder ./{task.hub} hides the hub's data set. To read it, give --data-dir .")
    options: dict[str, Any] = {"data_files": task.data_files} if task.data_files else {}
    if any(name.lower().endswith((".csv", ".tsv")) for name in task.data_files):
        # Otherwise `007` becomes 7 and `NA` null, and a column's type changes from chunk to chunk.
        options["converters"] = dict.fromkeys(range(_MOST_COLUMNS), str)
    with _reaching(task):
        try:
            return datasets.load_dataset(
                task.hub,
                task.config,
                split=split,
                revision=task.revision,
                streaming=task.streaming,
                **options,
            )
        except datasets.exceptions.DatasetNotFoundError as error:
            try:  # datasets drops the hub's reason, so the hub is asked again.
                auth_check(str(task.hub), repo_type="dataset")
            except Exception as reason:
                raise error from reason
            raise


@contextmanager
def _reaching(task: TaskSpec) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # datasets, the hub client and its HTTP library share no base class.
        if refusal := hub_refusal(error):
            raise UserError(f"Cannot load {task.hub}. {refusal} Or give a copy with --data-dir.") from error
        unreachable = isinstance(error, FileNotFoundError | ConnectionError)
        reason = "the hub cannot be reached, or does not serve it" if unreachable else first_line(error)
        raise UserError(
            f"Cannot load {task.hub} from Hugging Face: {reason.rstrip('.')}. "
            "Give a local copy with --data-dir, or try --stream topics or domains, which need no data set."
        ) from error
