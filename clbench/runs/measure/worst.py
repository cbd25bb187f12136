"""Picks the documents and conversations that got worst."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from clbench.results.answers import AnswerLine, read_answers
from clbench.results.change import ANSWER_QUANTITIES, BITS_PER_BYTE, PERPLEXITY
from clbench.results.measured import MeasuredResult
from clbench.results.worst import WorstText
from clbench.runs.measure.other_tokenizer import Passage

MOST = 5
"""How many are picked from each task or general text, under each checkpoint."""


def worst_texts(
    result: MeasuredResult, passages: Callable[[str], Iterable[Passage]], folder: Path
) -> Iterator[WorstText]:
    """Picks them by the scores of `result`. `passages` gives a text by name, and `folder` has the answers."""
    for stage in range(1, len(result.stages)):
        for name in result.scores[0]:
            if name in result.headlines:
                yield from _worst_answers(result, stage, name, read_answers(folder))
            else:
                yield from _worst_documents(result, stage, name, passages(name))


def _worst_documents(
    result: MeasuredResult, stage: int, name: str, texts: Iterable[Passage]
) -> Iterator[WorstText]:
    """By the rise in loss per token, over a document's scored windows."""
    old, new, stage_name = result.scores[0][name], result.scores[stage][name], result.stages[stage].name
    in_bits = stage_name in result.other_tokenizer
    documents, rises = np.array(old.documents), np.subtract(new.loss, old.loss)
    sizes = np.maximum(np.bincount(documents, old.text_bytes if in_bits else old.tokens), 1)
    before, after = (np.bincount(documents, of.loss) / sizes for of in (old, new))
    chosen = [row for row in np.argsort(before - after, kind="stable")[:MOST] if after[row] > before[row]]
    windows = [int(np.where(documents == row, rises, -np.inf).argmax()) for row in chosen]
    found = {passage.window: passage for passage in texts if passage.window in windows}
    for row, window in zip(chosen, windows, strict=True):
        was, now = (of[row] / math.log(2) if in_bits else math.exp(of[row]) for of in (before, after))
        yield WorstText(
            stage=stage_name,
            name=name,
            row=int(row),
            quantity=BITS_PER_BYTE if in_bits else PERPLEXITY,
            before=was,
            after=now,
            text=found[window].text,
            title=found[window].title,
        )


def _worst_answers(
    result: MeasuredResult, stage: int, name: str, lines: Iterable[AnswerLine]
) -> Iterator[WorstText]:
    """By the fall in the score that counts, and then by the rise in the right answer's loss."""
    old, new, headline = result.scores[0][name], result.scores[stage][name], result.headlines[name]
    before, after = old.samples(headline).values, new.samples(headline).values
    order = np.lexsort((np.subtract(old.loss, new.loss) / old.tokens, after - before))
    chosen = [int(row) for row in order[:MOST] if after[row] < before[row]]
    found = {line.row: line for line in lines if line.task == name and line.row in chosen}
    base, stage_name = result.stages[0].name, result.stages[stage].name
    for row in chosen:
        yield WorstText(
            stage=stage_name,
            name=name,
            row=row,
            quantity=ANSWER_QUANTITIES[headline],
            before=before[row],
            after=after[row],
            text=found[row].messages[-1]["content"],
            answers=(found[row].answers[base], found[row].answers[stage_name]),
        )
