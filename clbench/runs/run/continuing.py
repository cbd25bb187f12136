"""Starts a run from the kept weights of a finished one that had fewer tasks."""

from pathlib import Path

from clbench.config.errors import UserError
from clbench.config.identity import flat_settings
from clbench.results.schema import Result
from clbench.results.store import load_result, only_run
from clbench.runs.plan.planner import Plan
from clbench.runs.plan.provenance import PlannedFields
from clbench.runs.run.folder import RunFolder
from clbench.training.checkpoint import Checkpoint
from clbench.training.foreign import foreign_loop


def kept_run(path: str | Path) -> tuple[Result, Checkpoint]:
    """A finished run and its weights, which are verified."""
    result, checkpoint = _find_kept(path)
    checkpoint.verify()
    return result, checkpoint


def _find_kept(path: str | Path) -> tuple[Result, Checkpoint]:
    result = only_run(load_result(Path(path).expanduser()))
    assert result.path is not None
    checkpoint = RunFolder(result.path.parent).kept()
    state = checkpoint.read()
    if state.tasks_done != len(result.tasks):
        raise UserError(
            f"The weights of {path} were not kept. Train it again: {result.command} --keep-checkpoint"
        )
    if state.training_loss != result.training_loss:
        raise UserError(
            f"The weights in {checkpoint.folder} are not those of the result beside them. "
            f"Train it again: {result.command} --overwrite"
        )
    return result, checkpoint


def earlier_checkpoint(path: str | Path, plan: Plan, described: PlannedFields) -> Checkpoint:
    """The checkpoint of the run at `path`, if it did just what `plan` would do with its first tasks.

    Its files are not verified yet: a run that has got past those tasks has no need to read them.
    """
    if foreign_loop(plan.strategy):
        raise UserError(f"'{plan.strategy_name}' cannot continue a run: its state is in another library.")
    earlier, checkpoint = _find_kept(path)
    done = len(earlier.tasks)
    if described["tasks"][:done] != earlier.tasks or len(described["tasks"]) == done:
        raise UserError(
            f"To continue {path}, give new tasks after its own: --stream NEW-FOLDER, "
            f"or --tasks {','.join(earlier.tasks)},NEW"
        )
    settings = earlier.flat_settings(with_neutral=False)
    asked = flat_settings(
        described["settings"], described["strategy_settings"], described["neutral_settings"]
    )
    # A budget is held anew after each task, so a run that an earlier rule held can go on under today's.
    parts = plan.strategy.by_name.items()
    budgets = [name for name, part in parts if part.traits.steers_by_probes and plan.strategy.built_in]
    stored = dict(zip(plan.code, checkpoint.read().code, strict=False))
    is_same_code = all(name in budgets or stored.get(name) == code.key for name, code in plan.code.items())
    newer = {key for key in asked.keys() - earlier.flat_settings() if key.rpartition(".")[0] in budgets}
    asked = {key: value for key, value in asked.items() if key not in newer}
    questions = described["questions"]
    # Some stored runs scored their questions as probes. The continued run asks those anew.
    probes = {
        name: key for name, key in earlier.probe_fingerprints.items() if not name.endswith(" questions")
    }
    same = {
        "strategy": earlier.strategy == plan.strategy_name and is_same_code,
        "seed": earlier.seed == plan.request.seed,
        "model": earlier.model.fingerprint == plan.kind.record.fingerprint,
        **{
            key: asked.get(key) == settings.get(key)
            for key in settings | asked
            if earlier.strategy == plan.strategy_name or "." not in key
        },
        "data": earlier.data_fingerprint == plan.data.fingerprint_of(done),
        "probes": probes.items() <= described["probe_fingerprints"].items(),
        "questions": all(
            name in questions and questions[name].fingerprint == of.fingerprint
            for name, of in earlier.questions.items()
        ),
    }
    if not same["data"]:
        _refuse_scoring_what_was_trained(path, plan, done)
    if differing := [what for what, is_same in same.items() if not is_same]:
        problem = f"Cannot continue {path}: it differs in {', '.join(differing)}."
        if not (same["data"] or plan.request.earlier_streams):
            problem += (
                " If new data has the names of the earlier tasks, give both places: "
                "--stream OLD-FOLDER --stream NEW-FOLDER."
            )
        raise UserError(f"{problem} It was run as: {earlier.command}")
    return checkpoint


def _refuse_scoring_what_was_trained(path: str | Path, plan: Plan, done: int) -> None:
    for earlier in (*plan.data.tasks[:done], *plan.data.general):
        for new in plan.data.tasks[done:]:
            if count := earlier.left_out.get(new.name):
                raise UserError(
                    f"Cannot continue {path}: {count} texts that '{new.name}' is scored on are among that "
                    f"run's training rows of '{earlier.name}'. Remove them from '{new.name}', or run all "
                    "the tasks without --continue-from, which leaves them out of training."
                )
