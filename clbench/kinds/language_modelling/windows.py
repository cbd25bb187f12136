"""Cuts documents into windows, tokenising no more than a capped run will use."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from clbench.data.examples import Example
from clbench.data.rows import Row

WINDOWS_PER_TURN = 4
"""Under a cap, documents take turns, so that one long book cannot be the whole sample."""

_CHARACTERS_PER_TOKEN = 16  # This errs on the high side, so that one piece is nearly always enough.
_UNSTABLE_TOKENS = 64  # Cutting a text can change how the words at the cut are tokenised.
_PIECE_CHARACTERS = 2**16  # A tokenizer takes over 100 bytes of memory for each character it is given.

Token = tuple[int, int]
"""Where it starts in the text, and its id."""


class WindowCutter:
    def __init__(self, tokenizer: Any, max_length: int, metadata_length: int) -> None:
        self._tokenizer = tokenizer
        self._body_length = max_length - 1  # BOS takes one place.
        self._metadata_length = metadata_length

    def cut(self, rows: Iterable[Row], task: int, cap: int | None) -> Iterator[Example]:
        """The windows of `rows`, as examples of the task numbered `task`; at most `cap`, if it is given."""
        documents = (self._windows(row, task, document, cap) for document, row in enumerate(rows))
        return chain.from_iterable(documents) if cap is None else islice(_in_turns(documents), cap)

    def _windows(self, row: Row, task: int, document: int, cap: int | None) -> Iterator[Example]:
        length, text = self._body_length, row.text
        # One window more than the cap is read, because it tells where the last one ends.
        wanted = None if cap is None else (cap + 1) * length
        tokens = chain(self._tokens(text, wanted), [(len(text), self._tokenizer.eos_token_id)])
        metadata = self.metadata("\n".join(filter(None, (row.title, row.abstract))))
        start, body = 0, list(islice(tokens, length))
        while body:
            # Windows share the text out by where their first tokens start, so no byte is counted twice.
            following = list(islice(tokens, length))
            end = following[0][0] if following else len(text)
            ids, size = tuple(token for _, token in body), len(text[start:end].encode())
            yield Example(ids, task, metadata=metadata, document=document, text_bytes=size)
            start, body = end, following

    def metadata(self, text: str) -> tuple[int, ...]:
        if not text or not self._metadata_length:
            return ()
        tokens = self._tokens(text + "\n", self._metadata_length)
        return tuple(token for _, token in islice(tokens, self._metadata_length))

    def _tokens(self, text: str, wanted: int | None) -> Iterator[Token]:
        """The tokens of the whole text, made a piece at a time. `wanted` is how many will likely be used.

        No kind of place is safe to cut for every tokenizer. So pieces overlap, and are joined where both give
        the same run of tokens, away from their edges. Where they do not, the piece is made longer instead.
        """
        edge, step = _UNSTABLE_TOKENS, _PIECE_CHARACTERS
        if wanted is not None:
            step = min(step, (wanted + edge) * _CHARACTERS_PER_TOKEN)
        start, end, given = 0, step, 0
        piece = self._encode(text, start, end)
        while end < len(text):
            if len(piece) > given + 3 * edge:
                yield from piece[given:-edge]
                given = len(piece) - edge
                restart, seam = piece[-3 * edge][0], piece[-2 * edge : -edge]
                following = self._encode(text, restart, end + step)
                if joint := next((i for i in range(edge, 4 * edge) if following[i - edge : i] == seam), None):
                    piece, start, end, given = following, restart, end + step, joint
                    continue
            end += end - start
            piece = self._encode(text, start, end)
        yield from piece[given:]

    def _encode(self, text: str, start: int, end: int) -> list[Token]:
        # A document that quotes a special token, such as <|endoftext|>, is still only text.
        encoded = self._tokenizer(
            text[start:end],
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        starts = (start + offset for offset, _ in encoded["offset_mapping"])
        return list(zip(starts, encoded["input_ids"], strict=True))


def _in_turns(documents: Iterable[Iterator[Example]]) -> Iterator[Example]:
    while documents:
        unfinished = []
        for windows in documents:
            turn = list(islice(windows, WINDOWS_PER_TURN))
            yield from turn
            if len(turn) == WINDOWS_PER_TURN:
                unfinished.append(windows)
        documents = unfinished
