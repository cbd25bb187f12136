"""The kinds of task, as far as they can be described without torch.

A kind's `name` is also its subpackage of `clbench.kinds` and its module of `clbench.results`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from clbench.config.views import ANSWERS, LANGUAGE, TASK_AGNOSTIC, TASK_AWARE, View


@dataclass(frozen=True)
class KindDescription:
    name: str
    unit: str
    """What its examples are called."""
    columns: tuple[str, ...]
    """The parts of a row that it reads."""
    key_column: str
    """The part that all of its data must have. It tells the kind of a stream that does not name one."""
    scores_general_text: bool
    """Whether general text and lm-eval's tasks can be scored beside the tasks."""
    own_settings: tuple[str, ...]
    """Shared settings that a kind without them refuses."""
    views: tuple[View, ...]
    """The ways to score a run, each with its headline score and that score's direction."""
    result_class: str
    presets: Mapping[str, Mapping[str, Any]]
    fits_rate: bool = False
    """Whether a trial chooses `lr` for a user's own stream, under the quick preset."""
    own_stream_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Strategies' settings whose default differs on a user's own stream. Built-in streams keep theirs."""

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")


LANGUAGE_MODELLING = KindDescription(
    name="language_modelling",
    unit="windows",
    columns=("text", "title", "abstract"),
    key_column="text",
    scores_general_text=True,
    own_settings=("shard",),
    views=(LANGUAGE,),
    result_class="LanguageResult",
    presets={
        "quick": {
            "model": "distilbert/distilgpt2",
            "lr": 2e-4,
            "epochs": 1,
            "batch_size": 4,
            "micro_batch_size": 4,
            "max_length": 128,
            "train_size": 48,
            "eval_size": 20,
            "probe_size": 100,
            "schedule": "cosine",
            "weight_decay": 0,
        },
        "paper": {
            "model": "meta-llama/Llama-3.1-8B",
            "lr": 2e-5,
            "epochs": 1,
            "batch_size": 64,
            "micro_batch_size": 1,
            "max_length": 2048,
            "train_size": "all",
            "eval_size": "all",
            "schedule": "cosine",
            "weight_decay": 0,
            "gradient_checkpointing": True,
        },
    },
    fits_rate=True,
    own_stream_defaults={"ewc.limit": 1, "derpp.centred": True},
)

CLASSIFICATION = KindDescription(
    name="classification",
    unit="examples",
    columns=("text", "pair", "label"),
    key_column="label",
    scores_general_text=False,
    own_settings=("mask_classes",),
    views=(TASK_AGNOSTIC, TASK_AWARE),
    result_class="ClassificationResult",
    presets={
        "quick": {
            "model": "sentence-transformers/all-MiniLM-L6-v2",
            "lr": 1.5e-4,
            "epochs": 1,
            "batch_size": 16,
            "micro_batch_size": 16,
            "max_length": 128,
            "train_size": 1000,
            "eval_size": 400,
            "schedule": "linear",
            "weight_decay": 0.01,
        },
        "paper": {
            "model": "google-bert/bert-base-uncased",
            "lr": 2e-4,
            "epochs": 5,
            "batch_size": 32,
            "micro_batch_size": 32,
            "max_length": 128,
            "train_size": "all",
            "eval_size": "all",
            "schedule": "linear",
            "weight_decay": 0.01,
        },
    },
)

GENERATION = KindDescription(
    name="generation",
    unit="examples",
    columns=("text", "answer", "headline", "details"),
    key_column="answer",
    scores_general_text=True,
    own_settings=("max_new_tokens", "scorer"),
    views=(ANSWERS,),
    result_class="GenerationResult",
    own_stream_defaults={"ewc.limit": 1, "derpp.centred": True},
    presets={
        "quick": {
            "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "lr": 1e-4,
            "epochs": 1,
            "batch_size": 8,
            "micro_batch_size": 8,
            "max_length": 256,
            "train_size": 96,
            "eval_size": 24,
            "max_new_tokens": "auto",
            "scorer": "standard",
            "probe_size": 100,
            "schedule": "linear",
            "weight_decay": 0,
        },
        "paper": {
            "model": "google-t5/t5-large",
            "lr": 3e-4,
            "epochs": 5,
            "batch_size": 32,
            "micro_batch_size": 8,
            "max_length": 512,
            "train_size": "all",
            "eval_size": "all",
            "max_new_tokens": "auto",
            "scorer": "standard",
            "schedule": "constant",
            "weight_decay": 0,
        },
    },
)

KINDS = {kind.name: kind for kind in (LANGUAGE_MODELLING, CLASSIFICATION, GENERATION)}
"""Data that fits several kinds is taken for the last of them."""
