"""A task's prompts open with the same template and instruction, which a batch need read only once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from clbench.models.chat import ChatModel, EncoderDecoder, Tokens
from clbench.models.model import Inputs, Model
from clbench.models.shortcuts.base import Shortcut
from clbench.models.shortcuts.packing import FAMILIES
from clbench.models.shortcuts.unmodified import is_unmodified


class SharedOpening(Shortcut):
    """In a packed row, the first text keeps the opening, and the others attend to it."""

    name = "shared opening"

    def applies(self, model: Model) -> bool:
        return isinstance(model, ChatModel) and model.pack is not None

    def switch(self, model: Any, on: bool) -> None:
        model.share_opening = _without_copies if on else None


class FastAnswers(Shortcut):
    """Decodes from one pass over the opening, and drops each row from the batch as soon as it ends."""

    name = "fast answers"

    def applies(self, model: Model) -> bool:
        causal = isinstance(model, ChatModel) and not isinstance(model, EncoderDecoder)
        return causal and model.backbone.config.model_type in FAMILIES

    def switch(self, model: Any, on: bool) -> None:
        model.fast_answers = _answers if on else None


def _without_copies(inputs: Inputs, row: dict[str, Any], wanted: Tensor) -> tuple[dict[str, Any], Tensor]:
    real = inputs.attention_mask.bool()
    shared = ((inputs.input_ids == inputs.input_ids[0]) & real & ~inputs.predicted).all(0)
    if len(real) == 1 or not (opening := int(shared.cumprod(0).sum())):
        return row, wanted
    kept = real.clone()
    kept[1:, :opening] = False
    row = {name: row[name][:, kept[real]] for name in ("input_ids", "attention_mask", "position_ids")}
    return row | {"text_lengths": kept.sum(1).tolist(), "opening_length": opening}, wanted[:, kept[real]]


def _answers(model: ChatModel, prompts: Sequence[Tokens], most_tokens: int) -> list[list[int]] | None:
    if not is_unmodified(model):
        return None
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    same = [len(set(column)) == 1 for column in columns]
    opening, cache = [*same, False].index(False), None
    tokens, real = model.padded([prompt[opening:] for prompt in prompts], "left")
    if opening:
        start, all_real = model.padded([prompts[0][:opening]], "left")
        cache = model.encoder(input_ids=start, attention_mask=all_real, use_cache=True).cache
        cache.batch_repeat_interleave(len(prompts))
        real = torch.nn.functional.pad(real, (opening, 0), value=1)
    answers: list[list[int]] = [[] for _ in prompts]
    unfinished, stops = answers, tokens.new_tensor(model.stop_tokens)
    for _ in range(most_tokens):
        positions = (real.cumsum(1) - 1).clamp_min(0)[:, -tokens.shape[1] :]
        output = model.backbone(
            input_ids=tokens,
            attention_mask=real,
            position_ids=positions,
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        tokens, cache = output.logits.argmax(-1), output.cache
        for answer, token in zip(unfinished, tokens[:, 0].tolist(), strict=True):
            answer.append(token)
        going_on = torch.isin(tokens[:, 0], stops, invert=True).nonzero()[:, 0]
        if not len(going_on):
            break
        if len(going_on) < len(tokens):
            cache.batch_select_indices(going_on)
            unfinished = [unfinished[row] for row in going_on.tolist()]
        tokens, real = tokens[going_on], torch.nn.functional.pad(real[going_on], (0, 1), value=1)
    return answers
