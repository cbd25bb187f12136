"""A tuning trial. Only the score at its end is needed, so it scores no other stage and stores no result."""

from pathlib import Path

from clbench.config.disk import reporting_full_disk
from clbench.config.identity import folder_name
from clbench.config.request import CHECKPOINT_MINUTES, Request
from clbench.reporting.progress import Reporter
from clbench.results.store import locked, read_json, save_lines
from clbench.runs.run.runner import prepare, result_of
from clbench.training.checkpoint import Checkpoint
from clbench.training.learner import Learner
from clbench.training.processes import Processes
from clbench.training.trackers import trackers_for
from clbench.training.trainer import StreamTrainer


@reporting_full_disk()
def trial_score(request: Request, out: Path) -> float:
    """The headline score that the whole run would have. The same call continues or recalls a trial."""
    processes = Processes()
    plan, described = prepare(request, processes)
    folder = out / folder_name(described, plan.kind.record.fingerprint)
    file, checkpoint = folder / "score.json", Checkpoint(folder)
    with locked(folder), trackers_for((), folder, {}) as trackers:
        if not file.exists():
            checkpoint.verify()
            state = checkpoint.read()
            learner = Learner(plan.kind, plan.strategy, processes.device, described["settings"]["precision"])
            trainer = StreamTrainer(
                learner, request.seed, Reporter(quiet=True), (), CHECKPOINT_MINUTES, trackers, last_only=True
            )
            trainer.finish(state, checkpoint, keep_checkpoint=False)
            # A result must have every stage. Its headline reads only the last, which stands in for all.
            stages, last = trainer.stages(state), state.scores[-1]
            state.scores = [
                {task.info.name: last[task.info.name] for task in plan.kind.scored_after(stage.tasks_done)}
                for stage in stages
            ]
            save_lines([repr(result_of(learner, described, state, stages).headline_score()[1])], file)
            checkpoint.remove()
        return float(read_json(file))
