"""A task's prompts open with the same template and instruction, which a batch need read only once."""

from typing import Any

from torch import Tensor

from clbench.models.chat import ChatModel
from clbench.models.model import Inputs, Model
from clbench.models.shortcuts.base import Shortcut


class SharedOpening(Shortcut):
    """In a packed row, the first text keeps the opening, and the others attend to it."""

    name = "shared opening"

    def applies(self, model: Model) -> bool:
        return isinstance(model, ChatModel) and model.pack is not None

    def switch(self, model: Any, on: bool) -> None:
        model.share_opening = _without_copies if on else None


def _without_copies(inputs: Inputs, row: dict[str, Any], wanted: Tensor) -> tuple[dict[str, Any], Tensor]:
    real = inputs.attention_mask.bool()
    shared = ((inputs.input_ids == inputs.input_ids[0]) & real & ~inputs.predicted).all(0)
    if len(real) == 1 or not (opening := int(shared.cumprod(0).sum())):
        return row, wanted
    kept = real.clone()
    kept[1:, :opening] = False
    row = {name: row[name][:, kept[real]] for name in ("input_ids", "attention_mask", "position_ids")}
    return row | {"text_lengths": kept.sum(1).tolist(), "opening_length": opening}, wanted[:, kept[real]]
