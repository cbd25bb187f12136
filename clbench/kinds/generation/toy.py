"""The tiny chat model on which strategies are checked."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, ClassVar

import torch
from torch import Tensor

from clbench.kinds.language_modelling.toy import LanguageToy
from clbench.models.model import Inputs
from clbench.results.schema import Result

_PROMPT_TOKENS = 5


class GenerationToy(LanguageToy):
    settings: ClassVar[Mapping[str, Any]] = {"epochs": 1, "max_new_tokens": 2}

    def inputs(self, token_ids: Tensor, real: Tensor) -> tuple[Inputs, list[int]]:
        wanted = real.bool() & (torch.arange(real.shape[1], device=real.device) >= _PROMPT_TOKENS - 1)
        prompts = token_ids.new_full((len(token_ids),), _PROMPT_TOKENS)
        return Inputs(token_ids, real, None, wanted, prompts), wanted.sum(1).tolist()

    def learning(self, result: Result) -> tuple[bool, str]:
        base, *after = result.matrices["loss"]
        change = fmean(row[task] - base[task] for task, row in enumerate(after))
        return (
            change <= -0.01,
            f"an answer's loss is {change:+z.2f} from the base model's once its task is trained",
        )
