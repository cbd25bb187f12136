"""A causal language model, which gives logits at the positions that are asked for."""

from typing import Any

import transformers
from torch import Tensor, nn
from transformers.models.auto import modeling_auto

from clbench.models.model import Inputs, Model, Output
from clbench.models.pretrained import Pretrained, load_config
from clbench.protocol.errors import UserError


def open_causal_model(name: str) -> Pretrained:
    config = load_config(name)
    # BERT and its relatives have a "causal" class too, which would see the token that it predicts.
    if (
        config.model_type not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        or config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        or getattr(config, "is_encoder_decoder", False)
    ):
        raise UserError(
            f"Language modelling needs a causal model (GPT-2, Llama, GPT-NeoX and the like), "
            f"but {name} is a '{config.model_type}' model."
        )
    pretrained = Pretrained(name, config, transformers.AutoModelForCausalLM)
    if pretrained.tokenizer.eos_token_id is None:
        raise UserError(f"The tokenizer of {name} has no end-of-text token.")
    return pretrained


class CausalModel(Model):
    selects_before_head = False
    """A shortcut may set it, so that the head runs only on the positions that are asked for."""

    @property
    def head(self) -> nn.Module:  # type: ignore[override]
        return self.backbone.get_output_embeddings()

    def forward(self, inputs: Inputs) -> Output:
        return Output(*self.logits_and_features(inputs))

    def logits_and_features(self, inputs: Inputs, with_logits: bool = True) -> tuple[Tensor, Tensor]:
        wanted = inputs.attention_mask.bool() if inputs.predict_at is None else inputs.predict_at
        given: dict[str, Any] = {"input_ids": inputs.input_ids, "attention_mask": inputs.attention_mask}
        if self.pack and (row := self.pack(self, given)):
            given, wanted = row, wanted[inputs.attention_mask.bool()][None]
        features: list[Tensor] = []

        def keep_wanted(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor | None:
            features.append(arguments[0][wanted])
            return features[0][None, : None if with_logits else 0] if self.selects_before_head else None

        # A hook leaves the model's own forward pass in charge of whatever it does to the logits afterwards.
        with self.head.register_forward_pre_hook(keep_wanted):
            logits = self.backbone(**given, use_cache=False).logits
        return logits.squeeze(0) if self.selects_before_head else logits[wanted], features[0]
