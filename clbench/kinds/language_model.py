"""A causal model that computes logits only where they are wanted, and only if they are."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from ..model import Inputs, Model, Output
from ..speed.untouched import untouched


@dataclass(kw_only=True)
class DeferredOutput(Output):
    """Its logits are computed when first read. The loss never reads them, but a strategy's penalty may."""

    head: nn.Linear
    matrix: Tensor
    """The head's weight, as the loss is to reach it."""

    def __post_init__(self) -> None:
        if self.logits is None:
            del self.logits

    @cached_property  # type: ignore[misc]
    def logits(self) -> Tensor:  # type: ignore[override]
        # As in the pass that they belong to, even if they are first read under `no_grad`.
        with torch.set_grad_enabled(self.features.requires_grad or self.matrix.requires_grad):
            return self.head(self.features)

    @property
    def unused_head(self) -> nn.Linear | None:
        return None if "logits" in vars(self) else self.head


class _Unchanged(torch.autograd.Function):
    """Unlike a view, it hands back the very gradient that it was given."""

    @staticmethod
    def forward(_: object, weight: Tensor) -> Tensor:
        return weight.detach()

    @staticmethod
    def backward(_: object, *gradient: Tensor) -> tuple[Tensor, ...]:
        return gradient


class LanguageModel(Model):
    _head_is_linear = False

    @property
    def head(self) -> nn.Module:  # type: ignore[override]
        return self.backbone.get_output_embeddings()

    def forward(self, inputs: Inputs) -> Output:
        return Output(*self._run(inputs, with_logits=True))

    @torch.no_grad()
    def find_shortcuts(self) -> None:
        """Some models scale or cap their logits, and then only their own forward pass can give them."""
        super().find_shortcuts()
        tokens = torch.arange(2, device=self.backbone.device)[None]
        output, head = self(Inputs(tokens, torch.ones_like(tokens))), self.head
        self._head_is_linear = type(head) is nn.Linear and torch.equal(
            output.logits, nn.functional.linear(output.features[None], head.weight, head.bias)[0]
        )

    def deferred(self, inputs: Inputs, sparse: bool) -> Output:
        head, table = self.head, self.backbone.get_input_embeddings()
        if not (self._head_is_linear and type(head) is nn.Linear and untouched(self)):
            return self(inputs)
        # A tied table's few rows of gradient are added into the head's, with no second full matrix. Autograd
        # adds in place only if the full one arrives last, as it does through a node that was made first.
        table.sparse = sparse and table.weight is head.weight and table.weight.is_cpu
        matrix = _Unchanged.apply(head.weight)
        try:
            return DeferredOutput(None, self._run(inputs, with_logits=False)[1], head=head, matrix=matrix)  # type: ignore[arg-type]
        finally:
            table.sparse = False

    def _run(self, inputs: Inputs, with_logits: bool) -> tuple[Tensor, Tensor]:
        wanted = inputs.attention_mask.bool() if inputs.predict_at is None else inputs.predict_at
        given = {"input_ids": inputs.input_ids, "attention_mask": inputs.attention_mask}
        if row := self._packed(given):
            given, wanted = row, wanted[inputs.attention_mask.bool()][None]
        features: list[Tensor] = []

        def keep_wanted(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            features.append(arguments[0][wanted])
            return features[0][None, : None if with_logits else 0]

        # The head is the costliest layer of a small model, so it skips padding and masked tokens. A hook
        # leaves the model's own forward pass in charge of whatever it does to the logits afterwards.
        with self.head.register_forward_pre_hook(keep_wanted):
            result = self.backbone(**given, use_cache=False)
        return result.logits.squeeze(0), features[0]
