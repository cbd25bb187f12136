"""Experts: a LoRA adapter for each task, trained alone and chosen among without any gradient step."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from clbench import Context, Examples, Inputs, Model, Output, Phase, TaskInfo, Traits

from .parts.gaussian_router import TaskDensity, fit_covariances
from .parts.lora_bank import LoraSettings
from .parts.lora_stack import LoraStack
from .parts.mixture import mixed_logits
from .parts.statistics import membership


class ExpertsSettings(LoraSettings):
    shrinkage: float = Field(0.1, gt=0, le=1, description="How far each covariance is shrunk to a sphere.")
    pooled_rows: float = Field(3000, ge=0, description="Weight, in rows, of all tasks' covariance in each.")
    router_weight: float = Field(0.1, ge=0, description="Weight of the router's class scores in the logits.")
    word_features: bool = Field(True, description="The router also reads the mean word embedding.")
    least_weight: float = Field(1e-3, ge=0, lt=1, description="Language modelling: drop experts below this.")


class Experts(LoraStack):
    """Trains an adapter for each task and freezes it, then sends each text to the adapter that fits it."""

    full_name = "Frozen experts"
    family = "experts and prototypes"
    version = 1
    Settings = ExpertsSettings
    settings: ExpertsSettings
    traits = Traits(task_id="optional", grows=True)
    incompatible: ClassVar = {
        **LoraStack.incompatible,
        **dict.fromkeys(("joint", "replay"), "each of its experts learns one task"),
    }

    def __init__(self, settings: ExpertsSettings | None = None) -> None:
        super().__init__(settings)
        self.heads: Any = nn.ModuleList()
        self.densities: Any = nn.ModuleList()
        self._tasks: list[TaskInfo] = []

    def grow(self, model: Model, task: TaskInfo) -> None:
        words = model.backbone.get_input_embeddings().embedding_dim if self.settings.word_features else 0
        self.bank.add(model)
        if task.classes:
            self.heads.append(nn.Linear(model.width, len(task.classes)))
        if model.kind != "language_modelling":
            self.densities.append(TaskDensity(model.width + words))
        if alike := [earlier for earlier in self._tasks if task.classes and earlier.classes == task.classes]:
            self._start_from(alike[-1].index)
        self._tasks.append(task)

    @torch.no_grad()
    def _start_from(self, expert: int) -> None:
        """Initialises the new expert from an earlier one, whose task had the same classes."""
        for new, old in zip(self._parameters_of(-1), self._parameters_of(expert), strict=True):
            new.copy_(old)

    def _parameters_of(self, expert: int) -> list[nn.Parameter]:
        return [*self.bank.parameters_of(expert), *(self.heads[expert].parameters() if self.heads else ())]

    def phases(self, model: Model, task: TaskInfo) -> Iterable[Phase]:
        return [Phase(self._parameters_of(-1))]

    def forward(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        if model.kind == "classification":
            return self._classify(model, inputs, task_id)
        if task_id is not None:
            self.bank.use([task_id])
            return model.for_loss(inputs, sparse=False) if self.training else model(inputs)
        return self._answer(model, inputs) if model.kind == "generation" else self._mix(model, inputs)

    def _mix(self, model: Model, inputs: Inputs) -> Output:
        """The base model starts with half the weight, which bounds the harm to a window by ln 2."""
        priors = [0.5, *[0.5 / len(self._tasks)] * len(self._tasks)]
        logits = mixed_logits(
            model,
            inputs,
            priors,
            lambda member: self.bank.use([member - 1] if member else []),
            self.settings.least_weight,
        )[inputs.predicted]
        return Output(logits, logits[:, :0])

    def _answer(self, model: Model, inputs: Inputs) -> Output:
        """General text has no prompt, and is left to the base model."""
        assert inputs.prompt_lengths is not None
        shares = torch.zeros(len(inputs.input_ids), len(self._tasks), device=inputs.input_ids.device)
        if (prompted := inputs.prompt_lengths > 0).any():
            shares[prompted, self._routes(self._frozen_features(model, _prompts(inputs, prompted)))] = 1
        used = shares.any(0).nonzero()[:, 0].tolist()
        self.bank.use(used, None if shares[:, used].all() else shares)
        return replace(model(inputs), routing=shares)

    def _routes(self, frozen: Tensor) -> Tensor:
        return torch.stack([density(frozen).logsumexp(1) for density in self.densities], 1).argmax(1)

    def _classify(self, model: Model, inputs: Inputs, task_id: int | None) -> Output:
        if self.training:
            self.bank.use([len(self._tasks) - 1])
            features = model.embed(inputs)
            return Output(self._among_all_classes(self.heads[-1](features), self._tasks[-1]), features)

        frozen = self._frozen_features(model, inputs)
        if task_id is None:
            routes = self._routes(frozen)
        else:
            routes = torch.full((len(frozen),), task_id, device=frozen.device)
        features = frozen.new_empty(len(frozen), model.width)
        logits = frozen.new_empty(len(frozen), self._tasks[-1].classes_seen)
        for expert in routes.unique().tolist():
            rows = routes == expert
            if model.cached and rows.float().mean() > 0.5:  # The whole batch is scored again at each stage.
                features[rows] = self.bank.embed(model, inputs, expert)[rows]
            else:
                features[rows] = self.bank.embed(model, _rows_of(inputs, rows), expert)
            logits[rows] = self._logits(expert, features[rows], frozen[rows])
        return Output(logits, features, routing=nn.functional.one_hot(routes, len(self._tasks)).float())

    def _logits(self, expert: int, features: Tensor, frozen: Tensor) -> Tensor:
        """The head's logits plus the router's weighted log probabilities: the two make different errors."""
        task, density = self._tasks[expert], self.densities[expert]
        # A label may allow several classes, so a class sums the probabilities of the labels that allow it.
        members = membership(density.statistics.keys, task.classes_seen, features.device)
        log_members = members[:, list(task.classes)].log()
        by_class = (density.label_log_probs(frozen)[:, :, None] + log_members).logsumexp(1)
        logits = self.heads[expert](features) + self.settings.router_weight * by_class
        return self._among_all_classes(logits, task)

    def _among_all_classes(self, own: Tensor, task: TaskInfo) -> Tensor:
        logits = own.new_full((len(own), self._tasks[-1].classes_seen), -torch.inf)
        logits[:, list(task.classes)] = own
        return logits

    @torch.no_grad()
    def _frozen_features(self, model: Model, inputs: Inputs) -> Tensor:
        """The last layer tells what a text is about. Its words keep the style that tells tasks apart."""
        self.bank.use([])
        views = [model.embed_frozen(inputs)]
        if self.settings.word_features:
            words = model.backbone.get_input_embeddings()(inputs.input_ids)
            views.append((words * inputs.attention_mask[..., None]).sum(1))
        return torch.cat([nn.functional.normalize(view.float()) for view in views], 1)

    def end_task(self, model: Model, data: Examples, ctx: Context) -> None:
        if not self.densities:
            return
        for batch in ctx.batches(data):
            labels = [example.classes for example in batch.examples]
            inputs = batch.inputs if ctx.task.classes else _prompts(batch.inputs, slice(None))
            self.densities[-1].statistics.update(self._frozen_features(model, inputs), labels)
        fit_covariances(self.densities, self.settings.shrinkage, self.settings.pooled_rows)
        self.densities[-1].freeze_label_scores()

    def before_export(self, fewest_rows: int) -> list[int]:
        return [number for density in self.densities for number in density.redact(fewest_rows)]


def _rows_of(inputs: Inputs, rows: Tensor) -> Inputs:
    types = None if inputs.token_type_ids is None else inputs.token_type_ids[rows]
    return Inputs(inputs.input_ids[rows], inputs.attention_mask[rows], types)


def _prompts(inputs: Inputs, rows: Tensor | slice) -> Inputs:
    assert inputs.prompt_lengths is not None
    lengths = inputs.prompt_lengths[rows]
    real = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
    return Inputs(inputs.input_ids[rows, : real.shape[1]] * real, real.long())
