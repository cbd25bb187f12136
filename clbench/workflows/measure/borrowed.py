"""Scores a model that someone else is training, and hands it back as it was."""

import copy
import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.utils import extract_model_from_parallel

from clbench.models.causal import as_causal
from clbench.models.files import loading
from clbench.models.pretrained import Pretrained
from clbench.protocol.errors import UserError


class InMemory(Pretrained):
    """A model that is loaded already. Use it only inside `borrowed`."""

    def __init__(self, model: Any, tokenizer: Any, answers: bool) -> None:
        """`answers` says that it is to answer prompts, which an encoder-decoder can do too."""
        model = extract_model_from_parallel(model, keep_torch_compile=False)
        if hasattr(model, "get_base_model"):  # A PEFT model's adapters sit inside the layers that it wraps.
            if model.active_peft_config.is_prompt_learning:
                raise UserError("A learned prompt cannot be measured: it is no part of the model's layers.")
            model = model.get_base_model()
        if not isinstance(model, transformers.GenerationMixin):
            raise UserError(f"Only a language model can be measured, and {type(model).__name__} is none.")
        self.backbone: Any = model
        self.config, self.name = model.config, model.name_or_path or "the model"
        self.tokenizer = _own_copy(tokenizer, model.name_or_path)
        state = self.tokenizer.backend_tokenizer.to_str() + repr(self.tokenizer.special_tokens_map)
        self.weightless_fingerprint = hashlib.sha256(state.encode()).hexdigest()
        if not (answers and getattr(self.config, "is_encoder_decoder", False)):
            as_causal(self, "General text needs a causal model")

    def empty_backbone(self, device: str = "meta") -> Any:
        return self.backbone


def _own_copy(tokenizer: Any, model_name: str) -> Any:
    """Scoring changes a tokenizer's padding, and may give it a chat template."""
    tokenizer = copy.deepcopy(getattr(tokenizer, "tokenizer", tokenizer))  # A processor holds one.
    if tokenizer is None and model_name:
        with suppress(UserError), loading(model_name):
            tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, trust_remote_code=False)
    if not getattr(tokenizer, "is_fast", False) or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError("ForgettingCallback needs the model's fast tokenizer. Give it as `tokenizer=`.")
    return tokenizer


@contextmanager
def borrowed(model: Any, backbone: Any) -> Iterator[None]:
    """In eval mode and without gradients. `backbone` is the transformers model in the Trainer's `model`."""
    head = backbone.get_output_embeddings()
    modes = {module: module.training for module in model.modules()}
    hooks, generation = set(head._forward_hooks), backbone.generation_config
    # accelerate wraps `forward` in the training's mixed precision. Scores have their own.
    mixed = backbone.forward if "_original_forward" in vars(backbone) else None
    try:
        model.eval()
        if mixed:
            backbone.forward = backbone._original_forward
        with torch.no_grad():
            yield
    finally:
        if mixed:
            backbone.forward = mixed
        backbone.generation_config = generation
        for added in head._forward_hooks.keys() - hooks:
            del head._forward_hooks[added]
        for module, training in modes.items():
            module.training = training


@contextmanager
def same_random_state() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
