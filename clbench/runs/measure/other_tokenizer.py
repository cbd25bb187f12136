"""Lets a checkpoint whose tokenizer differs from the base model's be scored on the very same text."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from more_itertools import sliced

from clbench.data.examples import Example, spooled
from clbench.data.selection import Rows
from clbench.kinds.base import Task
from clbench.models.model import Model
from clbench.results.language_modelling import WindowScores

_START_AND_END = ("bos_token", "eos_token")


def ordinary_tokens(tokenizer: Any) -> int:
    """A hash of the tokens that are not special, with their ids."""
    special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    return hash(frozenset(item for item in tokenizer.get_vocab().items() if item[1] not in special))


def window_cuts(task: Task) -> list[tuple[int, int, int]]:
    return [(window.document, window.text_bytes, len(window.tokens)) for window in task.eval]


def has_start_and_end_of(tokenizer: Any, base: Any) -> bool:
    """Whether `tokenizer` still has the start and end tokens of the tokenizer `base`, under the same ids."""
    return all(
        tokenizer.backend_tokenizer.token_to_id(token) == getattr(base, f"{role}_id")
        for role in _START_AND_END
        if (token := getattr(base, role))
    )


@contextmanager
def using_start_and_end_of(tokenizer: Any, base: Any) -> Iterator[None]:
    """Gives `tokenizer` the start and end tokens of the tokenizer `base` for a while.

    Chat training often makes the end of a turn the end-of-text token. No model expects that one around a
    plain text, so even unchanged weights would seem to have forgotten.
    """
    own = {role: getattr(tokenizer, role) for role in _START_AND_END}
    try:
        for role in _START_AND_END:
            setattr(tokenizer, role, getattr(base, role))
        yield
    finally:
        for role, token in own.items():
            setattr(tokenizer, role, token)


class Passage(NamedTuple):
    """The text of one of the base model's windows."""

    window: int
    title: str
    text: str
    ends_document: bool


def passages(rows: Rows, windows: Iterable[Example], end_token: int) -> Iterator[Passage]:
    """The text of the `windows` that were cut from `rows`. A document's last window ends in `end_token`."""
    by_document: dict[int, list[tuple[int, int, bool]]] = {}
    for number, window in enumerate(windows):
        facts = number, window.text_bytes, window.tokens[-1] == end_token
        by_document.setdefault(window.document, []).append(facts)
    for document, row in enumerate(rows):
        start, text = 0, row.text.encode()
        for number, size, is_last in by_document.get(document, []):
            yield Passage(number, row.title, text[start : start + size].decode(), is_last)
            start += size


def retokenised(task: Task, texts: Iterable[Passage], model: Model) -> Task:
    """`task` with `texts` in the tokens of `model`. An example's `document` numbers the base's window."""

    def pieces(passage: Passage) -> Iterator[Example]:
        tokens = model.tokenizer.encode(
            passage.text, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        if passage.ends_document:
            tokens.append(model.tokenizer.eos_token_id)
        # A passage is cut only where it must be, so that a token has as much context as under the base model.
        for piece in sliced(tuple(tokens), model.max_positions):
            yield Example(piece, task.info.index, document=passage.window)

    return replace(task, eval=spooled(piece for passage in texts for piece in pieces(passage)))


def in_base_windows(scores: Any, base: WindowScores) -> WindowScores:
    """The base model's scores `base`, with the losses from the `scores` of a `retokenised` task."""
    loss = np.bincount(scores.documents, scores.loss, minlength=len(base.loss))
    return base.model_copy(
        update={"loss": loss.round(6).tolist(), "loss_by_position": [], "right": scores.right}
    )
