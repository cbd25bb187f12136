"""Mends corpora whose rows are not plain documents."""

import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from clbench.config.errors import UserError
from clbench.data.formats import Record
from clbench.data.rows import clean_text
from clbench.data.spec import TaskSpec
from clbench.data.spool import Spool

_WORDS_IN_A_LONG_TITLE = 4
"""A text that opens with a title of this many words repeats it, and does not merely begin alike."""


def without_title(text: str, title: str) -> str:
    """`text` without a heading that repeats `title`. A short title that opens a sentence is no heading."""
    words = title.split()
    found = re.match(r"\s+".join(map(re.escape, words)) + r"(?!\w)([ \t]*[\n.:]?)\s*", text, re.IGNORECASE)
    if not words or not found:
        return text
    set_apart = found[1].strip(" \t") or title[-1] in ".?!" or found.end() == len(text)
    long = len(words) >= _WORDS_IN_A_LONG_TITLE and not text[found.end() :][:1].islower()
    return text[found.end() :] if set_apart or (long and found[1]) else text


def join_blocks(blocks: Iterable[Record], task: TaskSpec, at_most: int | None) -> Iterator[Record]:
    """The first `at_most` documents, each from its rows in order, a line to a row.

    Reading stops at the next document, unless the rows so far show that documents are interleaved.
    """
    assert task.blocks is not None
    identifier, order, text_columns = task.blocks.document, task.blocks.order, task.columns.text
    places: dict[str, array[float]] = {}  # For each document: order, position in the spool, order, ...

    def kept() -> Iterator[dict[str, str]]:
        previous, interleaved, position = None, False, 0
        for block in blocks:
            if not (document := clean_text(block.get(identifier))):
                raise UserError(f"Task '{task.name}': a row has no '{identifier}'.")
            interleaved |= document != previous and document in places
            previous = document
            if document not in places and len(places) == at_most:
                if interleaved:
                    continue
                return
            if any(block.get(column) for column in text_columns):
                # Title and abstract repeat in every row, so they are kept from the first alone.
                columns = text_columns if document in places else task.columns.wanted()
                places.setdefault(document, array("d")).extend([_number(block.get(order), task), position])
                position += 1
                yield {column: clean_text(block.get(column)) for column in columns}

    spool = Spool(kept())
    for pairs in places.values():
        orders, positions = np.reshape(pairs, (-1, 2)).T
        rows = [spool[int(position)] for position in positions[np.argsort(orders, kind="stable")]]
        texts = {column: "\n".join(filter(None, (row[column] for row in rows))) for column in text_columns}
        yield spool[int(positions[0])] | texts


def _number(cell: Any, task: TaskSpec) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"Task '{task.name}': the order of a block must be a number, not {cell!r:.40}."
        ) from error
