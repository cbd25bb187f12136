"""A task's prompts open with the same template and instruction, which a batch need read only once."""

from typing import Any

from torch import Tensor

from clbench.models.chat import ChatModel
from clbench.models.model import Inputs, Model
from clbench.models.shortcuts.base import Shortcut


class SharedOpening(Shortcut):
    """In a packed row, the first prompt keeps the opening, and the others attend to it."""

    name = "shared opening"

    def applies(self, model: Model) -> bool:
        return isinstance(model, ChatModel) and model.pack is not None

    def switch(self, model: Any, on: bool) -> None:
        model.share_opening = _without_copies if on else None


def _without_copies(inputs: Inputs, row: dict[str, Any], wanted: Tensor) -> tuple[dict[str, Any], Tensor]:
    real, prompts = inputs.attention_mask.bool(), inputs.prompt_lengths
    # General text has no prompt, and so no part in the opening.
    sharing = list(range(len(real))) if prompts is None else prompts.nonzero()[:, 0].tolist()
    if len(sharing) < 2:
        return row, wanted
    shared = ((inputs.input_ids == inputs.input_ids[sharing[0]]) & real & ~inputs.predicted)[sharing].all(0)
    if not (opening := int(shared.cumprod(0).sum())):
        return row, wanted
    kept = real.clone()
    kept[sharing[1:], :opening] = False
    row = {name: row[name][:, kept[real]] for name in ("input_ids", "attention_mask", "position_ids")}
    layout = {"text_lengths": kept.sum(1).tolist(), "opening_length": opening, "sharing": sharing}
    return row | layout, wanted[:, kept[real]]
