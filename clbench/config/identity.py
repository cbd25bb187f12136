"""What makes two runs the same run, puts them in one row, or puts them on one board.

A setting is of the protocol (it defines the board), of the method (it defines the row) or of the runtime
(it defines neither). A setting at its neutral value counts nowhere, so adding one orphans no stored run.
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

PROTOCOL_SETTINGS = (
    *("train_size", "eval_size", "eval_split", "epochs"),
    *("max_length", "max_new_tokens", "scorer", "withhold", "quantize", "score_after"),
)
RUNTIME_SETTINGS = (
    *("micro_batch_size", "gradient_checkpointing", "shard", "shortcuts"),
    *("probe_size", "probe_after", "eval_every"),
)

SHARED = ""
"""Stands in place of a strategy's name for the settings that all strategies share."""

# Folders of result schema 1 are named by a hash of these settings at any value, so they have no neutral one.
# This list never changes. Every other setting of clbench's own is neutral at its default.
SCHEMA_1_SETTINGS = {
    SHARED: "lr epochs batch_size micro_batch_size max_length train_size eval_size eval_split schedule "
    "warmup weight_decay max_grad_norm dropout gradient_checkpointing precision shard probe_size "
    "probe_after mask_classes",
    "adapter_fusion": "reduction fusion fusion_lr_scale",
    "anchor": "strength extra general length capacity",
    "cacpt": "rules k materialize title_model",
    "dlepm": "rank alpha dropout temperature prototype_weight calibration_steps literal routing prototypes",
    "ella": "rank alpha dropout strength",
    "ewc": "strength online fisher_examples",
    "experts": "rank alpha dropout shrinkage pooled_rows router_weight word_features",
    "l2p": "pool length top_k pull",
    "lda": "shrinkage",
    "llama_pro": "blocks positions growth",
    "lora": "rank alpha dropout per_task",
    "olora": "rank alpha dropout strength",
    "replay": "capacity share budget general",
    "avalanche:agem": "capacity",
    "avalanche:derpp": "capacity alpha beta",
    "avalanche:lwf": "alpha temperature",
    "avalanche:mas": "strength alpha",
    "avalanche:rwalk": "strength alpha interval",
    **dict.fromkeys(("cpt", "finetune", "joint", "avalanche:naive"), ""),
}


class Code(BaseModel):
    """Which code a strategy ran. Both are None where a result of schema 1 did not record it."""

    version: int | None = None
    """Of a built-in strategy."""
    source_hash: str | None = None
    """Of any other."""

    @property
    def key(self) -> str:
        """As a run's hash and its checkpoint hold it. The first version is neutral."""
        return self.source_hash or ("" if self.version == 1 else str(self))

    def __str__(self) -> str:
        return f"v{self.version}" if self.version else (self.source_hash or "unknown")[:8]


def setting_key(owner: str, name: str) -> str:
    """As `--set` spells it."""
    return f"{owner}.{name}" if owner else name


def neutral_settings(owner: str, settings: BaseModel) -> list[str]:
    always_counted = SCHEMA_1_SETTINGS.get(owner, "").split()
    return [
        setting_key(owner, name)
        for name, field in type(settings).model_fields.items()
        if name not in always_counted and getattr(settings, name) == field.default
    ]


def flat_settings(
    shared: Mapping[str, Any], by_strategy: Mapping[str, Mapping[str, Any]], without: Collection[str] = ()
) -> dict[str, Any]:
    owners = {SHARED: shared, **by_strategy}
    flat = {setting_key(owner, name): value for owner, own in owners.items() for name, value in own.items()}
    return {key: value for key, value in flat.items() if key not in without}


def folder_prefix(record: Mapping[str, Any]) -> str:
    """Readable, and safe on any file system. `record` has the fields of a result."""
    names = (re.sub(r"[^\w+]+", "-", record[key]).strip("-")[:32] for key in ("stream", "strategy"))
    return "-".join([*filter(None, names), f"seed{record['seed']}"])


def folder_name(record: Mapping[str, Any], model_fingerprint: str) -> str:
    """The same only for runs that must give the same result, so that one may continue the other."""

    def counted(owner: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        neutral = record["neutral_settings"]
        return {name: value for name, value in settings.items() if setting_key(owner, name) not in neutral}

    parts = [
        *(record[key] for key in ("strategy", "seed", "tasks")),
        counted(SHARED, record["settings"]),
        {owner: counted(owner, settings) for owner, settings in record["strategy_settings"].items()},
        record["data_fingerprint"],
        record["probe_fingerprints"],
        model_fingerprint,
        [code.key for code in record["code"].values()],
    ]
    if questions := record["questions"]:
        parts.append({name: of.fingerprint for name, of in questions.items()})
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
    return f"{folder_prefix(record)}-{digest[:10]}"
