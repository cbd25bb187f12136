"""Classification: one head over all classes seen so far, scored with and without the task's identity."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.models.auto import modeling_auto

from clbench.config.errors import UserError
from clbench.config.kinds import CLASSIFICATION
from clbench.data.examples import Example, TaskInfo
from clbench.data.labels import EITHER
from clbench.data.rows import Row
from clbench.data.selection import Selection
from clbench.kinds.base import Kind, Predictor, Task
from clbench.kinds.classification.classes import ClassIndex
from clbench.kinds.classification.toy import ClassificationToy
from clbench.models.model import Batch, Inputs, Model, Output
from clbench.models.pretrained import Pretrained
from clbench.results.classification import ClassificationResult, Predictions, Truth
from clbench.results.schema import Draft, HeadlineView, Result

_MAPPED_ROWS = 600
"""The rows of all tasks in the map of final features. More would only crowd a plot and swell the result."""
_TEXT_MODELS = (
    modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
)


class GrowingHead(nn.ModuleList):
    """A linear layer for each task's new classes, so that no weight ever changes its name or shape."""

    @property
    def classes(self) -> int:
        return sum(layer.out_features for layer in self.children() if isinstance(layer, nn.Linear))

    def forward(self, features: Tensor) -> Tensor:
        # Scores come from an fp32 head, since bf16 logits often tie.
        with nullcontext() if self.training else torch.autocast(features.device.type, enabled=False):
            return torch.cat([layer(features.float()) for layer in self], dim=-1)


class Classifier(Model):
    kind = "classification"
    head: GrowingHead

    def __init__(self, backbone: Any, tokenizer: Any) -> None:
        super().__init__(backbone, tokenizer)
        self.head = GrowingHead()

    def forward(self, inputs: Inputs) -> Output:
        features = self.embed(inputs)
        return Output(self.head(features), features)


