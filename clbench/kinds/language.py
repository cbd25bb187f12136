"""Language modelling: next-token loss on windows, scored on every domain and on a general probe."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor
from transformers.models.auto import modeling_auto

from ..data.selection import Rows, Selection
from ..errors import UserError
from ..examples import GENERAL, NO_EXAMPLES, Example, Examples, TaskInfo
from ..model import Batch, Inputs, Output
from ..pretrained import Pretrained, load_config, load_pretrained
from ..results.language import LanguageResult, WindowScores
from ..speed import next_token
from .base import Kind, Predictor, Task
from .language_model import DeferredOutput, LanguageModel
from .windows import WindowCutter

_MAX_MEAN_LOSS = 300  # Beyond this, the square of a perplexity overflows.


class LanguageModelling(Kind):
    name = "language_modelling"
    labelled = False
    has_probe = True
    unit = "windows"
    auto_class = transformers.AutoModelForCausalLM
    model_type = LanguageModel
    result_type = LanguageResult
    presets: ClassVar = {
        "quick": {
            "model": "distilbert/distilgpt2",
            "lr": 2e-4,
            "epochs": 1,
            "batch_size": 4,
            "micro_batch_size": 4,
            "max_length": 128,
            "train_size": 48,
            "eval_size": 20,
            "probe_size": 100,
            "schedule": "cosine",
            "weight_decay": 0,
        },
        "paper": {
            "model": "meta-llama/Llama-3.1-8B",
            "lr": 2e-5,
            "epochs": 1,
            "batch_size": 64,
            "micro_batch_size": 1,
            "max_length": 2048,
            "train_size": "all",
            "eval_size": "all",
            "schedule": "cosine",
            "weight_decay": 0,
            "gradient_checkpointing": True,
        },
    }

    @classmethod
    def load(cls, model_name: str, as_saved: bool = False) -> Pretrained:
        config = load_config(model_name)
        # BERT and its relatives have a "causal" class too, which would see the token that it predicts.
        if (
            config.model_type not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
            or config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
            or getattr(config, "is_encoder_decoder", False)
        ):
            raise UserError(
                f"Language modelling needs a causal model (GPT-2, Llama, GPT-NeoX and the like), "
                f"but {model_name} is a '{config.model_type}' model."
            )
        pretrained = load_pretrained(model_name, config, cls.auto_class, as_saved)
        if pretrained.tokenizer.eos_token_id is None:
            raise UserError(f"The tokenizer of {model_name} has no end-of-text token.")
        return pretrained

    def read(self, selections: Sequence[Selection], notes: list[str]) -> None:
        settings, tokenizer = self.settings, self.model.tokenizer
        if settings.mask_classes:
            raise UserError("mask_classes is a setting of classification; this stream has no classes.")
        self._bos = self.model.start_token
        # The last target is never an input, which leaves one more position.
        room = self.model.max_positions - settings.max_length + 1
        if room < settings.max_length // 4:
            notes.append(f"Windows this long leave room for only {room} tokens of a title as context.")
        self._cutter = WindowCutter(tokenizer, settings.max_length, min(settings.max_length // 4, room))
        *domains, probe = selections
        self.tasks = [
            Task(
                TaskInfo(index, domain.name),
                self._windows(domain.train, index, settings.train_size),
                self._windows(domain.eval, index, settings.eval_size),
            )
            for index, domain in enumerate(domains)
        ]
        self._general_rows = probe.train
        probe_windows = self._windows(probe.eval, GENERAL, settings.eval_size)
        self._probe = Task(TaskInfo(GENERAL, probe.name), NO_EXAMPLES, probe_windows)

    def _windows(self, rows: Rows, task: int, cap: int | None) -> Examples:
        return self.tokenised(self._cutter.cut(rows, task, cap), rows, task, cap)

    def general_text(self) -> Examples:
        return self._windows(self._general_rows, GENERAL, self.settings.train_size)

    def metadata(self, text: str) -> tuple[int, ...]:
        return self._cutter.metadata(text)

    def total_weight(self, example: Example) -> float:
        return sum(example.weights) if example.weights else len(example.tokens)

    def collate(self, examples: Sequence[Example]) -> Batch:
        sequences = [(self._bos, *example.context, *example.tokens) for example in examples]
        tokens = self.padded(sequences, self._bos)
        # Padding is told from EOS by its position, never by its id: they are often the same token.
        real = self.padded([[1] * (len(sequence) - 1) for sequence in sequences])
        weights = self.padded([_target_weights(example) for example in examples]).float()
        wanted = weights != 0
        inputs = Inputs(tokens[:, :-1], real, predict_at=wanted)
        soft = any(example.soft_targets for example in examples)
        targets = _soft_targets(examples).to(tokens.device) if soft else tokens[:, 1:][wanted]
        return Batch(examples, inputs, targets, weights[wanted])

    def losses(self, output: Output, batch: Batch) -> Tensor:
        if isinstance(output, DeferredOutput) and (head := output.unused_head):
            return next_token.token_losses(output.features, head, batch.targets)
        targets = batch.targets.view(len(batch.targets), -1)
        return -output.logits.float().log_softmax(1).gather(1, targets).mean(1)

    def weighted_loss(self, output: Output, batch: Batch, weights: Tensor) -> Tensor:
        if isinstance(output, DeferredOutput) and (head := output.unused_head) and torch.is_grad_enabled():
            return next_token.weighted_loss(output.features, output.matrix, head.bias, batch.targets, weights)
        return super().weighted_loss(output, batch, weights)

    def scored_after(self, tasks_done: int) -> list[Task]:
        return [*self.tasks, self._probe]

    def score(
        self, predictor: Predictor, tasks: list[Task], advance: Callable[[int], None]
    ) -> dict[str, Any]:
        return {task.info.name: self._score(predictor, task, advance) for task in tasks}

    def _score(self, predictor: Predictor, task: Task, advance: Callable[[int], None]) -> WindowScores:
        rows: dict[int, tuple[float, int, int]] = {}
        sums, counts = torch.zeros(2, self.settings.max_length, dtype=torch.float64)

        def measure(item: tuple[list[int], Batch]) -> tuple[list[int], Sequence[Example], Tensor]:
            positions, batch = item
            with predictor.autocast():
                losses = self.losses(predictor.predict(batch.inputs, None), batch)
            return positions, batch.examples, losses.cpu().double()

        for positions, windows, losses in predictor.team.map(measure, self.batches(task.eval)):
            by_window = losses.split([len(window.tokens) for window in windows])
            for position, window, loss in zip(positions, windows, by_window, strict=True):
                if not loss.mean() < _MAX_MEAN_LOSS:
                    raise FloatingPointError(f"the loss on '{task.info.name}' is {loss.mean():.3g}")
                rows[position] = (round(loss.sum().item(), 6), len(loss), window.text_bytes)
                sums[: len(loss)] += loss
                counts[: len(loss)] += 1
            advance(len(positions))
        loss_sums, tokens, text_bytes = zip(*(rows[position] for position in sorted(rows)), strict=True)
        by_position = (sums / counts)[counts > 0].round(decimals=4).tolist()
        return WindowScores(
            loss=list(loss_sums),
            tokens=list(tokens),
            text_bytes=list(text_bytes),
            loss_by_position=by_position,
        )


def _soft_targets(windows: Sequence[Example]) -> Tensor:
    """[predicted positions, tokens]. Repeating a position's tokens evens out the rows, and keeps its mean."""
    tables = [torch.tensor(w.soft_targets or w.tokens).view(len(w.tokens), -1) for w in windows]
    width = math.lcm(*(table.shape[1] for table in tables))
    wanted = torch.tensor([weight != 0 for w in windows for weight in _target_weights(w)[len(w.context) :]])
    return torch.cat([table.repeat(1, width // table.shape[1]) for table in tables])[wanted]


def _target_weights(window: Example) -> list[float]:
    return [*[0.0] * len(window.context), *(window.weights or [1.0] * len(window.tokens))]
