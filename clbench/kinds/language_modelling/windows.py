"""Cuts documents into windows, tokenising no more than a capped run will use."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any

from clbench.data.examples import Example
from clbench.data.rows import Row

WINDOWS_PER_TURN = 4
"""Under a cap, documents take turns, so that one long book cannot be the whole sample."""

_GENEROUS_CHARACTERS_PER_TOKEN = 16
_UNSTABLE_TOKENS = 64  # Cutting a text can change how its last word is tokenised.


class WindowCutter:
    def __init__(self, tokenizer: Any, max_length: int, metadata_length: int) -> None:
        self._tokenizer = tokenizer
        self._body_length = max_length - 1  # BOS takes one place.
        self._metadata_length = metadata_length

    def cut(self, rows: Iterable[Row], task: int, cap: int | None) -> Iterator[Example]:
        documents = (self._windows(row, task, document, cap) for document, row in enumerate(rows))
        return chain.from_iterable(documents) if cap is None else islice(_in_turns(documents), cap)

    def _windows(self, row: Row, task: int, document: int, cap: int | None) -> Iterator[Example]:
        limit = None if cap is None else cap * self._body_length + 1
        tokens, starts = self._encode(row.text, limit)
        tokens.append(self._tokenizer.eos_token_id)
        # Windows share the text out by where their first tokens start, so no byte is counted twice.
        cuts = [0, *[*starts, len(row.text)][self._body_length :: self._body_length], len(row.text)]
        metadata = self.metadata("\n".join(filter(None, (row.title, row.abstract))))
        for number, (start, end) in enumerate(islice(pairwise(cuts), cap)):
            body = tokens[number * self._body_length : (number + 1) * self._body_length]
            size = len(row.text[start:end].encode())
            yield Example(tuple(body), task, metadata=metadata, document=document, text_bytes=size)

    def metadata(self, text: str) -> tuple[int, ...]:
        if not text or not self._metadata_length:
            return ()
        tokens, _ = self._encode(text + "\n", self._metadata_length)
        return tuple(tokens[: self._metadata_length])

    def _encode(self, text: str, limit: int | None) -> tuple[list[int], list[int]]:
        """Token ids and where each starts: all of them, or at least the first `limit`."""
        head = text if limit is None else text[: (limit + _UNSTABLE_TOKENS) * _GENEROUS_CHARACTERS_PER_TOKEN]
        # A document that quotes a special token, such as <|endoftext|>, is still only text.
        encoded = self._tokenizer(
            head,
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        if limit and len(head) < len(text) and len(encoded["input_ids"]) < limit + _UNSTABLE_TOKENS:
            return self._encode(text, None)
        return encoded["input_ids"], [start for start, _ in encoded["offset_mapping"]]


def _in_turns(documents: Iterable[Iterator[Example]]) -> Iterator[Example]:
    while documents:
        unfinished = []
        for windows in documents:
            turn = list(islice(windows, WINDOWS_PER_TURN))
            yield from turn
            if len(turn) == WINDOWS_PER_TURN:
                unfinished.append(windows)
        documents = unfinished
