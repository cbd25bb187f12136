"""Decodes from the pass that gave the loss, so that scoring reads each prompt once."""

from typing import Any

import torch
from torch import Tensor

from clbench.models.chat import Answered, ChatModel, EncoderDecoder
from clbench.models.model import Inputs, Model
from clbench.models.shortcuts.base import Shortcut
from clbench.models.shortcuts.packing import FAMILIES
from clbench.models.shortcuts.unmodified import is_unmodified

_RELATIVE_DECODERS = ("mt5", "t5")
"""They take no position ids, but go by distance alone, which padding on the left does not change."""


class FastAnswers(Shortcut):
    """A row goes on from where it leaves the right answer, and drops out of the batch as soon as it ends."""

    name = "fast answers"

    def applies(self, model: Model) -> bool:
        family = model.backbone.config.model_type
        return isinstance(model, ChatModel) and family in (*FAMILIES, *_RELATIVE_DECODERS)

    def switch(self, model: Any, on: bool) -> None:
        model.fast_answers = _answers if on else None


@torch.no_grad()
def _answers(model: ChatModel, inputs: Inputs, most_tokens: int) -> Answered | None:
    if not is_unmodified(model):
        return None
    given, wanted = model.arguments(inputs)
    output, result = model.read(given, wanted, use_cache=True)
    answers = model.beginnings(inputs, output.logits, most_tokens)
    rows = [row for row, answer in enumerate(answers) if not model.has_ended(answer, most_tokens)]
    if not rows:
        return output, answers

    decoder = _Decoder(model, inputs, given, result, [len(answer) - 1 for answer in answers], rows)
    unfinished = [answers[row] for row in rows]
    while unfinished:
        for answer, token in zip(unfinished, decoder.step([row[-1] for row in unfinished]), strict=True):
            answer.append(token)
        going_on = [row for row, answer in enumerate(unfinished) if not model.has_ended(answer, most_tokens)]
        if 0 < len(going_on) < len(unfinished):
            decoder.keep(going_on)
        unfinished = [unfinished[row] for row in going_on]
    return output, answers


class _Decoder:
    """Takes over a pass's cache for `rows`, with the first `agreed` tokens of each right answer."""

    def __init__(
        self,
        model: ChatModel,
        inputs: Inputs,
        given: dict[str, Any],
        result: Any,
        agreed: list[int],
        rows: list[int],
    ) -> None:
        self._backbone, self._cache, self._encoded = model.backbone, result.cache, None
        own, before, chosen = self._cache, inputs.prompt_lengths, inputs.input_ids.new_tensor(rows)
        if isinstance(model, EncoderDecoder):
            self._encoded = result.encoder_last_hidden_state[chosen], given["attention_mask"][chosen]
            self._cache.cross_attention_cache.batch_select_indices(chosen)
            own, before = self._cache.self_attention_cache, None
        lengths = (chosen.new_tensor(agreed) + (1 if before is None else before))[chosen, None]
        columns = torch.arange(-int(lengths.max()), 0, device=lengths.device) + lengths  # Padded on the left.
        self._real = (columns >= 0).long()
        row, column = _places(given, chosen[:, None], columns.clamp_min(0))
        for layer in own.layers:
            layer.keys, layer.values = (
                part[row, :, column].transpose(1, 2) for part in (layer.keys, layer.values)
            )

    def step(self, tokens: list[int]) -> list[int]:
        last, positions = self._real.new_tensor(tokens)[:, None], self._real.sum(1, keepdim=True)
        self._real = torch.nn.functional.pad(self._real, (0, 1), value=1)
        given: dict[str, Any] = {"input_ids": last, "attention_mask": self._real, "position_ids": positions}
        if self._encoded:
            states, real = self._encoded
            given = {"decoder_input_ids": last, "decoder_attention_mask": self._real}
            given |= {"encoder_outputs": (states,), "attention_mask": real}
        return self._backbone(**given, cache=self._cache, use_cache=True).logits[:, 0].argmax(1).tolist()

    def keep(self, rows: list[int]) -> None:
        chosen = self._real.new_tensor(rows)
        self._cache.batch_select_indices(chosen)
        self._real = self._real[chosen]
        if self._encoded:
            self._encoded = self._encoded[0][chosen], self._encoded[1][chosen]


def _places(given: dict[str, Any], rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Where the pass had these tokens. A packed one has a single row, with one copy of the opening."""
    if "text_lengths" not in given:
        return rows, columns
    opening, lengths = given.get("opening_length", 0), rows.new_tensor(given["text_lengths"])
    shifts = (lengths.cumsum(0) - lengths - opening).clamp_min(0)[rows]
    return torch.zeros_like(rows), columns + shifts * (columns >= opening)
