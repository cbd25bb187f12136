"""The model as strategies see it, with what goes in and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from clbench.data.examples import Example


@dataclass(frozen=True)
class Inputs:
    """Token ids padded on the right. They carry neither labels nor task identity."""

    input_ids: Tensor
    attention_mask: Tensor
    token_type_ids: Tensor | None = None
    predict_at: Tensor | None = None
    """Language modelling: the positions whose next token is wanted. None means all but the padding."""


@dataclass(frozen=True)
class Batch:
    examples: Sequence[Example]
    inputs: Inputs
    targets: Tensor
    """Language modelling: a token per predicted position, or a row of them if any window has `soft_targets`.

    Classification: [rows, classes], True if right.
    """
    weights: Tensor
    """One for each row of `targets`."""


@dataclass
class Output:
    logits: Tensor
    """[predicted positions, vocabulary], or [rows, classes seen so far]."""
    features: Tensor
    """What the head read, with a row for each row of `logits`."""
    routing: Tensor | None = None
    """[rows, routes]: how a routed method shared each row among its experts or prompts."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """Whatever a strategy's `forward` wants to hand to its `penalty`."""

    def cross_entropy(self, targets: Tensor) -> Tensor:
        """Not public: each row's loss. A row's target is a token, or several that weigh the same."""
        return -self.logits.float().log_softmax(1).gather(1, targets.view(len(targets), -1)).mean(1)

    def weighted_cross_entropy(self, targets: Tensor, weights: Tensor) -> Tensor:
        """Not public: the weighted sum of those losses."""
        return (self.cross_entropy(targets) * weights).sum()


class Model(nn.Module):
    """A transformers model (`backbone`) with the head of its kind of task. Call it with `Inputs`."""

    head: nn.Module
    pack: Callable[[Any, dict[str, Tensor]], dict[str, Any] | None] | None = None
    """Not public: a shortcut may set it, to turn a padded batch into one row with its `text_lengths`."""
    defer_logits: Callable[[Any, Inputs, bool], Output | None] | None = None
    """Not public: a shortcut may set it, to give an output whose loss needs no logits."""

    def __init__(self, backbone: Any, tokenizer: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.tokenizer = tokenizer
        self.cached: Callable[[object, Callable[[], Tensor]], Tensor] | None = None
        """Not public: set by the harness where frozen features may be shared between runs."""

    @property
    def width(self) -> int:
        """The size of a feature vector."""
        return int(self.backbone.config.hidden_size)

    @property
    def start_token(self) -> Any:
        """Not public: the token before a language model's every text; None if the tokenizer has none."""
        tokenizer = self.tokenizer
        return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id

    @property
    def max_positions(self) -> int:
        """The longest input that the backbone takes."""
        return int(getattr(self.backbone.config, "max_position_embeddings", 2**31)) - self.first_position

    @property
    def first_position(self) -> int:
        """Not public: the first token's position id. RoBERTa's start after its padding index."""
        table = getattr(getattr(self.backbone, "embeddings", None), "position_embeddings", None)
        return 0 if table is None or table.padding_idx is None else table.padding_idx + 1

    def forward(self, inputs: Inputs) -> Output:
        raise NotImplementedError

    def for_loss(self, inputs: Inputs, sparse: bool) -> Output:
        """Not public: as calling the model, for an output whose loss is differentiated at most once.

        `sparse` allows sparse gradients on the way to a weight, which only the loop is sure to expect.
        """
        return (self.defer_logits and self.defer_logits(self, inputs, sparse)) or self(inputs)

    @torch.no_grad()
    def embed_frozen(self, inputs: Inputs) -> Tensor:
        """`embed` without gradient or dropout, for a backbone that is still as it was loaded."""
        if self.training:  # Training batches differ from seed to seed, so caching them would never pay.
            features = self.eval().embed(inputs)
            self.train()
            return features
        if self.cached is None:
            return self.embed(inputs)
        device = inputs.input_ids.device
        parts = (inputs.input_ids, inputs.attention_mask, inputs.token_type_ids)
        key = ([part.tolist() for part in parts if part is not None], torch.is_autocast_enabled(device.type))
        return self.cached(key, lambda: self.embed(inputs)).to(device)

    def embed(self, inputs: Inputs, prefix: Tensor | None = None) -> Tensor:
        """Each row's last hidden states, averaged over its real tokens.

        `prefix` ([rows, length, width]) goes before the tokens' embeddings, and is not averaged over.
        """
        given = {"input_ids": inputs.input_ids, "attention_mask": inputs.attention_mask}
        if inputs.token_type_ids is not None:
            given["token_type_ids"] = inputs.token_type_ids
        if prefix is None and self.pack and (row := self.pack(self, given)):
            states = self.backbone.base_model(**row, use_cache=False).last_hidden_state[0].float()
            return torch.stack([text.mean(0) for text in states.split(row["text_lengths"])])
        if prefix is not None:
            words = self.backbone.get_input_embeddings()(given.pop("input_ids"))
            fills = {"attention_mask": 1, "token_type_ids": 0}
            given = {
                key: nn.functional.pad(ids, (prefix.shape[1], 0), value=fills[key])
                for key, ids in given.items()
            }
            given["inputs_embeds"] = torch.cat([prefix, words], 1)
        states = self.backbone.base_model(**given, use_cache=False).last_hidden_state
        real = inputs.attention_mask.unsqueeze(-1)
        return (states[:, -real.shape[1] :].float() * real).sum(1) / real.sum(1)
