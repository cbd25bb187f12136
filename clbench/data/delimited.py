"""CSV and TSV. The header and the separator are found by the names of the wanted columns, never guessed."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from clbench.data.decoding import MAX_WHOLE_FILE_BYTES
from clbench.protocol.errors import UserError

HEADER_SEARCH_LINES = 50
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
    csv.field_size_limit(MAX_WHOLE_FILE_BYTES)
    header = _find_header(path, text, required, wanted)
    body = "".join(text.split("\n", header.line)[header.line :])
    if header.line > 1:
        notes.append(f"{path}: line {header.line} is the header, and the lines above it were skipped.")
    try:
        rows = list(_rows(path, body, header, literal_quotes=False))
    except csv.Error as error:
        # Tab-separated and one-column files are often written with no quoting at all.
        if header.separator not in ("\t", _NO_SEPARATOR):
            raise UserError(f"{path}, {error}. Double each quote inside a quoted cell.") from error
        notes.append(f"{path}, {error}, so all quotes in the file were read as part of the text.")
        return list(_rows(path, body, header, literal_quotes=True))
    if header.separator == "\t" and any(
        "\n" in cell and "\t" in cell for row in rows for cell in row.values()
    ):
        notes.append(
            f"{path}: a quoted cell holds tabs and line breaks. If those are rows, its quotes are stray."
        )
    return rows


def _find_header(path: Path, text: str, required: str, wanted: Collection[str]) -> _Header:
    lines = text.split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES]
    candidates = [
        _Header(number, separator if len(cells) > 1 else _NO_SEPARATOR, _names(cells))
        for number, line in enumerate(lines, 1)
        for separator in _SEPARATORS
        if required in _names(cells := next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    ]
    if not candidates:
        first = next((line for line in lines if line.strip()), "")
        raise UserError(
            f"{path} has no '{required}' column (its first line is {first[:80]!r}). "
            "Add a header that names it, or map it with `columns` in a stream file."
        )
    # A title above the table may say "Text" too; the real header names the most columns.
    header = max(candidates, key=lambda candidate: len(set(candidate.names) & set(wanted)))
    for name in wanted:
        if header.names.count(name) > 1:
            raise UserError(f"{path} has more than one '{name}' column. Keep one.")
    return header


def _names(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in _trimmed(cells)]


def _trimmed(cells: list[str]) -> list[str]:
    """The cells without the empty ones that trailing separators leave."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rows(path: Path, body: str, header: _Header, literal_quotes: bool) -> Iterator[dict[str, str]]:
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
            if cells and _names(cells) != header.names:  # Joined exports repeat their header.
                yield dict.fromkeys(header.names, "") | dict(zip(header.names, cells, strict=False))
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: a quote is not closed where its cell ends") from error
