"""The one training loop."""

import math
from collections.abc import Iterator, Sequence

import torch
from accelerate import Accelerator
from torch import nn

from ..errors import UserError
from ..examples import Example
from ..kinds.base import Task
from ..progress import Reporter
from ..results.schema import Cost
from ..settings import RunSettings
from ..strategy.base import Phase
from .context import Context
from .learner import Learner
from .seeds import generator, reseed


class Loop:
    def __init__(self, learner: Learner, seed: int, reporter: Reporter) -> None:
        self._learner = learner
        self._settings = learner.kind.settings
        self._seed = seed
        self._reporter = reporter

    def train_task(self, task: Task, cost: Cost) -> list[float]:
        """Runs the strategy's hooks and phases on one task. Returns the loss of each step."""
        learner, strategy, model = self._learner, self._learner.strategy, self._learner.model
        ctx = Context(learner, task.info, self._seed)
        reseed(self._seed, task.info.index, "begin")
        strategy.begin_task(model, task.train, ctx)
        examples = strategy.examples(task.train, ctx)
        losses: list[float] = []
        trained: set[nn.Parameter] = set()
        for number, phase in enumerate(strategy.phases(model, task.info)):
            weights = learner.train_only(phase.parameters)
            if not weights:
                raise UserError("A phase needs weights to train. A strategy that trains none has no phases.")
            trained.update(weights)
            reseed(self._seed, task.info.index, number, "dropout")
            losses += self._train_phase(phase, weights, examples, ctx, cost)
            learner.eval()
        reseed(self._seed, task.info.index, "end")
        strategy.end_task(model, task.train, ctx)
        if trained:
            trained.update(ctx.trainable().values())  # A hook may fit further weights with its own optimiser.
        cost.trainable_parameters = max(cost.trainable_parameters, sum(weight.numel() for weight in trained))
        learner.eval().zero_grad()
        return losses

    def _train_phase(
        self, phase: Phase, weights: list[nn.Parameter], examples: Sequence[Example], ctx: Context, cost: Cost
    ) -> list[float]:
        strategy, settings = self._learner.strategy, self._settings
        name = f"{ctx.task.name} {phase.name}".strip()
        steps = settings.epochs * math.ceil(len(examples) / settings.batch_size)
        optimizer = _optimizer(weights, settings)
        # A new one for each phase: it wraps the model as it has grown, and holds on to its optimiser.
        accelerator = Accelerator()
        module, optimizer = accelerator.prepare(self._learner, optimizer)
        losses = []
        with self._reporter.bar(f"train {name}", steps) as advance:
            for step, drawn in enumerate(self._shuffled_batches(examples, ctx)):
                for group in optimizer.param_groups:
                    group["lr"] = settings.lr * phase.lr_scale * lr_factor(step, steps, settings)
                rows = [strategy.weigh(row) for row in strategy.batch(drawn, ctx)]
                # A step without targets has no loss. Taking it would still move the weights, by momentum.
                if rows := [row for row in rows if self._learner.kind.total_weight(row) > 0]:
                    optimizer.zero_grad()
                    losses.append(self._backward(accelerator, module, rows, ctx, cost))
                    self._clip(accelerator, weights, ctx)
                    optimizer.step()
                ctx.step += 1
                advance(1)
        optimizer.zero_grad()
        if not losses:
            raise UserError(f"Nothing was trained in '{name}': the strategy left no target with any weight.")
        return losses

    def _shuffled_batches(self, examples: Sequence[Example], ctx: Context) -> Iterator[list[Example]]:
        size = self._settings.batch_size
        for _ in range(self._settings.epochs):
            order = generator(self._seed, ctx.task.index, ctx.step, "order").permutation(len(examples))
            for start in range(0, len(order), size):
                yield [examples[int(position)] for position in order[start : start + size]]

    def _backward(
        self, accelerator: Accelerator, module: nn.Module, rows: list[Example], ctx: Context, cost: Cost
    ) -> float:
        """Accumulates the gradient of the step's loss: a mean over all its targets, plus the penalty."""
        step_weight = sum(map(self._learner.kind.total_weight, rows))
        total = 0.0
        for batch in ctx.batches(rows, _even_size(len(rows), self._settings.micro_batch_size)):
            loss = module(batch, ctx, step_weight, len(rows))
            accelerator.backward(loss)
            total += loss.item()
            cost.tokens_supervised += len(batch.weights)
        if not math.isfinite(total):
            raise FloatingPointError(f"the loss is {total} at step {ctx.step + 1} of '{ctx.task.name}'")
        return round(total, 6)

    def _clip(self, accelerator: Accelerator, weights: list[nn.Parameter], ctx: Context) -> None:
        norm = accelerator.clip_grad_norm_(weights, self._settings.max_grad_norm or math.inf)
        if not norm.isfinite():
            raise FloatingPointError(
                f"the gradient is not finite at step {ctx.step + 1} of '{ctx.task.name}'"
            )


def lr_factor(step: int, steps: int, settings: RunSettings) -> float:
    """Warm-up, then decay. It is never 0, which in a short phase would waste a good part of the data."""
    warmup = math.ceil(round(settings.warmup * steps, 9))
    if step < warmup:
        return (step + 1) / warmup
    peak = max(warmup - 1, 0)
    progress = (step - peak) / (steps - peak)
    decays = {"cosine": (1 + math.cos(math.pi * progress)) / 2, "linear": 1 - progress, "constant": 1.0}
    return decays[settings.schedule]


def _optimizer(weights: list[nn.Parameter], settings: RunSettings) -> torch.optim.Optimizer:
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=settings.lr, fused=True)


def _even_size(rows: int, most: int) -> int:
    """Five rows go as 3 + 2 rather than 4 + 1, which needs less memory for the same work."""
    return math.ceil(rows / math.ceil(rows / most))
