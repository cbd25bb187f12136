"""The model as strategies see it, with what goes in and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule

from clbench.data.examples import Example

NO_LIMIT = 2**31
"""The length that a model with relative positions takes. Its configuration states none, or -1."""


@dataclass(frozen=True)
class Inputs:
    """Token ids padded on the right. They carry neither labels nor task identity."""

    input_ids: Tensor
    attention_mask: Tensor
    token_type_ids: Tensor | None = None
    predict_at: Tensor | None = None
    """Language modelling: the positions whose next token is wanted. None means all but the padding."""
    prompt_lengths: Tensor | None = None
    """Generation: how many of each row's first tokens are its prompt; 0 for general text."""

    @property
    def predicted(self) -> Tensor:
        """`predict_at`, filled in."""
        return self.attention_mask.bool() if self.predict_at is None else self.predict_at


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
    router_loss: Tensor | float = field(default=0.0, kw_only=True)
    """Not public: in training, the loss that keeps a mixture of experts balanced."""

    def cross_entropy(self, targets: Tensor) -> Tensor:
        """Not public: each row's loss. A row's target is a token, or several that weigh the same."""
        return -self.logits.float().log_softmax(1).gather(1, targets.view(len(targets), -1)).mean(1)

    def weighted_cross_entropy(self, targets: Tensor, weights: Tensor) -> Tensor:
        """Not public: the weighted sum of those losses."""
        return (self.cross_entropy(targets) * weights).sum()


class Model(nn.Module):
    """A transformers model (`backbone`) with the head of its kind of task. Call it with `Inputs`."""

    kind: ClassVar[str]
    """The name of the kind of task that it serves."""
    head: nn.Module
    width: int = 0
    """The size of a feature vector."""
    pack: Callable[[Any, dict[str, Tensor]], dict[str, Any] | None] | None = None
    """Not public: a shortcut may set it, to turn a padded batch into one row with its `text_lengths`."""
    defer_logits: Callable[[Any, Inputs, bool], Output | None] | None = None
    """Not public: a shortcut may set it, to give an output whose loss needs no logits."""

    def __init__(self, backbone: Any, tokenizer: Any) -> None:
        super().__init__()
        self.backbone = backbone
        self.tokenizer = tokenizer
        self.reserved_positions: int = getattr(backbone, "virtual_tokens", 0)
        """Not public: the positions that are kept free for a learned prompt."""
        self.cached: Callable[[object, Callable[[], Tensor]], Tensor] | None = None
        """Not public: set by the harness where frozen features may be shared between runs."""
        self.width = self.text_config.hidden_size if backbone.device.type == "meta" else self._find_width()

    @torch.no_grad()
    def _find_width(self) -> int:
        inputs = self.sample_inputs([2])
        if self.is_sharded:
            return self.backbone(inputs.input_ids, output_hidden_states=True).hidden_states[-1].shape[2]
        return self.embed(inputs).shape[1]

    @property
    def is_sharded(self) -> bool:
        """Not public: if so, only the whole backbone can be called, and all processes must call it alike."""
        return isinstance(self.backbone, FSDPModule)

    @property
    def text_config(self) -> Any:
        """Not public: the backbone's configuration, or that of its text part if it has several."""
        return self.backbone.config.get_text_config()

    @property
    def encoder(self) -> Any:
        """Not public: the part of the backbone that turns a text into hidden states."""
        return self.backbone.base_model

    @property
    def embedding_rows(self) -> int:
        """Not public: read from the weight, because an adapter's wrapper has no `num_embeddings`."""
        return self.backbone.get_input_embeddings().weight.shape[0]

    @property
    def pad_token(self) -> int:
        """Not public: a token to pad with."""
        token = self.tokenizer.pad_token_id or 0
        return token if token < self.embedding_rows else 0

    def sample_inputs(self, lengths: Sequence[int]) -> Inputs:
        """Not public: rows of ordinary tokens, the same every time, on which to try the model."""
        vocabulary = min(self.tokenizer.vocab_size, self.embedding_rows)
        ordinary = torch.tensor(
            sorted(set(range(min(vocabulary, 1000))) - set(self.tokenizer.all_special_ids))
        )
        real = torch.arange(min(max(lengths), self.max_positions)) < torch.tensor(lengths)[:, None]
        drawn = torch.randint(len(ordinary), real.shape, generator=torch.Generator().manual_seed(0))
        return Inputs(ordinary[drawn].to(self.backbone.device), real.long().to(self.backbone.device))

    @property
    def start_token(self) -> Any:
        """Not public: the token before a language model's every text; None if the tokenizer has none."""
        tokenizer = self.tokenizer
        return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id

    @property
    def max_positions(self) -> int:
        """The longest input that the backbone takes."""
        stated = [
            getattr(self.text_config, key, None) or 0 for key in ("max_position_embeddings", "max_seq_len")
        ]
        taken = self.first_position + self.reserved_positions
        return next((limit - taken for limit in stated if limit > 0), NO_LIMIT)

    @property
    def first_position(self) -> int:
        """Not public: the first token's position id. RoBERTa's start after its padding index."""
        table = getattr(getattr(self.backbone, "embeddings", None), "position_embeddings", None)
        return 0 if (padding := getattr(table, "padding_idx", None)) is None else padding + 1

    def forward(self, inputs: Inputs) -> Output:
        raise NotImplementedError

    def for_loss(self, inputs: Inputs, sparse: bool) -> Output:
        """Not public: as calling the model, for an output whose loss is differentiated at most once.

        `sparse` allows sparse gradients on the way to a weight, which only the loop is sure to expect.
        """
        return (self.defer_logits and self.defer_logits(self, inputs, sparse)) or self(inputs)

    @torch.no_grad()
    def embed_frozen(self, inputs: Inputs, adapter: str = "") -> Tensor:
        """`embed` without gradient or dropout, for a backbone that is still as it was loaded.

        `adapter` is not public. It is the fingerprint of one that is active.
        """
        if self.training:  # Training batches differ from seed to seed, so caching them would never pay.
            features = self.eval().embed(inputs)
            self.train()
            return features
        if self.cached is None:
            return self.embed(inputs)
        device = inputs.input_ids.device
        parts = (inputs.input_ids, inputs.attention_mask, inputs.token_type_ids)
        key = ([part.tolist() for part in parts if part is not None], torch.is_autocast_enabled(device.type))
        return self.cached((key, adapter), lambda: self.embed(inputs)).to(device)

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
        states = self.encoder(**given, use_cache=False).last_hidden_state
        real = inputs.attention_mask.unsqueeze(-1).to(states.device)  # The layers may span several devices.
        return (states[:, -real.shape[1] :].float() * real).sum(1) / real.sum(1)