class Classification(Kind):
    description = CLASSIFICATION
    model_type = Classifier
    toy = ClassificationToy()
    model: Classifier

    @classmethod
    def open_model(cls, name: str, **parts: Any) -> Pretrained:
        pretrained = Pretrained(name, transformers.AutoModel, **parts)
        config = pretrained.config
        can_classify = any(config.model_type in models for models in _TEXT_MODELS)
        if not can_classify or getattr(config, "is_encoder_decoder", False):
            raise UserError(
                f"Classification needs a text encoder or a causal model (BERT, RoBERTa, GPT-2 and the like), "
                f"but {name} is a '{config.model_type}' model."
            )
        return pretrained

    def read(self, tasks: Sequence[Selection], general: Sequence[Selection], notes: list[str]) -> None:
        self._classes = ClassIndex()
        self._truth: dict[str, Truth] = {}
        self.tasks = [self._task(index, selection, notes) for index, selection in enumerate(tasks)]
        if len(self._classes.names) < 2:
            raise UserError(
                "This stream has only one class. A label of -1 means none; "
                "if it is a class here, name it with `labels` in a stream file."
            )

    def _task(self, index: int, selection: Selection, notes: list[str]) -> Task:
        trained = {row.label for row in selection.train}
        if untrained := sorted({row.label for row in selection.eval} - trained):
            notes.append(
                f"Task '{selection.name}' is scored on labels it never trains: {', '.join(untrained)}."
            )
        labels = self._classes.add(selection.name, trained)
        classes = tuple(sorted(set(chain(*labels.values()))))
        labels |= {label: self._classes.known(label) for label in untrained}  # These add no class.
        position = {label: number for number, label in enumerate(labels)}
        self._truth[selection.name] = Truth(
            labels={label.replace(EITHER, " or "): list(right) for label, right in labels.items()},
            rows=[position[row.label] for row in selection.eval],
        )
        train, scored = (
            self.tokenised((self.example(row, index, labels[row.label]) for row in rows), rows, index, labels)
            for rows in (selection.train, selection.eval)
        )
        return Task(TaskInfo(index, selection.name, classes, len(self._classes.names)), train, scored)

    def example(self, row: Row, task: int, classes: tuple[int, ...]) -> Example:
        tokenizer = self.model.tokenizer
        # GPT-2's tokenizer has no separator, and would run the two texts of a pair together.
        gap = "" if tokenizer.num_special_tokens_to_add(pair=True) > 2 else "\n"
        encoded = tokenizer(
            row.text,
            gap + row.pair if row.pair else None,
            truncation=True,
            max_length=self.settings.max_length,
            split_special_tokens=True,
            return_token_type_ids=True,
        )
        segments = encoded["token_type_ids"]
        pair_start = segments.index(1) if 1 in segments else 0
        return Example(tuple(encoded["input_ids"]), task, classes=classes, pair_start=pair_start)

    def grow(self, task: TaskInfo) -> None:
        if new_classes := task.classes_seen - self.model.head.classes:
            self.model.head.append(nn.Linear(self.model.width, new_classes))

    def total_weight(self, example: Example) -> float:
        return example.weights[0] if example.weights else 1.0

    def collate(self, examples: Sequence[Example]) -> Batch:
        tokens = self.padded([example.tokens for example in examples], self.model.pad_token)
        real = self.padded([[1] * len(example.tokens) for example in examples])
        segments = None
        if getattr(self.model.text_config, "type_vocab_size", 0) > 1:
            starts = tokens.new_tensor([example.pair_start or len(example.tokens) for example in examples])
            segments = (torch.arange(tokens.shape[1], device=tokens.device) >= starts[:, None]) * real
        weights = torch.tensor([self.total_weight(example) for example in examples], device=tokens.device)
        targets = self._class_mask([example.classes for example in examples])
        return Batch(examples, Inputs(tokens, real, segments), targets, weights)

    def _class_mask(self, classes: Sequence[Sequence[int]]) -> Tensor:
        mask = torch.zeros(len(classes), self.model.head.classes, dtype=torch.bool)
        for row, columns in zip(mask, classes, strict=True):
            row[list(columns)] = True
        return mask.to(self.model.backbone.device)

    def within_task(self, logits: Tensor, batch: Batch) -> Tensor:
        own = self._class_mask([self.tasks[example.task].info.classes for example in batch.examples])
        return logits.masked_fill(~own, -torch.inf)

    def weighted_loss(self, output: Output, batch: Batch, weights: Tensor) -> Tensor:
        logits = output.logits.float()
        if self.settings.mask_classes:
            logits = self.within_task(logits, batch)
        # Cross-entropy, with the probabilities of all the right classes added up.
        losses = logits.logsumexp(-1) - logits.masked_fill(~batch.targets, -torch.inf).logsumexp(-1)
        return (losses * weights).sum()

    def scored_after(self, tasks_done: int) -> list[Task]:
        return self.tasks[:tasks_done]

    def score(
        self, predictor: Predictor, tasks: list[Task], advance: Callable[[int], None]
    ) -> dict[str, Any]:
        mapped = max(_MAPPED_ROWS // len(tasks), 1) if len(tasks) == len(self.tasks) else 0
        scored = {task.info.name: self._predict(predictor, task, mapped, advance) for task in tasks}
        if mapped:
            points = iter(_two_dimensions([row for _, features in scored.values() for row in features]))
            for predictions, features in scored.values():
                predictions.tsne = list(islice(points, len(features)))
        return {name: predictions for name, (predictions, _) in scored.items()}

    def figures(self, task: str, scores: dict[str, Any]) -> dict[str, float]:
        views = {"accuracy": scores["task_agnostic"], "task_aware_accuracy": scores["task_aware"]}
        return {name: self._truth[task].accuracy(classes) for name, classes in views.items() if classes}

    def _predict(
        self, predictor: Predictor, task: Task, mapped: int, advance: Callable[[int], None]
    ) -> tuple[Predictions, list[Tensor]]:
        """The task's predictions, and the features of its first `mapped` rows."""
        # Two passes are made only where they can differ.
        task_ids: dict[str, list[int | None]] = {
            "ignored": [None],
            "optional": [None, task.info.index],
            "required": [task.info.index],
        }
        agnostic, aware = torch.zeros(2, len(task.eval), dtype=torch.long)
        features: dict[int, Tensor] = {}
        routed = []

        def measure(item: tuple[list[int], Batch]) -> tuple[list[int], list[Output]]:
            positions, batch = item
            outputs = [
                predictor.predict(batch.inputs, task_id) for task_id in task_ids[predictor.task_id_use]
            ]
            last = replace(outputs[-1], logits=self.within_task(outputs[-1].logits, batch))
            return positions, [_on_cpu(output) for output in (outputs[0], last)]

        for positions, (first, within_task) in predictor.map(measure, self.batches(task.eval)):
            if first.logits.isnan().any() or within_task.logits.isnan().any():
                raise FloatingPointError(f"the logits on '{task.info.name}' are NaN")
            agnostic[positions] = first.logits.argmax(-1)
            aware[positions] = within_task.logits.argmax(-1)
            features |= {p: row for p, row in zip(positions, first.features, strict=True) if p < mapped}
            if first.routing is not None:
                routed.append(first.routing.double().sum(0) / len(task.eval))
            advance(len(positions))
        predictions = Predictions(
            task_agnostic=None if predictor.task_id_use == "required" else agnostic.tolist(),
            task_aware=aware.tolist(),
            routing=torch.stack(routed).sum(0).round(decimals=4).tolist() if routed else None,
        )
        return predictions, [features[position] for position in sorted(features)]

    @property
    def class_names(self) -> list[str]:
        return self._classes.names

    def result(self, draft: Draft, headline_view: HeadlineView) -> Result:
        return ClassificationResult.from_scores(draft, headline_view, self.class_names, self._truth)


def _on_cpu(output: Output) -> Output:
    routing = None if output.routing is None else output.routing.cpu()
    return Output(output.logits.cpu(), output.features.cpu(), routing)


def _two_dimensions(features: list[Tensor]) -> list[tuple[float, float]]:
    from sklearn.manifold import TSNE  # It is slow to import, and only the last stage needs it.

    points = torch.stack(features).float().cpu()
    if len(points.unique(dim=0)) < 3:
        return [(0.0, 0.0)] * len(points)
    tsne = TSNE(perplexity=min(30, len(points) / 3), max_iter=500, random_state=0)
    return [(round(x, 2), round(y, 2)) for x, y in tsne.fit_transform(points.numpy()).tolist()]
