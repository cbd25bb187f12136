"""Bytes to text, for the formats that are read whole."""

import re
from pathlib import Path

from bs4.dammit import UnicodeDammit

from clbench.config.errors import UserError
from clbench.data.compression import open_bytes

MAX_WHOLE_FILE_BYTES = 512 * 2**20
_CODE_FENCE = re.compile(r"\A\s*```\w*\n(.*\n)```\s*\Z", re.DOTALL)


def read_text(path: Path, encoding: str | None, notes: list[str]) -> str:
    """The file's text with Unix line ends, from UTF-8, UTF-16 or cp1252 unless `encoding` names another."""
    check_whole_size(path, path.stat().st_size)
    with open_bytes(path) as file:
        raw = file.read(MAX_WHOLE_FILE_BYTES + 1)
    check_whole_size(path, len(raw))  # A compressed file tells its size only as it is unpacked.
    if not raw:
        return ""
    text = raw.decode(encoding) if encoding else _decode(raw, path, notes)
    # UTF-16 without a byte-order mark and binary files both decode "successfully", into many NULs.
    if text is None or text.count("\0") > len(text) / 10:
        raise UserError(
            f"{path} is not UTF-8, cp1252, or UTF-16 with a byte-order mark. "
            "Save it as UTF-8, or give its `encoding` in a stream file."
        )
    return unix_line_ends(text.removeprefix("\ufeff"))


def read_structured(path: Path, encoding: str | None, notes: list[str]) -> str:
    """A table, JSON or YAML, without the code fence that it has if it was copied from a chat or a page."""
    return _CODE_FENCE.sub(r"\1", read_text(path, encoding, notes))


def check_whole_size(path: Path, size: int) -> None:
    if size > MAX_WHOLE_FILE_BYTES:
        raise UserError(
            f"{path} is over {MAX_WHOLE_FILE_BYTES // 2**20} MB, the limit for a format that is read whole. "
            "Save it as JSONL or Parquet, which have no limit."
        )


def unix_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def trimmed(text: str, keep_indent: bool = False) -> str:
    """Without the space around it, apart from the indentation of the first of several lines.

    `keep_indent` keeps that of a single line too. One space is padding, and never indentation.
    """
    body = text.strip()
    if not body or not text[0].isspace() or not (keep_indent or "\n" in body):
        return body
    indent = text[: len(text) - len(text.lstrip())].rpartition("\n")[2]
    return body if indent == " " or indent.strip(" \t") else indent + body


def _decode(raw: bytes, path: Path, notes: list[str]) -> str | None:
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"])
    if decoded.original_encoding == "cp1252":
        notes.append(
            f"{path} is not valid UTF-8, so it was read as cp1252. A stream file can set `encoding`."
        )
    # Any other encoding is a statistical guess, and those misread silently.
    certain = str(decoded.original_encoding).startswith(("utf-", "cp1252"))
    return decoded.unicode_markup if certain and not decoded.contains_replacement_characters else None
