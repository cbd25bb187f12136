"""Context-aware continual pre-training (CA-CPT).

The paper makes up to 13 samples of a text, each with a masked beginning and a target span. All are prefixes
of one sequence, so a causal model gives their gradient in one pass, if each token's loss is weighted by the
number of samples in which it is a target.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from clbench import Context, Example, Examples, Model, Strategy, StrategySettings, Traits

from .parts.titles import with_titles

Rule = Literal["metadata", "sequential", "90/10", "80/20", "70/30", "first_k"]
_PAPER_RULES: tuple[Rule, ...] = ("metadata", "sequential", "90/10", "80/20", "70/30")
_ALL_RULES = (*_PAPER_RULES, "first_k")
_MASKED_TENTHS = {"90/10": 9, "80/20": 8, "70/30": 7}


def _in_standard_order(rules: Any) -> Any:
    names = {name.strip().lower() for name in (rules.split(",") if isinstance(rules, str) else rules)}
    return [*(rule for rule in _ALL_RULES if rule in names), *sorted(names.difference(_ALL_RULES))]


class CaCptSettings(StrategySettings):
    rules: Annotated[tuple[Rule, ...], BeforeValidator(_in_standard_order)] = Field(
        _PAPER_RULES, min_length=1, description="Any of the paper's five rules, and first_k."
    )
    k: int = Field(8, ge=0, description="How many tokens the first_k rule masks.")
    materialize: bool = Field(False, description="Train on the samples themselves: 13 times the steps.")
    title_model: str = Field("", description="An instruct model that writes the missing titles.")

    @model_validator(mode="after")
    def _each_has_an_effect(self) -> Self:
        if "k" in self.model_fields_set and "first_k" not in self.rules:
            raise ValueError("k only acts with cacpt.rules=first_k")
        if self.title_model and "metadata" not in self.rules:
            raise ValueError("title_model only acts with the metadata rule")
        return self


class CaCpt(Strategy):
    """Shows a text's title and opening as context, and learns mostly from the rest of it."""

    full_name = "Context-aware continual pre-training"
    family = "loss weighting"
    version = 1
    Settings = CaCptSettings
    settings: CaCptSettings
    traits = Traits(kinds=("language_modelling",), shardable=True)

    def begin_task(self, model: Model, data: Examples, ctx: Context) -> None:
        if self.settings.title_model:
            self._titled = partial(with_titles, model=model, title_model=self.settings.title_model)

    def weigh(self, example: Example) -> Example:
        if example.soft_targets:
            return example  # One of anchor's samples: all of it is to be preserved, so nothing is masked.
        if self.settings.materialize and example.weights:
            return example  # One of the samples made below.
        spans = self._target_spans(example)
        weighed = self._with_targets(example, spans)
        if self.settings.materialize and spans:
            # A replayed window among single samples must count as one of them, not as all 13.
            return weighed.weighted([1 / len(spans)] * len(example.tokens))
        return weighed

    def examples(self, data: Examples, ctx: Context) -> Sequence[Example]:
        if self.settings.title_model:
            data = self._titled(data, ctx=ctx)
        if not self.settings.materialize:
            return data
        samples = [(row, span) for row, window in enumerate(data) for span in self._target_spans(window)]

        def sample(position: int) -> Example:
            row, span = samples[position]
            window = data[row]
            prefix = replace(window, tokens=window.tokens[: span.stop], weights=window.weights[: span.stop])
            return self._with_targets(prefix, [span])

        return Examples(len(samples), sample)

    def _target_spans(self, window: Example) -> list[range]:
        """The target of each of the paper's samples. A window under ten tokens has some empty tenths."""
        length = len(window.tokens)
        tenths = [length * n // 10 for n in range(11)]
        spans: dict[str, list[range]] = {
            "metadata": [range(length)] if window.metadata or self.settings.title_model else [],
            "sequential": [range(start, stop) for start, stop in pairwise(tenths[1:])],
            "first_k": [range(self.settings.k, length)],
            **{rule: [range(tenths[masked], length)] for rule, masked in _MASKED_TENTHS.items()},
        }
        return [span for rule in self.settings.rules for span in spans[rule] if span]

    def _with_targets(self, window: Example, spans: list[range]) -> Example:
        counts = np.zeros(len(window.tokens))
        for span in spans:
            counts[span.start : span.stop] += 1
        context = window.metadata if "metadata" in self.settings.rules else ()
        return replace(window, context=window.context + context).weighted(counts.tolist())
