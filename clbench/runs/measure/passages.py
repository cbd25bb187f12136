"""The text of the base model's windows, so that a model with another tokenizer can read the very same."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from more_itertools import sliced

from clbench.data.examples import Example, spooled
from clbench.data.selection import Rows
from clbench.kinds.base import Predictor, Task
from clbench.kinds.language_modelling.kind import LanguageModelling
from clbench.results.language_modelling import WindowScores


class Passage(NamedTuple):
    window: int
    title: str
    text: str
    ends_document: bool


def passages(rows: Rows, windows: Iterable[Example], end_token: int) -> Iterator[Passage]:
    """Document by document. A document's windows follow each other from its start."""
    by_document: dict[int, list[tuple[int, int, bool]]] = {}
    for number, window in enumerate(windows):
        facts = number, window.text_bytes, window.tokens[-1] == end_token
        by_document.setdefault(window.document, []).append(facts)
    for document, row in enumerate(rows):
        start, text = 0, row.text.encode()
        for number, size, is_last in by_document.get(document, []):
            yield Passage(number, row.title, text[start : start + size].decode(), is_last)
            start += size


def score_passages(
    kind: LanguageModelling,
    predictor: Predictor,
    task: Task,
    texts: Iterable[Passage],
    base: WindowScores,
    advance: Callable[[int], None],
) -> WindowScores:
    """`base`, with the loss of `kind`'s model on each window's text in its own tokens."""
    tokenizer: Any = kind.model.tokenizer

    def pieces(passage: Passage) -> Iterator[Example]:
        tokens = tokenizer.encode(
            passage.text, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        tokens += [tokenizer.eos_token_id] * passage.ends_document
        # Cut only where the model must, so that it has the same text before it as the base model had.
        for piece in sliced(tuple(tokens), kind.model.max_positions):
            yield Example(piece, task.info.index, document=passage.window)

    examples = spooled(piece for passage in texts for piece in pieces(passage))
    settings, longest = kind.settings, max(len(example.tokens) for example in examples)
    kind.settings = settings.model_copy(update={"max_length": longest})
    scores = kind.score(predictor, [Task(task.info, task.train, examples)], lambda _: None)[task.info.name]
    kind.settings = settings
    advance(len(base.loss))
    loss = np.bincount(scores.documents, scores.loss, minlength=len(base.loss))
    return base.model_copy(update={"loss": loss.round(6).tolist(), "loss_by_position": []})
