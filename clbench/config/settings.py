"""The settings that every strategy shares."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from clbench.config.errors import UserError, explain, unknown
from clbench.config.score_after import EACH, spelt

PRESETS = ("quick", "paper")
# torch and NumPy count in 64 bits. They compute in float32, which must hold a setting and its multiples.
_LARGEST = {int: 2**63 - 1, float: 1e30}

Count = Annotated[int, Field(gt=0)]
Size = Annotated[Count | None, BeforeValidator(lambda size: None if str(size).lower() == "all" else size)]
AnswerLength = Annotated[int, Field(gt=0, le=10**5)] | Literal["auto"]
ScorerName = Literal["standard", "superni"]
SettingsT = TypeVar("SettingsT", bound=BaseModel)


class RunSettings(BaseModel):
    """A new setting's default must do what clbench did without it: see `identity`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    lr: float = Field(gt=0, description="Peak learning rate of AdamW.")
    epochs: Count = Field(le=10**6, description="Passes over each task.")
    batch_size: Count = Field(description="New examples in one optimiser step.")
    micro_batch_size: Count = Field(description="Examples in one forward pass; gradients accumulate.")
    max_length: int = Field(
        ge=4, description="Tokens in a window, or the most in a labelled text or a prompt."
    )
    train_size: Size = Field(description="Training examples or windows per task, or `all`.")
    eval_size: Size = Field(description="Scored examples or windows per task, or `all`.")
    eval_split: Literal["test", "validation"] = Field("test", description="Tune on `validation`.")
    schedule: Literal["cosine", "linear", "constant"] = Field(description="Decay after the warm-up.")
    warmup: float = Field(0.1, ge=0, le=1, description="Share of each phase's steps that warm up.")
    weight_decay: float = Field(ge=0, description="Applies to matrices, not to biases and norms.")
    max_grad_norm: float = Field(1.0, ge=0, description="Gradients are clipped to this norm; 0 for never.")
    dropout: bool = Field(True, description="False turns all dropout off.")
    gradient_checkpointing: bool = Field(False, description="Recompute activations to save memory.")
    precision: Literal["auto", "fp32", "bf16"] = Field("auto", description="`auto`: bf16 on a GPU with it.")
    quantize: Literal["none", "4bit"] = Field("none", description="`4bit` holds frozen linear layers in NF4.")
    optimizer: Literal["adamw", "adamw8bit"] = Field("adamw", description="`adamw8bit` has 8-bit moments.")
    shard: bool = Field(False, description="Share the weights out among the processes (FSDP).")
    shortcuts: bool = Field(True, description="False takes the plain, slower path for every computation.")
    probe_size: Size = Field(None, description="Rows of each probe, and questions of each task, or `all`.")
    probe_after: Literal["each", "last"] = Field("each", description="After which tasks probes are scored.")
    mask_classes: bool = Field(False, description="Classification: train among the row's own task's classes.")
    max_new_tokens: AnswerLength = Field(
        64, description="Generation: the most tokens in a scored answer; `auto` goes by its reference."
    )
    scorer: ScorerName = Field("superni", description="Generation: how answers are compared with references.")
    eval_every: int = Field(0, ge=0, description="Also score every this many steps of a task; 0 for never.")
    withhold: bool = Field(
        True, description="False also trains on the rows withheld for validation and tests."
    )
    score_after: Annotated[str, BeforeValidator(spelt)] = Field(
        EACH, description="When all tasks are scored: after `each`, the `last`, `every:10` or `10,50`."
    )


def validated(schema: type[SettingsT], values: Mapping[str, Any], prefix: str = "") -> SettingsT:
    """`values` as settings, or one message on the first that is wrong."""
    for key in values:
        if key not in schema.model_fields:
            raise unknown("setting", prefix + key, (prefix + name for name in schema.model_fields))
    try:
        settings = schema.model_validate(values)
    except ValidationError as error:
        raise UserError(f"Bad setting {explain(error, prefix)}.") from error
    for key in values:
        refuse_huge(f"setting {prefix}{key}", getattr(settings, key))
    return settings


def refuse_huge(name: str, value: Any) -> None:
    """Refuses a number, alone or in a list, that is too large to compute with."""
    for number in value if isinstance(value, list | tuple) else [value]:
        if (largest := _LARGEST.get(type(number))) and largest < abs(number) < math.inf:
            raise UserError(f"Bad {name}: the number is too large. The limit is {largest:.2g}.")


def differences(settings: BaseModel, defaults: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings that differ from their defaults, spelt as `--set` takes them."""
    return {
        prefix + key: "all" if value is None else value
        for key, value in settings.model_dump(mode="json").items()
        if key not in defaults or value != defaults[key]
    }
