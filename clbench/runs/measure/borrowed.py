"""Scores a model that someone else is training, and hands it back as it was."""

import copy
import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
import transformers
from accelerate.utils import extract_model_from_parallel

from clbench.config.errors import UserError
from clbench.evaluation.probes.isolation import same_random_state
from clbench.models.adapted import Adapted
from clbench.models.causal import as_causal
from clbench.models.files import loading
from clbench.models.pretrained import Pretrained

_16_BITS = (torch.bfloat16, torch.float16)


class InMemory(Pretrained):
    """A model that is loaded already. Use it only inside `borrowed`."""

    def __init__(self, model: Any, tokenizer: Any, answers: bool) -> None:
        """`answers` says that it is to answer prompts, which an encoder-decoder can do too."""
        model = extract_model_from_parallel(model, keep_torch_compile=False)
        peft_model = model if hasattr(model, "get_base_model") else None
        model = peft_model.get_base_model() if peft_model else model
        if not isinstance(model, transformers.GenerationMixin):
            raise UserError(f"Only a language model can be measured, and {type(model).__name__} is none.")
        self.inner: Any = model
        """The transformers model. An adapter's layers are inside it, but a learned prompt is not."""
        self.backbone: Any = Adapted(peft_model, model) if peft_model else model
        self.virtual_tokens: int = getattr(self.backbone, "virtual_tokens", 0)
        self.config, self.name = model.config, model.name_or_path or "the model"
        self.tokenizer = _own_copy(tokenizer, model.name_or_path)
        state = self.tokenizer.backend_tokenizer.to_str() + repr(self.tokenizer.special_tokens_map)
        self.weightless_fingerprint = hashlib.sha256(state.encode()).hexdigest()
        if not (answers and getattr(self.config, "is_encoder_decoder", False)):
            as_causal(self, "General text needs a causal model")

    def empty_backbone(self, device: str = "meta") -> Any:
        return self.backbone


def _own_copy(tokenizer: Any, model_name: str) -> Any:
    """A copy is needed, because scoring changes a tokenizer's padding and may give it a chat template."""
    tokenizer = copy.deepcopy(getattr(tokenizer, "tokenizer", tokenizer))  # A processor holds one.
    if tokenizer is None and model_name:
        with suppress(UserError), loading(model_name):
            tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, trust_remote_code=False)
    if not getattr(tokenizer, "is_fast", False) or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError("ForgettingCallback needs the model's fast tokenizer. Give it as `tokenizer=`.")
    return tokenizer


@contextmanager
def borrowed(model: Any, backbone: Any) -> Iterator[None]:
    """Readies a Trainer's `model` for scoring, and undoes it. `backbone` is the transformers model in it."""
    head = backbone.get_output_embeddings()
    modes = {module: module.training for module in model.modules()}
    hooks, generation = set(head._forward_hooks), backbone.generation_config
    try:
        model.eval()
        with same_random_state(), torch.no_grad(), _own_precision(model, backbone):
            yield
    finally:
        backbone.generation_config = generation
        for added in head._forward_hooks.keys() - hooks:
            del head._forward_hooks[added]
            head._forward_hooks_with_kwargs.pop(added, None)
        for module, training in modes.items():
            module.training = training


@contextmanager
def _own_precision(model: Any, backbone: Any) -> Iterator[None]:
    """Leaves out the training's mixed precision, but keeps what a model with 16-bit weights needs to run."""
    with ExitStack() as stack:
        for module in model.modules():
            if "_original_forward" in vars(module):  # accelerate has wrapped its `forward` in autocast.
                stack.enter_context(_with_forward(module, module._original_forward))
        if narrow := next((w.dtype for w in backbone.parameters() if w.dtype in _16_BITS), None):
            # Norms are often kept in fp32, and only under autocast can a 16-bit layer read their output.
            autocast = partial(torch.autocast, backbone.device.type, narrow)
            stack.enter_context(autocast())
            stack.enter_context(_with_forward(backbone, autocast()(backbone.forward)))
        yield


@contextmanager
def _with_forward(module: Any, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")
    module.forward = forward
    try:
        yield
    finally:
        if own:
            module.forward = own
        else:
            del module.forward
