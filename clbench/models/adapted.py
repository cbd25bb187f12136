"""A model with an unmerged PEFT adapter, which can be scored like a plain transformers model."""

from typing import Any

from torch import Tensor, nn


class Adapted(nn.Module):
    """Every pass goes through PEFT. Any other attribute is that of the transformers model."""

    def __init__(self, peft_model: Any, backbone: Any) -> None:
        """`peft_model` wraps `backbone`, or only its body if the adapter was trained without a head."""
        super().__init__()
        self.runner = peft_model if peft_model.get_base_model() is backbone else backbone
        vars(self)["backbone"] = backbone  # Not registered as a submodule, because `runner` holds it.
        self.virtual_tokens: int = getattr(peft_model.active_peft_config, "num_virtual_tokens", 0)
        self.is_mergeable = False
        """If so, it treats each token by itself, which most shortcuts rely on."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(vars(self).get("backbone"), name)

    @property
    def generation_config(self) -> Any:
        return self.backbone.generation_config

    @generation_config.setter
    def generation_config(self, config: Any) -> None:
        self.backbone.generation_config = config

    def forward(self, input_ids: Tensor, **given: Any) -> Any:
        """The logits have no positions for a learned prompt, so they line up with the input."""
        if not self.virtual_tokens or getattr(self.config, "is_encoder_decoder", False):
            return self.runner(input_ids=input_ids, **given)

        def without_prompt(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            return arguments[0][:, -input_ids.shape[1] :]

        with self.get_output_embeddings().register_forward_pre_hook(without_prompt, prepend=True):
            return self.runner(input_ids=input_ids, **given)

    def generate(self, **given: Any) -> Any:
        return self.runner.generate(**given)

    def tie_weights(self) -> None:
        """lm-eval calls this. It must not replace a head that the adapter has trained."""
