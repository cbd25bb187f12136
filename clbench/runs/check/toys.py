"""The tiny random models and made-up streams on which strategies are checked."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from clbench.kinds import Kind
from clbench.models.files import quietly

TASKS = ("task1", "task2", "task3")
CLASSES = 6
"""Classes in each task: enough that a random head scores well below a trained one."""
TRAIN_ROWS = 24
GENERAL = len(TASKS)
"""The task number of the general text, which is scored but is not a task."""
FIXED_SETTINGS = {
    "train_size": TRAIN_ROWS,
    "eval_size": "all",
    "eval_split": "test",
    "max_length": 24,
    "precision": "fp32",
}
"""The checks rely on these, so a user cannot change them."""

_SPECIAL = ("<pad>", "<eos>", "<unk>")
_TOPIC_WORDS = 8
_WORDS = [f"w{number}" for number in range((len(TASKS) + 1) * CLASSES * _TOPIC_WORDS)]
_IDS = {word: number for number, word in enumerate([*_SPECIAL, *_WORDS])}
_SIGNATURE = 8
"""A row is recognised by this many of its first words."""


class ToyRow(NamedTuple):
    task: int
    split: str
    text: str
    label: str


def _rows(task: int, split: str, count: int) -> Iterator[ToyRow]:
    """Each class has its own words. `other` is a second test split, with different rows and skewed labels."""
    rng = random.Random(f"{task} {split}")
    for number in range(count):
        topic = task * CLASSES + number % CLASSES
        words = _WORDS[topic * _TOPIC_WORDS :][:_TOPIC_WORDS]
        label = task * CLASSES + (number == 0) if split == "other" else topic
        yield ToyRow(task, split, " ".join(rng.choices(words, k=rng.randint(10, 15))), f"class{label}")


ROWS = [
    row
    for task, (split, count) in product(range(GENERAL + 1), {"train": 30, "test": 8, "other": 7}.items())
    for row in _rows(task, split, count)
]
_BY_SIGNATURE = {tuple(_IDS[word] for word in row.text.split()[:_SIGNATURE]): row for row in ROWS}


def rows_in(values: Sequence[float] | str) -> set[ToyRow]:
    """The rows that occur in a text, or among token ids."""
    ids = [_IDS.get(word, -1) for word in values.split()] if isinstance(values, str) else values
    windows = zip(*(ids[start:] for start in range(_SIGNATURE)), strict=False)
    return {_BY_SIGNATURE[window] for window in _BY_SIGNATURE.keys() & windows}


def scored_texts(task: int) -> list[str]:
    return [row.text for row in ROWS if (row.task, row.split) == (task, "test")]


MIXED_BATCH = [*scored_texts(0)[:7], scored_texts(1)[0], *scored_texts(2)[:2]]
"""Mostly from one task, so that a strategy that votes over a batch gets the other rows wrong."""


@dataclass(frozen=True)
class Toy:
    """A model and a stream of one kind, in `folder`."""

    kind: type[Kind]
    folder: Path

    def model(self) -> Path:
        if (folder := self.folder / "model").exists():
            return folder
        raw = Tokenizer(models.WordLevel(_IDS, unk_token="<unk>"))
        raw.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=raw, pad_token="<pad>", bos_token="<eos>", eos_token="<eos>", unk_token="<unk>"
        )
        shape = {"hidden_size": 32, "num_attention_heads": 2, "max_position_embeddings": 256}
        vocabulary = {"vocab_size": len(_IDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
        word_topics = torch.tensor([*[-1] * len(_SPECIAL), *(n // _TOPIC_WORDS for n in range(len(_WORDS)))])
        with torch.random.fork_rng([]), quietly():
            torch.manual_seed(0)
            self.kind.toy.model(shape | vocabulary, tokenizer, word_topics).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        return folder

    def stream(self, test_split: str) -> Path:
        """Writes the stream, with the rows of `test` or of `other` as its test split."""
        stream = self.folder / test_split
        names = (*TASKS, "general") if self.kind.description.scores_general_text else TASKS
        for (task, name), split in product(enumerate(names), ("train", test_split)):
            file = stream / name / ("train.jsonl" if split == "train" else "test.jsonl")
            file.parent.mkdir(parents=True, exist_ok=True)
            rows = (self._columns(row) for row in ROWS if (row.task, row.split) == (task, split))
            file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        tasks = [
            {"name": name, "train": f"{name}/train.jsonl", "test": f"{name}/test.jsonl"} for name in names
        ]
        # The toy model knows no word of the embedded texts, so a budget cannot hold on them.
        described = {"name": test_split, "embedded_general": "general" not in names, "tasks": tasks}
        (stream / "stream.yaml").write_text(json.dumps(described), encoding="utf-8")
        return stream / "stream.yaml"

    def _columns(self, row: ToyRow) -> dict[str, str]:
        if "answer" in self.kind.description.columns and row.task != GENERAL:
            return {"prompt": row.text, "answer": _WORDS[int(row.label.removeprefix("class")) * _TOPIC_WORDS]}
        title = " ".join(row.text.split()[-2:]) if row.task == 0 else ""
        cells = {"text": row.text, "label": row.label, "title": title}
        return {column: cell for column, cell in cells.items() if column in self.kind.description.columns}
