"""One reader per file format. Each yields records: mappings from lower-case column name to cell."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from clbench.data.decoding import read_text
from clbench.data.delimited import read_delimited
from clbench.protocol.errors import UserError, first_line

MAX_JSON_LINE_CHARACTERS = 64 * 2**20

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Reading:
    """What to read from a file, and where to report on it."""

    required: str
    wanted: frozenset[str]
    encoding: str | None
    paragraphs: bool
    notes: list[str]


def read_records(path: Path, reading: Reading) -> Iterator[Record]:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise UserError(f"{path} is not in a format that clbench reads: {', '.join(READERS)}.")
    try:
        yield from reader(path, reading)
    except UnicodeError as error:
        raise UserError(
            f"{path} cannot be decoded ({error}). Save it as UTF-8, or give its `encoding` in a stream file."
        ) from error
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}") from error


def class_names(path: Path) -> dict[str, list[str]]:
    """The names of numbered labels by column, which `datasets` stores in the Parquet files that it writes."""
    if path.suffix.lower() != ".parquet":
        return {}
    try:
        features = json.loads(pq.read_schema(path).metadata[b"huggingface"])["info"]["features"]
        return {_column_name(column): kind["names"] for column, kind in features.items() if "names" in kind}
    except (KeyError, TypeError, ValueError):
        return {}


def _parquet(path: Path, reading: Reading) -> Iterator[Record]:
    # Buffered and without read-ahead, so that even one huge row group is never held whole.
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        names = file.schema_arrow.names
        columns = [name for name in names if _column_name(name) in reading.wanted]
        if reading.required not in map(_column_name, columns):
            columns = names  # The caller's message then lists what there is.
        for batch in file.iter_batches(batch_size=256, columns=columns, use_threads=False):
            yield from (_record(row, str(path)) for row in batch.to_pylist())


def _delimited(path: Path, reading: Reading) -> Iterator[Record]:
    text = read_text(path, reading.encoding, reading.notes)
    if text.strip():
        yield from read_delimited(path, text, reading.required, reading.wanted, reading.notes)


def _text(path: Path, reading: Reading) -> Iterator[Record]:
    lines = [line.rstrip() for line in read_text(path, reading.encoding, reading.notes).split("\n")]
    paragraphs = re.split(r"\n{2,}", "\n".join(lines).strip())
    if not reading.paragraphs and sum("\n" in paragraph for paragraph in paragraphs) > 2:
        reading.notes.append(
            f"{path} was read as one document per line. If its blank lines separate the documents, "
            "say `documents: paragraphs` in a stream file."
        )
    yield from ({reading.required: text} for text in (paragraphs if reading.paragraphs else lines) if text)


def _json_lines(path: Path, reading: Reading) -> Iterator[Record]:
    with path.open("rb") as file:
        encoding = reading.encoding or json.detect_encoding(file.read(4))
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_JSON_LINE_CHARACTERS), ""), 1):
            where = f"{path}, line {number}"
            if len(line) == MAX_JSON_LINE_CHARACTERS:
                raise UserError(f"{where} is over the limit of {MAX_JSON_LINE_CHARACTERS:,} characters.")
            if line.strip():
                advice = f"JSONL holds one whole record on each line, not {line.strip()[:40]!r}"
                value = _parse_json(line, where, advice + (" (rename it to .json)" if line[0] == "[" else ""))
                is_table = isinstance(value, list) and all(isinstance(row, dict) for row in value)
                yield from _json_records(value if is_table else [value], where, reading)


def _json(path: Path, reading: Reading) -> Iterator[Record]:
    text = read_text(path, reading.encoding, reading.notes).strip()
    if re.match(r"\{[^\n]*\}\s*\n\s*\{", text):  # `datasets` and others give JSONL this extension.
        yield from _json_lines(path, reading)
    elif text:
        value = _parse_json(text, str(path), "JSON allows no comments and no trailing commas")
        yield from _json_records(_json_rows(value, reading), str(path), reading)


def _parse_json(text: str, where: str, advice: str) -> Any:
    try:
        # Numbers stay as they were typed: a text of 1.50 is not 1.5.
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        raise UserError(
            f"{where}: invalid JSON at {line}column {error.colno}: {error.msg}. {advice}."
        ) from error
    except RecursionError as error:
        raise UserError(f"{where}: the JSON is nested too deeply.") from error


def _json_rows(value: Any, reading: Reading) -> list[Any]:
    """The rows of a list, of a table stored by column (as pandas writes it), or of a list in a wrapper."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    columns = {_column_name(name): cells for name, cells in value.items()}
    if isinstance(columns.get(reading.required), list | dict):
        cells = {
            name: dict(enumerate(column)) if isinstance(column, list) else column
            for name, column in columns.items()
            if isinstance(column, list | dict)
        }
        return [{name: column.get(row) for name, column in cells.items()} for row in cells[reading.required]]
    lists = [item for item in value.values() if isinstance(item, list)]
    return lists[0] if len(lists) == 1 and reading.required not in columns else [value]


def _json_records(rows: list[Any], where: str, reading: Reading) -> Iterator[Record]:
    for row in rows:
        if isinstance(row, dict):
            yield _record(row, where)
        elif isinstance(row, str) or row is None:
            yield {reading.required: row}
        else:
            raise UserError(f'{where}: expected records such as {{"{reading.required}": "..."}}.')


def _record(row: dict[str, Any], where: str) -> Record:
    record = {_column_name(name): cell for name, cell in row.items()}
    if len(record) < len(row):
        raise UserError(f"{where}: two columns differ only in letter case or spacing: {', '.join(row)}.")
    return record


def _column_name(name: str) -> str:
    return name.strip().casefold()


READERS: dict[str, Callable[[Path, Reading], Iterator[Record]]] = {
    ".parquet": _parquet,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _text,
}
