"""Runs a tuning trial: it trains as a run does, is scored only at its end, and stores no result."""

from pathlib import Path

from clbench.config.disk import reporting_full_disk
from clbench.config.identity import folder_name
from clbench.config.request import Request
from clbench.results.store import locked, read_json, save_lines
from clbench.runs.run.runner import prepare, result_of
from clbench.training.checkpoint import Checkpoint
from clbench.training.learner import Learner
from clbench.training.processes import Processes
from clbench.training.trial import TrialRunner


@reporting_full_disk()
def trial_score(request: Request, out: Path) -> float:
    """The headline score that the whole run would have. The same call continues or recalls a trial."""
    processes = Processes()
    plan, described = prepare(request, processes)
    folder = out / folder_name(described, plan.kind.record.fingerprint)
    file, checkpoint = folder / "score.json", Checkpoint(folder)
    with locked(folder):
        if not file.exists():
            checkpoint.verify()
            learner = Learner(plan.kind, plan.strategy, processes.device, described["settings"]["precision"])
            trial = TrialRunner(learner, request.seed)
            state = trial.run(checkpoint)
            # A result must have every stage. Its headline reads only the last, which stands in for all.
            stages, last = trial.stages(state), trial.outcome
            state.scores = [
                {task.info.name: last[task.info.name] for task in plan.kind.scored_after(stage.tasks_done)}
                for stage in stages
            ]
            result = result_of(plan, described, learner, state, stages)
            save_lines([repr(result.headline_score()[1])], file)
            checkpoint.remove()
        return float(read_json(file))
