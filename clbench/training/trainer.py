"""Takes a learner through its stream: grow, train, score and checkpoint, task by task."""

import torch

from ..data.spool import compact_json
from ..errors import UserError
from ..kinds.base import Task
from ..progress import Reporter
from ..strategy.base import Strategy
from ..strategy.combination import Combination
from .checkpoint import Checkpoint, RunState
from .learner import Learner
from .loop import Loop
from .meter import Meter
from .seeds import reseed
from .state import state_bytes


class StreamTrainer:
    def __init__(self, learner: Learner, seed: int, reporter: Reporter) -> None:
        self._learner = learner
        self._kind = learner.kind
        self._seed = seed
        self._reporter = reporter
        self._loop = Loop(learner, seed, reporter)
        self._meter = Meter(learner.model.backbone.base_model, learner.device)
        self._plain_backbone_bytes = state_bytes(learner.model.backbone)

    def finish(self, state: RunState, checkpoint: Checkpoint, keep_checkpoint: bool) -> None:
        """Brings `state` to the end of the stream, from wherever it stands."""
        tasks = self._kind.tasks
        self._meter.cost = state.cost
        if state.tasks_done:
            self._reporter.say(
                f"Continuing after task {state.tasks_done} of {len(tasks)}, from the checkpoint."
            )
            for task in tasks[: state.tasks_done]:
                self._grow(task)
            checkpoint.restore(self._learner, state)
        try:
            if not state.tasks_done:
                self._score(state, "base model")
            for task in tasks[state.tasks_done :]:
                self._learn(task, state)
                resumable = not self._learner.strategy.foreign_loop
                if resumable if state.tasks_done < len(tasks) else keep_checkpoint:
                    checkpoint.save(self._learner, state)
        except FloatingPointError as error:
            raise UserError(
                f"Training diverged: {error}. "
                f"Try a lower learning rate than {self._kind.settings.lr:g} (--set lr=...)."
            ) from error
        except torch.OutOfMemoryError as error:
            raise UserError(
                "The device ran out of memory. Lower micro_batch_size or max_length, "
                "set gradient_checkpointing=true, or choose a smaller model."
            ) from error
        state.cost.stored_bytes = self._stored_bytes()

    def _learn(self, task: Task, state: RunState) -> None:
        with self._meter.timing("train"):
            self._grow(task)
            if foreign := self._learner.strategy.foreign_loop:
                losses = foreign.train_task(self._learner, task, self._seed, state.cost)
            else:
                losses = self._loop.train_task(task, state.cost)
            state.training_loss[task.info.name] = losses
        state.tasks_done += 1
        self._score(state, f"after {task.info.name}")

    def _grow(self, task: Task) -> None:
        reseed(self._seed, task.info.index, "grow")
        self._learner.grow(task.info)

    def _score(self, state: RunState, stage: str) -> None:
        if not (scored := self._kind.scored_after(state.tasks_done)):
            return
        reseed(self._seed, state.tasks_done, "score")
        # Until the first task a strategy has grown nothing, so the base model answers alone.
        learner = self._learner
        predictor = (
            learner
            if state.tasks_done
            else Learner(self._kind, Combination({"": Strategy()}), learner.device, learner.precision)
        )
        rows = sum(len(task.eval) for task in scored)
        with (
            self._meter.timing("eval"),
            torch.no_grad(),
            self._reporter.bar(f"score {stage}", rows) as advance,
        ):
            state.scores.append(self._kind.score(predictor, scored, advance))

    def _stored_bytes(self) -> int:
        learner = self._learner
        stored = (
            state_bytes(learner.model.backbone) - self._plain_backbone_bytes + state_bytes(learner.strategy)
        )
        if learner.strategy.traits.rereads_tasks:
            tasks = self._kind.tasks
            stored += sum(len(compact_json(example.to_json())) for task in tasks for example in task.train)
        return stored
