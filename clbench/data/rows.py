"""A row: one document, labelled text or conversation, the same whatever format it came in."""

import hashlib
import re
import unicodedata
from typing import Any, NamedTuple

from clbench.data.decoding import trimmed, unix_line_ends

_ALWAYS_HASHED = ("text", "title", "abstract", "pair", "label")
_WHOLE_WORDS = re.compile(r"\S.{0,65536}\S*", re.DOTALL)


class Row(NamedTuple):
    text: str
    title: str = ""
    abstract: str = ""
    pair: str = ""
    label: str = ""
    answer: str = ""
    """Generation: the right answers as a JSON list. `text` is then the turns before them, as JSON."""
    headline: str = ""
    """Generation: the score that counts, if the stream names one."""
    details: str = ""
    """Generation: the turns' weights and the answer's reasoning and tool calls, as JSON, if there are any."""

    def key(self) -> int:
        """Identifies the text, whatever its case and spacing. Sorting by it is the fixed shuffle."""
        content, gap = hashlib.sha256(), ""
        # In pieces, because a list of a long document's words takes ten times its memory.
        for piece in _WHOLE_WORDS.finditer(f"{self.text}\0{self.pair}"):
            content.update((gap + " ".join(piece[0].casefold().split())).encode())
            gap = " "
        return int.from_bytes(content.digest()[:8])

    def digest(self) -> bytes:
        """Identifies the exact content. Any further part counts only if filled, so it changes no old hash."""
        parts = self._asdict()
        cells = [parts.pop(name) for name in _ALWAYS_HASHED]
        cells += [f"{name}={cell}" for name, cell in parts.items() if cell]
        return hashlib.sha256("\0".join(cells).encode()).digest()


def clean_text(cell: Any, keep_indent: bool = False) -> str:
    """A cell as text, without the differences that come from the system that saved it.

    A text of several lines always keeps the indentation of its first, since code needs it.
    """
    if cell is None or cell != cell:  # NaN is how pandas writes a missing value.
        return ""
    if isinstance(cell, list | dict):
        raise ValueError(f"holds a {type(cell).__name__}, not text")
    text = cell.decode() if isinstance(cell, bytes) else str(cell)
    # JSON can hold half an emoji (a lone surrogate), which no tokenizer accepts.
    text = text.encode(errors="ignore").decode().replace("\0", "")
    return trimmed(unicodedata.normalize("NFC", unix_line_ends(text)), keep_indent)
