"""Excel workbooks. The sheet and its header are found by the names of the wanted columns."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from clbench.config.errors import UserError, first_line
from clbench.data.compression import check_unpacked_size
from clbench.data.decoding import check_whole_size
from clbench.data.delimited import HEADER_SEARCH_LINES, best_header, column_names

_ROWS_OF_A_SHEET = 2**20
_ERROR = "e"  # The type of a cell such as #DIV/0!, which is no text and no class.
_NUMBER = "n"
_PERCENT = re.compile(r"0\.?(0*)%")
_DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, TypeError, ValueError)


def read_workbook(
    path: Path, required: str, wanted: Collection[str], notes: list[str]
) -> Iterator[dict[str, str]]:
    """The rows below the header, keyed by column name in lower case."""
    try:
        with path.open("rb") as file, closing(_open(path, file)) as book:
            sheet, top = _sheet_with(required, book, path, notes)
            line = best_header(path, [column_names(cells) for cells in top], required, wanted)
            names = column_names(top[line])
            if line:
                notes.append(f"{path}: row {line + 1} is the header, and the rows above it were skipped.")
            for cells in islice(_rows(sheet), line + 1, None):
                if any(cells) and column_names(cells) != names:  # Joined exports repeat their header.
                    yield dict.fromkeys(names, "") | dict(zip(names, cells, strict=False))
    except _DAMAGE as error:
        raise UserError(
            f"{path} is damaged, has a password, or is no Excel workbook: {first_line(error)}"
        ) from error


def _open(path: Path, file: Any) -> Any:
    import openpyxl  # It takes a quarter of a second, which other formats need not pay.

    size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    check_unpacked_size(path, size)
    check_whole_size(path, size)
    with warnings.catch_warnings(action="ignore"):  # They concern styles, which are not read.
        return openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)


def _sheet_with(column: str, book: Any, path: Path, notes: list[str]) -> tuple[Any, list[list[str]]]:
    """The one visible sheet that names the column, and its first rows."""
    tops = {
        sheet: list(islice(_rows(sheet), HEADER_SEARCH_LINES))
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    fitting = [sheet for sheet, top in tops.items() if any(column in column_names(cells) for cells in top)]
    if not fitting:
        first = next((cells for top in tops.values() for cells in top if any(cells)), [])
        raise UserError(
            f"{path} has no '{column}' column (its first row is {', '.join(first)[:80]!r}). "
            "Add a header that names it, or map it with `columns` in a stream file."
        )
    if len(fitting) > 1:
        raise UserError(
            f"{path} has a '{column}' column in several sheets: {', '.join(s.title for s in fitting)}. "
            "Save each as a file of its own."
        )
    if len(book.worksheets) > 1:
        notes.append(f"{path}: only the sheet '{fitting[0].title}' was read.")
    return fitting[0], tops[fitting[0]]


def _rows(sheet: Any) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs state too small a range, and rows outside it would be lost.
    for cells in islice(sheet.iter_rows(), _ROWS_OF_A_SHEET):
        yield ["" if cell.data_type == _ERROR else unescape(_as_text(cell)) for cell in cells]


def _as_text(cell: Any) -> str:
    if (value := cell.value) is None:
        return ""
    if isinstance(value, datetime):  # Excel stores a day as its midnight.
        return str(value).removesuffix(" 00:00:00")
    if cell.data_type == _NUMBER and (percent := _PERCENT.fullmatch(cell.number_format)):
        return f"{value:.{len(percent[1])}%}"  # Excel stores 15% as 0.15.
    if isinstance(value, float):  # It shows 15 digits, which hides the rounding of binary fractions.
        return f"{value:.15g}"
    return str(value)
