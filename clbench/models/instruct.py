"""A local instruct model that answers prompts."""

from collections.abc import Sequence

import torch

from clbench.config.errors import UserError
from clbench.models.causal import open_causal_model
from clbench.models.model import NO_LIMIT

BATCH_SIZE = 8
CUT_OFF = "…"
"""Ends a reply that ran out of tokens."""

Chat = Sequence[str]
"""Turns that alternate between user and model, beginning and ending with the user's."""


class InstructModel:
    def __init__(self, name: str, device: torch.device) -> None:
        pretrained = open_causal_model(name)
        self._tokenizer = pretrained.tokenizer
        if not self._tokenizer.chat_template:
            raise UserError(
                f"{name} is not an instruct model: it has no chat template. "
                "HuggingFaceTB/SmolLM2-135M-Instruct is a small one."
            )
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        backbone, self.record = pretrained.load()
        self.backbone = backbone.to(device).eval()
        # In fp32, a large model's weights would be widened again for every token.
        self._in_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    @torch.no_grad()
    def reply(self, chats: Sequence[Chat], max_tokens: int, temperature: float = 0) -> list[str]:
        """One batch of replies: greedy, or at a `temperature` drawn from torch's global generator."""
        if not chats:
            return []
        turns = [
            [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(chat)]
            for chat in chats
        ]
        texts = self._tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        prompts = self._tokenizer(
            texts,
            add_special_tokens=False,
            padding=True,
            padding_side="left",
            return_token_type_ids=False,
            return_tensors="pt",
            verbose=False,
        ).to(self.backbone.device)
        length = prompts.input_ids.shape[1]
        limit = getattr(self.backbone.config.get_text_config(), "max_position_embeddings", NO_LIMIT)
        if length + max_tokens > limit:
            raise UserError(f"{self.record.name} takes {limit} tokens, too few for a prompt of {length}.")
        sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
        with torch.autocast(self.backbone.device.type, torch.bfloat16, enabled=self._in_bf16):
            written = self.backbone.generate(
                **prompts, **sampling, max_new_tokens=max_tokens, pad_token_id=self._tokenizer.pad_token_id
            )
        special = set(self._tokenizer.all_special_ids)
        return [
            self._tokenizer.decode(row, skip_special_tokens=True) + ("" if row[-1] in special else CUT_OFF)
            for row in written[:, length:].tolist()
        ]
