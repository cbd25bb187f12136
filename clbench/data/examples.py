"""Tokenised training data, as strategies see it."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from clbench.data import cache
from clbench.data.spool import Spool, compact_json

GENERAL = -1


@dataclass(frozen=True)
class TaskInfo:
    """What may be known of a task without reading its data."""

    index: int
    name: str
    classes: tuple[int, ...] = ()
    """The task's classes. They are numbered across the stream, in order of first appearance."""
    classes_seen: int = 0
    """How many classes this task and the earlier ones have."""


@dataclass(frozen=True)
class Example:
    """A window of a document, a labelled text, or a prompt with its answer."""

    tokens: tuple[int, ...]
    """A window's body; a labelled text with its special tokens; or a chat from its first answer on."""
    task: int
    """The index of its task; -1 for general text."""
    weights: tuple[float, ...] = ()
    """The weight in the loss of each target (a window's tokens, or the one label). Empty means 1 each."""
    metadata: tuple[int, ...] = ()
    """A window's title and abstract. The model sees them only if a strategy copies them to `context`."""
    context: tuple[int, ...] = ()
    """Read but not predicted: the tokens between BOS and a window's body, or a prompt in its template."""
    document: int = 0
    """The number of its document or conversation within its task."""
    text_bytes: int = 0
    """The UTF-8 length of a window's text."""
    classes: tuple[int, ...] = ()
    """The classes that are right for a labelled text: usually one."""
    pair_start: int = 0
    """Where the second text of a pair begins; 0 for a single text."""
    soft_targets: tuple[tuple[int, ...], ...] = ()
    """For each of a window's tokens, equally many to be predicted in its place. Its loss is their mean."""
    logits: tuple[tuple[float, ...], ...] = ()
    """For a strategy's own use: a row of stored logits for each target."""
    logit_ids: tuple[tuple[int, ...], ...] = ()
    """The class or token of each of `logits`, where only some are kept."""
    is_chat: bool = False
    """Marks general text whose `context` is a whole prompt in its template, so that no BOS is added."""

    def weighted(self, weights: Sequence[float]) -> "Example":
        """A copy whose weights are multiplied by `weights`."""
        current = self.weights or [1.0] * len(weights)
        return replace(self, weights=tuple(float(a * b) for a, b in zip(current, weights, strict=True)))

    def to_json(self) -> dict[str, Any]:
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Example":
        frozen: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}
        for table in frozen.keys() & {"soft_targets", "logits", "logit_ids"}:
            frozen[table] = tuple(map(tuple, frozen[table]))
        return cls(**frozen)


class Examples(Sequence[Example]):
    """A lazy sequence: `fetch(i)` gives example i when it is needed, so a task need not fit in memory."""

    def __init__(self, length: int, fetch: Callable[[int], Example]) -> None:
        self._length = length
        self._fetch = fetch

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        position = range(self._length)[index]
        return self.select(position) if isinstance(position, range) else self._fetch(position)

    def __iter__(self) -> Iterator[Example]:
        return map(self._fetch, range(self._length))

    def __add__(self, other: Sequence[Example]) -> "Examples":
        first = len(self)
        return Examples(first + len(other), lambda i: self[i] if i < first else other[i - first])

    def select(self, positions: Sequence[int]) -> "Examples":
        return Examples(len(positions), lambda i: self[positions[i]])


NO_EXAMPLES = Examples(0, [].__getitem__)


def on_disk(examples: Iterable[Example], depends_on: object) -> Examples:
    """Goes through `examples` only if no run with the same `depends_on` has left them in the cache."""
    key = ("examples", depends_on)
    if (spool := cache.recall(key, lambda lines: Spool(map(json.loads, lines)))) is None:
        spool = Spool(example.to_json() for example in examples)
        cache.store(key, (compact_json(spool[i]) + b"\n" for i in range(len(spool))))
    return _examples_in(spool)


def spooled(examples: Iterable[Example]) -> Examples:
    """On disk, and not cached."""
    return _examples_in(Spool(example.to_json() for example in examples))


def _examples_in(spool: Spool) -> Examples:
    return Examples(len(spool), lambda i: Example.from_json(spool[i]))


def fingerprint(examples: Iterable[Example]) -> str:
    """Of what the model reads and is scored on, whichever task it belongs to."""
    content = hashlib.sha256()
    for example in examples:
        content.update(compact_json(replace(example, task=0).to_json()))
    return content.hexdigest()


def lazy(examples: Sequence[Example]) -> Examples:
    return Examples(len(examples), examples.__getitem__)
