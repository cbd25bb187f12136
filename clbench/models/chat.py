"""Models that answer prompts: causal ones, and encoder-decoders.

Both take a row as one sequence, the prompt and then the answer, so that strategies need not tell them apart.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.models.auto import modeling_auto

from clbench.models.causal import CausalModel, as_causal
from clbench.models.chat_template import ChatTemplate, own_template
from clbench.models.files import quietly
from clbench.models.model import Inputs, Model, Output
from clbench.models.pretrained import Pretrained

Tokens = Sequence[int]
Answered = tuple[Output, list[list[int]]]
"""The output along a batch's right answers, and the model's own answers."""


def open_chat_model(name: str, **parts: Any) -> Pretrained:
    pretrained = Pretrained(name, transformers.AutoModelForCausalLM, **parts)
    config = pretrained.config
    reads_text = config.model_type in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    if not (reads_text and _has_encoder(config)):
        return as_causal(pretrained, "Generation needs an encoder-decoder such as T5, or a causal model")
    pretrained.auto_class = transformers.AutoModelForSeq2SeqLM
    return pretrained


def chat_model(backbone: Any, tokenizer: Any) -> "ChatModel":
    return (EncoderDecoder if _has_encoder(backbone.config) else ChatModel)(backbone, tokenizer)


def is_chat_model(model: Model) -> bool:
    """Whether it is causal and came with a chat template. The plain one that clbench gives does not count."""
    causal = isinstance(model, CausalModel) and not _has_encoder(model.backbone.config)
    return causal and own_template(model.tokenizer) is not None


@contextmanager
def as_chat_model(model: Model) -> Iterator["ChatModel"]:
    """Lets a model that was loaded for language modelling answer prompts, and leaves no trace in it."""
    if isinstance(model, ChatModel):
        yield model
        return
    own_settings, template = model.backbone.generation_config, model.tokenizer.chat_template
    chatting = ChatModel(model.backbone, model.tokenizer)
    chatting.fp32_hook.remove()  # The head has this hook from `model` already.
    try:
        yield chatting
    finally:
        model.backbone.generation_config, model.tokenizer.chat_template = own_settings, template


def _has_encoder(config: Any) -> bool:
    return getattr(config, "is_encoder_decoder", False)


class ChatModel(CausalModel):
    kind = "generation"
    share_opening: Callable[[Inputs, dict[str, Any], Tensor], tuple[dict[str, Any], Tensor]] | None = None
    """A shortcut may set it, to take from a packed row all but one copy of what its prompts open with."""
    fast_answers: Callable[["ChatModel", Inputs, int], Answered | None] | None = None
    """A shortcut may set it, to stand in for a pass and then `answers`."""
    _padding_side = "left"

    def __init__(self, backbone: Any, tokenizer: Any) -> None:
        super().__init__(backbone, tokenizer)
        self.template = ChatTemplate(tokenizer, _has_encoder(backbone.config))
        own = getattr(getattr(backbone, "generation_config", None), "eos_token_id", None)
        ends = [*self.template.end_tokens, tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])]
        self.stop_tokens = [token for token in dict.fromkeys(ends) if token is not None]
        # In place of the author's sampling and penalties, so that an export answers as the run did.
        backbone.generation_config = transformers.GenerationConfig(
            do_sample=False,
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=self.stop_tokens,
            pad_token_id=self.pad_token,
            decoder_start_token_id=_decoder_start(backbone),
        )

    def sample_inputs(self, lengths: Sequence[int]) -> Inputs:
        """The first half of each row is its prompt, and all open with the same token."""
        inputs = super().sample_inputs(lengths)
        real = inputs.attention_mask.bool()
        inputs.input_ids[:, 0] = inputs.input_ids[0, 0]
        prompts = (real.sum(1) + 1) // 2
        after_prompt = torch.arange(real.shape[1], device=real.device) >= prompts[:, None] - 1
        return replace(inputs, predict_at=real & after_prompt, prompt_lengths=prompts)

    def arguments(self, inputs: Inputs) -> tuple[dict[str, Any], Tensor]:
        given, wanted = super().arguments(inputs)
        if self.share_opening and "text_lengths" in given:
            return self.share_opening(inputs, given, wanted)
        return given, wanted

    @torch.no_grad()
    def answers(self, prompts: Sequence[Tokens], most_tokens: int) -> list[list[int]]:
        """Greedy, and each with its stop token if it came to one."""
        tokens, real = self.padded(prompts, self._padding_side)
        with quietly():
            written = self.backbone.generate(
                input_ids=tokens, attention_mask=real, max_new_tokens=most_tokens
            )
        start = 1 if _has_encoder(self.backbone.config) else tokens.shape[1]
        return [self.until_stop(row) for row in written[:, start:].tolist()]

    def beginnings(self, inputs: Inputs, logits: Tensor, most_tokens: int) -> list[list[int]]:
        """The greedy answers as far as `logits`, along the right ones, tell: up to the first difference."""
        counts, found = inputs.predicted.sum(1).tolist(), []
        following = inputs.input_ids.roll(-1, 1)[inputs.predicted]
        for chosen, right in zip(logits.argmax(1).split(counts), following.split(counts), strict=True):
            agreed = int((chosen == right)[:-1].cumprod(0).sum())
            found.append(self.until_stop(chosen[: min(agreed + 1, most_tokens)].tolist()))
        return found

    def text(self, prompt: Tokens, answer: Tokens) -> str:
        return self.template.text(prompt, answer, has_stopped=answer[-1] in self.stop_tokens)

    def has_ended(self, answer: list[int], most_tokens: int) -> bool:
        return answer[-1] in self.stop_tokens or len(answer) == most_tokens

    def until_stop(self, tokens: list[int]) -> list[int]:
        return next((tokens[: n + 1] for n, token in enumerate(tokens) if token in self.stop_tokens), tokens)

    def padded(self, rows: Sequence[Tokens], side: str) -> tuple[Tensor, Tensor]:
        """The tokens, and 1 for each that is not padding."""
        tensors = [torch.tensor(row, device=self.backbone.device) for row in rows]
        real = [torch.ones_like(row) for row in tensors]
        return pad_sequence(tensors, True, self.pad_token, side), pad_sequence(real, True, 0, side)


class EncoderDecoder(ChatModel):
    _padding_side = "right"

    @property
    def encoder(self) -> Any:
        return self.backbone.get_encoder()

    def sees_later_tokens(self) -> bool:
        return False  # Its encoder is meant to, and reads only the prompt.

    def arguments(self, inputs: Inputs) -> tuple[dict[str, Any], Tensor]:
        """The prompt goes to the encoder. The decoder's start token takes the place of the prompt's last."""
        if (prompts := inputs.prompt_lengths) is None:
            raise ValueError("An encoder-decoder needs Inputs with prompt_lengths.")
        tokens, lengths = inputs.input_ids, inputs.attention_mask.sum(1)
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        in_prompt = positions[: prompts.max()] < prompts[:, None]
        places = prompts[:, None] - 1 + positions[: (lengths - prompts).max() + 1]
        real, places = places < lengths[:, None], places.clamp_max(tokens.shape[1] - 1)
        answers = tokens.gather(1, places)
        answers[:, 0] = self.backbone.generation_config.decoder_start_token_id
        given = {
            "input_ids": tokens[:, : in_prompt.shape[1]].masked_fill(~in_prompt, self.pad_token),
            "attention_mask": in_prompt.long(),
            "decoder_input_ids": answers,
            "decoder_attention_mask": real.long(),
        }
        return given, inputs.predicted.gather(1, places) & real


def _decoder_start(backbone: Any) -> int | None:
    if not _has_encoder(backbone.config):
        return None
    places = (backbone.generation_config, backbone.config)
    keys = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
    return next(token for key in keys for place in places if (token := getattr(place, key, None)) is not None)
