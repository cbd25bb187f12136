"""One reader per file format. Each yields records: mappings from lower-case column name to cell."""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import jmespath
import pyarrow as pa
import pyarrow.parquet as pq

from clbench.config.errors import UserError, first_line
from clbench.data.compression import CODECS, format_of, open_bytes
from clbench.data.decoding import read_structured, read_text
from clbench.data.delimited import header_names, read_delimited
from clbench.data.headings import title_and_text
from clbench.data.spreadsheet import read_workbook

MAX_JSON_LINE_CHARACTERS = 64 * 2**20
MARKDOWN = (".md", ".markdown")
_ROWS_TO_FIND_COLUMNS = 1000
_BY_COLUMN = (".parquet", ".arrow")
_READ_OUT_OF_ORDER = (*_BY_COLUMN, ".xlsx")

Record = Mapping[str, Any]


class _PlacedRecord(dict[str, Any]):
    place: str
    """Where in its file it is, for messages."""


class _Number(str):
    """A JSON number as it was typed, because a text of 1.50 is not 1.5."""


_Number.__name__ = "str"  # JMESPath tells the type of a value by the name of its class.
_JSON = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=lambda _: None, strict=False)


def with_numbers(cell: Any) -> Any:
    """A cell whose numbers are numbers again, as the arguments of a tool call need them."""
    if isinstance(cell, dict):
        return {key: with_numbers(value) for key, value in cell.items()}
    if isinstance(cell, list):
        return list(map(with_numbers, cell))
    if isinstance(cell, _Number):
        with suppress(ValueError):  # Python refuses to read an integer of thousands of digits.
            return json.loads(cell)
    return cell


@dataclass(frozen=True)
class Reading:
    """What to read from a file, and where to report on it."""

    required: str
    wanted: frozenset[str]
    encoding: str | None
    documents: str
    """What a text file holds: `lines` or `paragraphs` as documents, or one as `files` do."""
    notes: list[str]
    format: str | None = None
    """In place of the one that the file's name gives."""
    rows: str | None = None
    """A JMESPath expression that picks the records out of each JSON value."""


def read_records(path: Path, reading: Reading) -> Iterator[Record]:
    with _opening(path, reading):
        yield from READERS[reading.format or format_of(path)](path, reading)


def columns_of(path: Path, reading: Reading) -> set[str]:
    """From as little of the file as its format allows. An empty table has none."""
    form = reading.format or format_of(path)
    if form in MARKDOWN or (form == ".txt" and reading.documents == "files"):
        return {"title", reading.required}
    if form in _BY_COLUMN:
        has_rows = next(read_records(path, reading), None) is not None
        return set(map(_column_name, _schema(path, form).names)) if has_rows else set()
    if READERS.get(form) is not _delimited:
        records = islice(read_records(path, reading), _ROWS_TO_FIND_COLUMNS)
        return {column for record in records for column in record}
    with _opening(path, reading):
        text = read_structured(path, reading.encoding, reading.notes).strip()
    names = header_names(path, text, reading.required, reading.wanted) if text else []
    return set(names) if "\n" in text else set()


@contextmanager
def _opening(path: Path, reading: Reading) -> Iterator[None]:
    if (form := reading.format or format_of(path)) not in READERS:
        raise UserError(f"{path} is not in a format that clbench reads: {', '.join(READERS)}.")
    if reading.rows and READERS[form] not in (_json, _json_lines):
        raise UserError(f"`rows` picks records out of JSON, which {path} is not.")
    if form in _READ_OUT_OF_ORDER and path.suffix.lower() in CODECS:
        raise UserError(f"{path} cannot be read while it is compressed. Unpack it.")
    try:
        yield
    except UnicodeError as error:
        raise UserError(
            f"{path} cannot be decoded ({error}). Save it as UTF-8, or give its `encoding` in a stream file."
        ) from error
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path}: {first_line(error)}") from error


def class_names(path: Path) -> dict[str, list[str]]:
    """The names of numbered labels by column, which `datasets` stores in the files that it writes."""
    if path.suffix.lower() not in _BY_COLUMN:
        return {}
    try:
        schema = _schema(path, path.suffix.lower())
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {_column_name(column): kind["names"] for column, kind in features.items() if "names" in kind}
    except (KeyError, TypeError, ValueError):
        return {}


def _schema(path: Path, form: str) -> Any:
    return pq.read_schema(path) if form == ".parquet" else _arrow_batches(path).schema


def arrow_rows(batch: Any) -> list[dict[str, Any]]:
    """Arrow gives each object in a column the keys of all the others, with null. Those are taken out."""

    def without_nulls(cell: Any) -> Any:
        if isinstance(cell, dict):
            return {key: without_nulls(value) for key, value in cell.items() if value is not None}
        return list(map(without_nulls, cell)) if isinstance(cell, list) else cell

    rows = batch.to_pylist()
    for name in (field.name for field in batch.schema if pa.types.is_nested(field.type)):
        for row in rows:
            row[name] = without_nulls(row[name])
    return rows


