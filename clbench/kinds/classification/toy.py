"""The tiny encoder on which strategies are checked."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, ClassVar

import torch
import transformers
from tokenizers.processors import TemplateProcessing
from torch import Tensor

from clbench.models.model import Inputs

_BLOCKS = 2


class ClassificationToy:
    settings: ClassVar[Mapping[str, Any]] = {"epochs": 4}

    def model(self, shape: dict[str, Any], tokenizer: Any, word_topics: Tensor) -> Any:
        end = (tokenizer.eos_token, tokenizer.eos_token_id)
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
            f"{end[0]} $A {end[0]}", special_tokens=[end]
        )
        config = transformers.BertConfig(**shape, num_hidden_layers=_BLOCKS, intermediate_size=64)
        model = transformers.BertModel(config)
        # As in a trained model, a topic's words get similar embeddings, so that a frozen encoder can learn.
        centres, words = torch.randn(int(word_topics.max()) + 1, shape["hidden_size"]), word_topics >= 0
        model.get_input_embeddings().weight.data[words] += 0.05 * centres[word_topics[words]]
        return model

    def inputs(self, token_ids: Tensor, real: Tensor) -> tuple[Inputs, list[int]]:
        return Inputs(token_ids, real, token_ids * 0), [1] * len(token_ids)

    def learning(self, result: Any) -> tuple[bool, str]:
        accuracy = fmean(row[task] for task, row in enumerate(result.matrices["task_aware_accuracy"]))
        chance = len(result.tasks) / len(result.classes)
        seen = f"a task's accuracy is {accuracy:.0f}% once it is trained; chance is {chance:.0%}"
        return accuracy >= 40, seen
