"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any

from torch import nn

from clbench.config.errors import UserError
from clbench.data.examples import Example
from clbench.kinds.base import Task
from clbench.reporting.progress import Reporter
from clbench.results.schema import Cost, Curves
from clbench.strategy.base import Phase
from clbench.training.checkpoint import TaskProgress
from clbench.training.context import TaskContext
from clbench.training.learner import Learner
from clbench.training.optimizer import clip_gradients, lr_factor, new_optimizer
from clbench.training.processes import new_accelerator
from clbench.training.seeds import forked_rng, generator, reseed
from clbench.training.sharding import mixing_with_whole_tensors
from clbench.training.timed_checkpoints import TimedCheckpoints
from clbench.training.trackers import Trackers


class Loop:
    def __init__(
        self, learner: Learner, seed: int, reporter: Reporter, trackers: Trackers | None = None
    ) -> None:
        self.between_steps: Callable[[int], None] = lambda steps: None
        """Called after each step but a phase's last, with the number of steps made in the task."""
        self._trackers = trackers or Trackers()
        self._learner = learner
        self._processes = learner.processes
        self._settings = learner.kind.settings
        self._seed = seed
        self._reporter = reporter

    def train_task(
        self,
        task: Task,
        cost: Cost,
        checkpoints: TimedCheckpoints | None = None,
        curves: Curves | None = None,
    ) -> list[float]:
        """Runs the strategy's hooks and phases on one task. Returns the loss of each step."""
        learner, strategy, model = self._learner, self._learner.strategy, self._learner.model
        ctx = TaskContext(learner, task.info, self._seed, curves)
        reseed(self._seed, task.info.index, "begin")
        strategy.begin_task(model, task.train, ctx)
        examples = strategy.examples(task.train, ctx)
        self._trackers.send(ctx.curves.flush(0))
        losses: list[float] = []
        trained: set[nn.Parameter] = set()
        for number, phase in enumerate(strategy.phases(model, task.info)):
            weights = learner.train_only(phase.parameters)
            if not weights:
                raise UserError("A phase needs weights to train. A strategy that trains none has no phases.")
            trained.update(weights)
            if checkpoints and checkpoints.resumed and number < checkpoints.resumed.phase:
                ctx.step += self._steps(examples)
            else:
                self._train_phase(number, phase, weights, examples, ctx, cost, losses, checkpoints)
            learner.eval()
        ctx.optimizer = None
        reseed(self._seed, task.info.index, "end")
        strategy.end_task(model, task.train, ctx)
        self._consolidate(trained, ctx)
        self._trackers.send(ctx.curves.flush(ctx.step))
        if not self._settings.shard:
            self._processes.broadcast(learner)
        if trained:
            trained.update(ctx.trainable().values())  # A hook may fit further weights with its own optimiser.
        cost.trainable_parameters = max(cost.trainable_parameters, sum(weight.numel() for weight in trained))
        learner.eval().zero_grad()
        for callback in ctx.when_done:
            callback()
        return losses

    def _consolidate(self, trained: set[nn.Parameter], ctx: TaskContext) -> None:
        for consolidate in self._learner.strategy.hooks("consolidate"):
            for weight in trained:  # So that `ctx.trainable()` has those of every phase.
                weight.requires_grad_(True)
            if (returned := consolidate(self._learner.model, ctx)) is not None:
                if not (isinstance(returned, tuple) and len(returned) == 2):
                    raise UserError(
                        "`consolidate` returns the weights and whether training goes on from them."
                    )
                self._learner.consolidate(*returned)

    def _train_phase(
        self,
        number: int,
        phase: Phase,
        weights: list[nn.Parameter],
        examples: Sequence[Example],
        ctx: TaskContext,
        cost: Cost,
        losses: list[float],
        checkpoints: TimedCheckpoints | None,
    ) -> None:
        strategy, settings, rank = self._learner.strategy, self._settings, self._processes.rank
        name = f"{ctx.task.name} {phase.name}".strip()
        reseed(self._seed, ctx.task.index, number, f"dropout{rank or ''}")
        steps, done, earlier_losses = self._steps(examples), 0, len(losses)
        draws = self._draws(len(examples), ctx.task.index, first_step=ctx.step)
        optimizer = ctx.optimizer = new_optimizer(weights, settings)
        if checkpoints and (position := checkpoints.resumed):
            checkpoints.restore(position, optimizer)
            done, ctx.step, losses[:] = position.phase_steps, position.task_steps, position.losses
            self._trackers.step += len(losses)
        # Wrapped anew for each phase, because the model may have grown and other weights train.
        module = self._learner if settings.shard else new_accelerator().prepare(self._learner)
        with self._reporter.bar(f"train {name}", steps) as advance:
            advance(done)
            for step, drawn in islice(enumerate(draws), done, None):
                for group in optimizer.param_groups:
                    group["lr"] = settings.lr * phase.lr_scale * lr_factor(step, steps, settings)
                # Seeded by the step, so that all processes and a resumed run draw the same rows.
                with forked_rng(self._learner.device, self._seed, ctx.task.index, ctx.step, "batch"):
                    rows = [strategy.weigh(row) for row in strategy.batch([examples[i] for i in drawn], ctx)]
                # A step without targets has no loss. Taking it would still move the weights, by momentum.
                if rows := [row for row in rows if self._learner.kind.total_weight(row) > 0]:
                    losses.append(self._step(module, weights, rows, ctx, cost))
                ctx.step += 1
                advance(1)
                if step + 1 < steps:
                    self.between_steps(ctx.step)
                if checkpoints and checkpoints.due():
                    position = TaskProgress(
                        phase=number, phase_steps=step + 1, task_steps=ctx.step, losses=losses
                    )
                    checkpoints.save(position, optimizer)
        if len(losses) == earlier_losses:
            raise UserError(f"Nothing was trained in '{name}': the strategy left no target with any weight.")

    def _step(
        self, module: Any, weights: list[nn.Parameter], rows: list[Example], ctx: TaskContext, cost: Cost
    ) -> float:
        assert ctx.optimizer is not None
        loss = self._backward(module, rows, ctx, cost)
        ctx.current_rows, ctx.log_weight = rows, 1.0
        self._call("gradients", ctx)
        if not math.isfinite(clip_gradients(weights, self._settings)):
            raise FloatingPointError(f"the gradient is not finite {_at(ctx)}")
        ctx.optimizer.step()
        self._call("after_step", ctx)
        ctx.optimizer.zero_grad()
        ctx.current_rows = None
        logged = ctx.curves.flush(ctx.step + 1)
        if "penalty" in logged:
            ctx.log("loss", loss - logged["penalty"])
            logged |= ctx.curves.flush(ctx.step + 1)
        self._trackers.step += 1
        self._trackers.send({"loss": loss} | logged)
        return loss

    def _call(self, name: str, ctx: TaskContext) -> None:
        """Seeded by the step, so that all processes make the same change and their weights stay equal."""
        if hooks := self._learner.strategy.hooks(name):
            rng = forked_rng(self._learner.device, self._seed, ctx.task.index, ctx.step, name)
            with rng, mixing_with_whole_tensors():
                for hook in hooks:
                    hook(self._learner.model, ctx)

    def _steps(self, examples: Sequence[Example]) -> int:
        return self._settings.epochs * math.ceil(len(examples) / self._settings.batch_size)

    def _draws(self, count: int, task: int, first_step: int) -> Iterator[list[int]]:
        """The positions of each step's examples."""
        starts = range(0, count, self._settings.batch_size)
        for epoch in range(self._settings.epochs):
            order = generator(self._seed, task, first_step + epoch * len(starts), "order").permutation(count)
            yield from (order[start : start + starts.step].tolist() for start in starts)

    def _backward(self, module: Any, rows: list[Example], ctx: TaskContext, cost: Cost) -> float:
        """Accumulates the gradient of the step's loss: a mean over all its targets, plus the penalty."""
        processes = self._processes
        step_weight = sum(map(self._learner.kind.total_weight, rows))
        batches = list(
            ctx.batches(rows, _even_size(len(rows), self._settings.micro_batch_size, processes.size))
        )
        cost.tokens_supervised += sum(len(batch.weights) for batch in batches)
        last_turn = math.ceil(len(batches) / processes.size)
        total = 0.0
        for turn, (batch, own) in enumerate(processes.split(batches), 1):
            ctx.current_rows, ctx.log_weight = batch, len(batch.examples) * own
            with module.no_sync() if turn < last_turn and hasattr(module, "no_sync") else nullcontext():
                # Processes average their gradients, so each counts its share as many times as there are.
                loss = module(batch, ctx, step_weight, len(rows), processes.size * own, is_first=turn == 1)
                loss.backward()
            total += loss.item() / processes.size
        if not math.isfinite(total := sum(processes.gather(total))):
            raise FloatingPointError(f"the loss is {total} {_at(ctx)}")
        return round(total, 6)


def _at(ctx: TaskContext) -> str:
    return f"at step {ctx.step + 1} of '{ctx.task.name}'"


def _even_size(rows: int, most: int, processes: int) -> int:
    """Five rows go as 3 + 2 rather than 4 + 1, which needs less memory for the same work."""
    turns = math.ceil(rows / (most * processes))
    return math.ceil(rows / (turns * processes))
