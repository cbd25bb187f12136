"""Takes a learner through its stream: grow, train, score and checkpoint, task by task."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from clbench.config.errors import Diverged, reporting_memory
from clbench.data.spool import compact_json
from clbench.evaluation.chatting import chat_answers
from clbench.evaluation.probes.probe import Probe
from clbench.evaluation.scoring import evaluate
from clbench.kinds.base import Task
from clbench.reporting.progress import Reporter
from clbench.results.chat_checks import CheckedAnswer
from clbench.results.stages import Stage
from clbench.training.checkpoint import Checkpoint, RunState
from clbench.training.foreign import foreign_loop
from clbench.training.learner import Learner
from clbench.training.loop import Loop
from clbench.training.seeds import forked_rng, reseed
from clbench.training.state import state_bytes
from clbench.training.timed_checkpoints import TimedCheckpoints
from clbench.training.trackers import Trackers


class StreamTrainer:
    def __init__(
        self,
        learner: Learner,
        seed: int,
        reporter: Reporter,
        probes: Sequence[Probe],
        checkpoint_minutes: float,
        trackers: Trackers,
    ) -> None:
        """Prepares the loop, and trains nothing yet.

        Args:
            learner: The model and its strategy.
            seed: The run's seed.
            reporter: Shows progress.
            probes: What is scored beside the tasks.
            checkpoint_minutes: The time between checkpoints inside a task.
            trackers: Get the losses and scores as they come.
        """
        self._learner = learner
        self._kind = learner.kind
        self._seed = seed
        self._reporter = reporter
        self._probes = probes
        self._checkpoint_minutes = checkpoint_minutes
        self._loop = Loop(learner, seed, reporter, trackers)
        self._trackers = trackers
        self._names = [task.info.name for task in self._kind.tasks]
        # Whoever asks a model questions will also chat with it. Only a plain model can be served for that.
        self._checks_chats = bool(self._kind.question_sets()) and not learner.strategy.defines_prediction
        self._plain_backbone_bytes = state_bytes(learner.model.backbone)

    def finish(self, state: RunState, checkpoint: Checkpoint, keep_checkpoint: bool) -> None:
        """Brings `state` to the end of the stream, from wherever it stands.

        It is saved in `checkpoint` after each task, but after the last only with `keep_checkpoint`.
        """
        tasks = self._kind.tasks
        self._learner.meter.cost = state.cost
        try:
            with reporting_memory():
                self._resume(state, checkpoint)
                for task in tasks[state.tasks_done :]:
                    self._learn(task, state, checkpoint)
                    is_last = state.tasks_done == len(tasks)
                    resumable = not foreign_loop(self._learner.strategy)
                    if (is_last and keep_checkpoint) or (not is_last and resumable):
                        checkpoint.save(self._learner, state)
        except FloatingPointError as error:
            raise Diverged(
                f"Training diverged: {error}. "
                f"Try a lower learning rate than {self._kind.settings.lr:g} (--set lr=...)."
            ) from error
        state.cost.stored_bytes = self._stored_bytes()

    def stages(self, state: RunState) -> list[Stage]:
        """The stages of a finished `state`, in the order of its scores."""
        scored = filter(self._kind.scored_after, range(len(self._names) + 1))
        stages = [*(Stage.after(self._names, done) for done in scored), *state.inner_stages]
        return sorted(stages, key=lambda stage: (stage.tasks_done, stage.step or 0))

    def _resume(self, state: RunState, checkpoint: Checkpoint) -> None:
        """Restores the learner. Tasks that `state` lacks are scored on the base and the restored model."""
        tasks, done = self._kind.tasks, state.tasks_done
        has_new_tasks = len(state.tasks) < len(tasks)
        if self._kind.settings.shard:
            self._learner.grow_to(1, self._seed)  # Sharded blocks cannot be copied.
            self._learner.shard()
        if has_new_tasks:
            base = self._score(state, 0)
            state.scores[: len(base)] = base
        if self._learner.strategy.traits.steers_by_probes:
            # A resumed run scores the base model again, but its cost has been counted already.
            with nullcontext() if state.tasks else self._learner.meter.timing("train"):
                self._learner.begin_steering()
        self._trackers.step = sum(map(len, state.training_loss.values()))
        if done or state.progress:
            step = f", at step {state.progress.task_steps + 1} of the next" if state.progress else ""
            self._reporter.say(f"Continuing after task {done} of {len(tasks)}{step}, from the checkpoint.")
        if done:
            self._learner.grow_to(done, self._seed)
            checkpoint.restore(self._learner, state)
            if has_new_tasks:
                state.scores[-1:] = self._score(state, done)
        state.tasks = [task.info for task in tasks]

    def _learn(self, task: Task, state: RunState, checkpoint: Checkpoint) -> None:
        learner = self._learner
        checkpoints = TimedCheckpoints(learner, checkpoint, state, self._checkpoint_minutes)
        with learner.meter.timing("train"):
            learner.teacher.follow(learner.model, is_about_to_change=state_bytes(learner.set_aside) > 0)
            learner.grow_to(task.info.index + 1, self._seed)
            if foreign := foreign_loop(learner.strategy):
                losses = foreign.train_task(learner, task, self._seed, state.cost)
            else:
                self._loop.between_steps = partial(self._score_inside, state)
                curves = state.curves.setdefault(task.info.name, {})
                losses = self._loop.train_task(task, state.cost, checkpoints, curves)
        state.curves = {name: curves for name, curves in state.curves.items() if curves}
        state.training_loss[task.info.name] = losses
        state.tasks_done += 1
        state.scores += self._score(state, state.tasks_done)

    def _score_inside(self, state: RunState, steps: int) -> None:
        learner, every, done = self._learner, self._kind.settings.eval_every, state.tasks_done
        if every and steps % every == 0:
            stage = Stage.inside(self._names, done, steps)
            with learner.meter.instead("eval"), forked_rng(learner.device, self._seed, done, steps, "score"):
                scores = evaluate(self._kind, learner, self._kind.scored_at(stage)).scores
            state.inner_stages.append(stage)
            state.scores.append(self._tracked(scores))

    def _tracked(self, scores: dict[str, Any]) -> dict[str, Any]:
        for task, own in scores.items():
            figures = self._kind.figures(task, own if isinstance(own, dict) else own.model_dump())
            self._trackers.send({f"{name}/{task}": value for name, value in figures.items()})
        return scores

    def _score(self, state: RunState, done: int) -> list[dict[str, Any]]:
        """One stage of scores, or none if nothing is scored after `done` tasks. Probes go to `state`."""
        stage = Stage.after(self._names, done)
        tasks = self._kind.scored_at(stage)
        if not tasks:
            return []
        learner = self._learner
        reseed(self._seed, done, "score")
        probed = done in (0, len(self._names)) or self._kind.settings.probe_after == "each"
        with learner.meter.timing("eval"):
            scores, probes = evaluate(
                self._kind,
                learner,
                tasks,
                self._probes if probed else (),
                reporter=self._reporter,
                label=stage.name,
                cache=None if done else learner.of_base_model,
            )
            if self._checks_chats and done in (0, len(self._names)) and (checks := self._chat_answers(done)):
                state.chat_checks[stage.name] = checks
        if probes:
            state.probes.setdefault(stage.name, {}).update(probes)
        return [self._tracked(scores)]

    def _chat_answers(self, done: int) -> list[CheckedAnswer]:
        def answers() -> list[dict[str, Any]]:
            # A trained model may recite its documents, and a result holds none of their text.
            return [answer.model_dump() | {"answer": ""} for answer in chat_answers(self._learner)]

        found = answers() if done else self._learner.of_base_model("chat checks", answers)
        return list(map(CheckedAnswer.model_validate, found))

    def _stored_bytes(self) -> int:
        learner = self._learner
        stored = (
            state_bytes(learner.model.backbone) - self._plain_backbone_bytes + state_bytes(learner.strategy)
        )
        stored += state_bytes(learner.set_aside)
        if learner.teacher.is_used:
            stored += state_bytes(learner.model, without=learner.kind.base_weights.unchanged(learner.model))
        if learner.strategy.traits.rereads_tasks:
            tasks = self._kind.tasks
            stored += sum(len(compact_json(example.to_json())) for task in tasks for example in task.train)
        return stored
