"""The tiny language model on which strategies are checked."""

from collections.abc import Mapping
from statistics import geometric_mean
from typing import Any, ClassVar

import transformers
from torch import Tensor

from clbench.models.model import Inputs
from clbench.results.schema import Result

_BLOCKS = 4


class LanguageToy:
    settings: ClassVar[Mapping[str, Any]] = {"epochs": 1}

    def model(self, shape: dict[str, Any], tokenizer: Any, word_topics: Tensor) -> Any:
        # Large weights let adapters move the logits.
        config = transformers.GPT2Config(
            **shape, num_hidden_layers=_BLOCKS, n_inner=64, initializer_range=0.1
        )
        return transformers.GPT2LMHeadModel(config)

    def inputs(self, token_ids: Tensor, real: Tensor) -> tuple[Inputs, list[int]]:
        return Inputs(token_ids, real, predict_at=real.bool()), real.sum(1).tolist()

    def learning(self, result: Result) -> tuple[bool, str]:
        base, *after = result.matrices["perplexity"]
        ratio = geometric_mean(row[task] / base[task] for task, row in enumerate(after))
        seen = f"a task's perplexity is {ratio - 1:+z.1%} from the base model's once it is trained"
        return ratio <= 0.99, seen