def _parquet(path: Path, reading: Reading) -> Iterator[Record]:
    # Buffered and without read-ahead, so that even one huge row group is never held whole.
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        columns = _columns_to_read(file.schema_arrow.names, reading)
        for batch in file.iter_batches(batch_size=256, columns=columns, use_threads=False):
            yield from (_record(row, str(path)) for row in arrow_rows(batch))


def _arrow(path: Path, reading: Reading) -> Iterator[Record]:
    for batch in _arrow_batches(path):
        batch = batch.select(_columns_to_read(batch.schema.names, reading))
        batch.validate(full=True)  # The reader trusts a file's offsets, and damaged ones would crash it.
        for start in range(0, len(batch), 256):
            yield from (_record(row, str(path)) for row in arrow_rows(batch.slice(start, 256)))


def _arrow_batches(path: Path) -> Any:
    """`datasets` writes Arrow's stream format, and most other programs its file format."""
    source = pa.memory_map(str(path))
    if source.read_at(6, 0) != b"ARROW1":
        return pa.ipc.open_stream(source)
    file = pa.ipc.open_file(source)
    return pa.RecordBatchReader.from_batches(file.schema, map(file.get_batch, range(file.num_record_batches)))


def _columns_to_read(names: list[str], reading: Reading) -> list[str]:
    """All of them if the required one is missing, so that the caller's message lists what there is."""
    columns = [name for name in names if _column_name(name) in reading.wanted]
    return columns if reading.required in map(_column_name, columns) else names


def _workbook(path: Path, reading: Reading) -> Iterator[Record]:
    return read_workbook(path, reading.required, reading.wanted, reading.notes)


def _document(path: Path, reading: Reading) -> Iterator[Record]:
    title, text = title_and_text(read_text(path, reading.encoding, reading.notes))
    yield {"title": title, reading.required: text}


def _delimited(path: Path, reading: Reading) -> Iterator[Record]:
    text = read_structured(path, reading.encoding, reading.notes)
    if text.strip():
        yield from read_delimited(path, text, reading.required, reading.wanted, reading.notes)


def _text(path: Path, reading: Reading) -> Iterator[Record]:
    if reading.documents == "files":
        yield from _document(path, reading)
        return
    by_paragraph = reading.documents == "paragraphs"
    lines = [line.rstrip() for line in read_text(path, reading.encoding, reading.notes).split("\n")]
    paragraphs = re.split(r"\n{2,}", "\n".join(lines).strip("\n"))
    if not by_paragraph and sum("\n" in paragraph for paragraph in paragraphs) > 2:
        reading.notes.append(
            f"{path} was read as one document per line. If its blank lines separate the documents, "
            "say `documents: paragraphs` in a stream file."
        )
    yield from ({reading.required: text} for text in (paragraphs if by_paragraph else lines) if text)


def _json_lines(path: Path, reading: Reading) -> Iterator[Record]:
    with open_bytes(path) as file:
        encoding = reading.encoding or json.detect_encoding(file.read(4))
    with io.TextIOWrapper(open_bytes(path), encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_JSON_LINE_CHARACTERS), ""), 1):
            where = f"{path}, line {number}"
            if len(line) == MAX_JSON_LINE_CHARACTERS:
                raise UserError(f"{where} is over the limit of {MAX_JSON_LINE_CHARACTERS:,} characters.")
            if line.strip():
                advice = f"JSONL holds one whole record on each line, not {line.strip()[:40]!r}"
                value = _parse_json(line, where, advice + (" (rename it to .json)" if line[0] == "[" else ""))
                value = _picked(value, where, reading)
                is_table = isinstance(value, list) and all(isinstance(row, dict) for row in value)
                for record in map(
                    _PlacedRecord, _json_records(value if is_table else [value], where, reading)
                ):
                    record.place = f"line {number}"
                    yield record


def _json(path: Path, reading: Reading) -> Iterator[Record]:
    text = read_structured(path, reading.encoding, reading.notes).strip()
    if re.match(r"\{[^\n]*\}\s*\n\s*\{", text):  # `datasets` and others give JSONL this extension.
        yield from _json_lines(path, reading)
    elif text:
        value = _parse_json(text, str(path), "JSON allows no comments and no trailing commas")
        yield from _json_records(_json_rows(_picked(value, str(path), reading), reading), str(path), reading)


def _picked(value: Any, where: str, reading: Reading) -> Any:
    if not reading.rows:
        return value
    try:
        picked = jmespath.search(reading.rows, value)
    except (ValueError, TypeError) as error:
        raise UserError(f"{where}: `rows` fails on it: {first_line(error)[:200]}") from error
    if picked is None:
        raise UserError(f"{where}: `rows` ({reading.rows}) finds nothing in it.")
    return picked


def _parse_json(text: str, where: str, advice: str) -> Any:
    try:
        return _JSON.decode(text)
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
        # JMESPath cannot copy a value from outside a list into its items, so one value fills its column.
        constants = columns if reading.rows else {}
        rows = cells[reading.required]
        return [constants | {name: column.get(row) for name, column in cells.items()} for row in rows]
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
    ".arrow": _arrow,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _delimited,
    ".tsv": _delimited,
    ".xlsx": _workbook,
    ".txt": _text,
    **dict.fromkeys(MARKDOWN, _document),
}
