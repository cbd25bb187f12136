"""A causal language model, which gives logits at the positions that are asked for."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.models.auto import modeling_auto

from clbench.config.errors import UserError
from clbench.models.chat_template import ChatFrame, own_template
from clbench.models.model import Inputs, Model, Output
from clbench.models.pretrained import Pretrained


def open_causal_model(name: str, **parts: Any) -> Pretrained:
    return as_causal(
        Pretrained(name, transformers.AutoModelForCausalLM, **parts),
        "Language modelling needs a causal model",
    )


def as_causal(pretrained: Pretrained, need: str) -> Pretrained:
    name, config = pretrained.name, pretrained.config
    # BERT and its relatives have a "causal" class too, which hides later tokens only if told to.
    is_encoder = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not (
        getattr(config, "is_decoder", False)
    )
    has_class = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if is_encoder or not has_class or getattr(config, "is_encoder_decoder", False):
        raise UserError(
            f"{need} (GPT-2, Llama, GPT-NeoX and the like), but {name} is a '{config.model_type}' model."
        )
    if pretrained.tokenizer.eos_token_id is None:
        raise UserError(f"The tokenizer of {name} has no end-of-text token.")
    return pretrained


class CausalModel(Model):
    kind = "language_modelling"
    selects_before_head = False
    """A shortcut may set it, so that the head runs only on the positions that are asked for."""

    def __init__(self, backbone: Any, tokenizer: Any) -> None:
        super().__init__(backbone, tokenizer)
        self.fp32_hook = self.head.register_forward_hook(_in_fp32, with_kwargs=True)

    @property
    def head(self) -> nn.Module:  # type: ignore[override]
        return self.backbone.get_output_embeddings()

    @torch.no_grad()
    def sees_later_tokens(self) -> bool:
        """Found by changing the end of a text, since a configuration can say one thing and do another."""
        tokens = self.sample_inputs([6, 6]).input_ids
        tokens[1, :3] = tokens[0, :3]
        one, other = self.backbone(input_ids=tokens, attention_mask=torch.ones_like(tokens)).logits[:, :3]
        rounding = max(1e-4, 2 * torch.finfo(self.backbone.dtype).eps)
        return bool((one - other).abs().max() > rounding * one.abs().max())

    def chat_frame(self) -> ChatFrame | None:
        """Not public: None unless the model came with a chat template that marks a user's turn."""
        template = own_template(self.tokenizer)
        frame = template.frame() if template else None
        return frame if frame and frame.before and frame.after else None

    def forward(self, inputs: Inputs) -> Output:
        return self.run(inputs)

    def arguments(self, inputs: Inputs) -> tuple[dict[str, Any], Tensor]:
        """Not public: those of the backbone, and the positions of its output that are asked for."""
        given = {"input_ids": inputs.input_ids, "attention_mask": inputs.attention_mask}
        if self.pack and (row := self.pack(self, given)):
            return row, inputs.predicted[inputs.attention_mask.bool()][None]
        return given, inputs.predicted

    def run(self, inputs: Inputs, with_logits: bool = True) -> Output:
        return self.read(*self.arguments(inputs), with_logits)[0]

    def read(
        self, given: dict[str, Any], wanted: Tensor, with_logits: bool = True, use_cache: bool = False
    ) -> tuple[Output, Any]:
        """Not public: one pass over `arguments`. It also gives what the backbone returned."""
        features: list[Tensor] = []

        def keep_wanted(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor | None:
            # A model that is spread over several devices has its last layer on another than its inputs.
            features.append(arguments[0][wanted.to(arguments[0].device)])
            return features[0][None, : None if with_logits else 0] if self.selects_before_head else None

        balance = getattr(self.text_config, "router_aux_loss_coef", 0) if self.training else 0
        if balance:
            given["output_router_logits"] = True
        # A hook leaves the model's own forward pass in charge of whatever it does to the logits afterwards.
        with self.head.register_forward_pre_hook(keep_wanted):
            result = self.backbone(**given, use_cache=use_cache)
        logits = result.logits.squeeze(0) if self.selects_before_head else result.logits[wanted]
        router_loss = getattr(result, "aux_loss", None) if balance else None
        balanced = 0.0 if router_loss is None else balance * router_loss
        return Output(logits, features[0], router_loss=balanced), result


def _in_fp32(head: nn.Module, inputs: tuple[Tensor, ...], named: dict[str, Any], logits: Tensor) -> Tensor:
    """Recomputes the head in fp32 for scoring, because rounding to bf16 inflates perplexity."""
    if head.training or logits.dtype == torch.float32:
        return logits
    again = _WithoutHooks(head)
    weights = {name: w.float() for name, w in again.named_parameters() if w.is_floating_point()}
    with torch.autocast(logits.device.type, enabled=False):
        return torch.func.functional_call(again, weights, (inputs[0].float(),), named)


class _WithoutHooks(nn.Module):
    """Runs the head's own `forward`, which applies any adapter and fetches weights from other devices."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, states: Tensor, **named: Any) -> Tensor:
        return self.head.forward(states, **named)
