"""CSV and TSV. The header and the separator are found by the names of the wanted columns, never guessed."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from clbench.config.errors import UserError
from clbench.data.decoding import MAX_WHOLE_FILE_BYTES, trimmed

HEADER_SEARCH_LINES = 50
_LINES_IN_A_SUSPECT_CELL = 10
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # In a one-column file a comma is part of the text.


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def read_delimited(
    path: Path, text: str, required: str, wanted: Collection[str], notes: list[str]
) -> list[dict[str, str]]:
    """The rows below the header, keyed by column name in lower case."""
    header = _find_header(path, text, required, wanted)
    body = "".join(text.split("\n", header.line)[header.line :])
    if header.line > 1:
        notes.append(f"{path}: line {header.line} is the header, and the lines above it were skipped.")
    try:
        rows = dict(_rows(path, body, header, literal_quotes=False))
    except csv.Error as error:
        # Tab-separated and one-column files are often written with no quoting at all.
        if header.separator not in ("\t", _NO_SEPARATOR):
            raise UserError(f"{path}, {error}. Double each quote inside a quoted cell.") from error
        notes.append(f"{path}, {error}, so all quotes in the file were read as part of the text.")
        return [row for _, row in _rows(path, body, header, literal_quotes=True)]
    _check_for_stray_quotes(path, rows, header, notes)
    return list(rows.values())


def header_names(path: Path, text: str, required: str, wanted: Collection[str]) -> list[str]:
    return _find_header(path, text, required, wanted).names


def best_header(path: Path, candidates: list[list[str]], required: str, wanted: Collection[str]) -> int:
    """A title above the table may say "Text" too; the real header names the most columns."""
    names = max(candidates, key=lambda names: (required in names, len(set(names) & set(wanted))))
    for name in wanted:
        if names.count(name) > 1:
            raise UserError(f"{path} has more than one '{name}' column. Keep one.")
    return candidates.index(names)


def _check_for_stray_quotes(
    path: Path, rows: dict[int, dict[str, str]], header: _Header, notes: list[str]
) -> None:
    """Two stray quotes make one valid cell of all the rows between them."""
    spans = {
        line: cell.count("\n") + 1
        for line, row in rows.items()
        for cell in row.values()
        if "\n" in cell and _could_be_rows(cell, header)
    }
    unusual = len(spans) <= len(rows) / 2
    if not spans or not (unusual or header.separator == "\t"):
        return
    line = max(spans, key=spans.__getitem__)
    doubt = f"{path}, line {line}: a quoted cell spans {spans[line]} lines."
    if unusual and spans[line] >= max(_LINES_IN_A_SUSPECT_CELL, len(rows) / 2):
        raise UserError(
            f"{doubt} If those are rows, remove the stray quote. If it is one text, save the file as JSONL."
        )
    notes.append(f"{doubt} If those are rows, its quotes are stray.")


def _could_be_rows(cell: str, header: _Header) -> bool:
    if header.separator in ("\t", _NO_SEPARATOR):
        return header.separator == _NO_SEPARATOR or "\t" in cell
    between = cell.split("\n")[1:-1]
    return bool(between) and all(line.count(header.separator) == len(header.names) - 1 for line in between)


def _find_header(path: Path, text: str, required: str, wanted: Collection[str]) -> _Header:
    csv.field_size_limit(MAX_WHOLE_FILE_BYTES)
    lines = text.split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES]
    candidates = [
        _Header(number, separator if len(cells) > 1 else _NO_SEPARATOR, column_names(cells))
        for number, line in enumerate(lines, 1)
        for separator in _SEPARATORS
        if required
        in column_names(cells := next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    ]
    if not candidates:
        first = next((line for line in lines if line.strip()), "")
        raise UserError(
            f"{path} has no '{required}' column (its first line is {first[:80]!r}). "
            "Add a header that names it, or map it with `columns` in a stream file."
        )
    return candidates[best_header(path, [candidate.names for candidate in candidates], required, wanted)]


def column_names(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in _trimmed(cells)]


def _trimmed(cells: list[str]) -> list[str]:
    """The cells without the empty ones that trailing separators leave."""
    cells = list(map(trimmed, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rows(
    path: Path, body: str, header: _Header, literal_quotes: bool
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row after the number of the line on which it starts."""
    if not literal_quotes:
        # Strict parsing catches an unclosed quote, but would also refuse a space after a closing one.
        separator = re.escape(header.separator)
        body = re.sub(
            rf'((?:^|(?<={separator})) *+"(?:[^"]++|"")*+") *+(?={separator}|$)', r"\1", body, flags=re.M
        )
    reader = csv.reader(
        io.StringIO(body),
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if literal_quotes else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    line = header.line + 1
    try:
        for cells in map(_trimmed, reader):
            if len(cells) > len(header.names):
                raise UserError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {len(header.names)}. "
                    f"Put quotes around a text that contains {header.separator!r}."
                )
            if cells and column_names(cells) != header.names:  # Joined exports repeat their header.
                yield line, dict.fromkeys(header.names, "") | dict(zip(header.names, cells, strict=False))
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: a quote is not closed where its cell ends") from error
