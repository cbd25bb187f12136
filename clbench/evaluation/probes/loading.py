"""Finds the probes that the user named, and reads their data."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from clbench.config.errors import UserError, first_line, nearest
from clbench.evaluation.probes.isolation import isolated
from clbench.evaluation.probes.probe import Probe

# The CA-CPT paper's ten, each with its folder in lm-eval. Indexing all of lm-eval takes twenty seconds.
PAPER = {
    "arc_challenge": "arc",
    "arc_easy": "arc",
    "hellaswag": "hellaswag",
    "openbookqa": "openbookqa",
    "piqa": "piqa",
    "sciq": "sciq",
    "truthfulqa_mc2": "truthfulqa",
    "winogrande": "winogrande",
    "gsm8k": "gsm8k",
    "mmlu": "mmlu/default",
}


def load_probes(names: Sequence[str], rows: int | None, data_dirs: Sequence[Path]) -> list[Probe]:
    """Loads the lm-eval tasks `names`, each capped at `rows`, from `data_dirs` or else from the hub."""
    if not names:
        return []
    typed = [name.strip() for name in names]
    wanted = [name for word in typed for name in (PAPER if word.lower() == "paper" else [word])]
    folders = frozenset(PAPER.get(name.lower(), "") for name in wanted)
    manager = _manager(frozenset([""]) if "" in folders else folders)
    known = {name.lower(): name for name in manager.all_tasks} | {name: name for name in manager.all_tasks}
    for name in wanted:
        if name.lower() not in known:
            hint = nearest(name, [*manager.all_tasks, "paper"])
            raise UserError(f"Unknown probe '{name}'.{hint} `lm-eval ls tasks` lists them.")
    probes, origin = [], "data-dir" if data_dirs else "hub"
    for name in dict.fromkeys(known.get(name) or known[name.lower()] for name in wanted):
        with isolated(f"Cannot load the probe '{name}'"):
            probes.append(Probe(name, _load(manager, name, data_dirs), rows, origin))
    return probes


@cache
def _manager(folders: frozenset[str]) -> Any:
    from lm_eval import tasks

    root = Path(tasks.__file__).parent
    with isolated("Cannot list lm-eval's tasks"):
        return tasks.TaskManager(
            include_defaults=False, include_path=[root / name for name in sorted(folders)]
        )


def _load(manager: Any, name: str, data_dirs: Sequence[Path]) -> Any:
    from clbench.evaluation.probes.local_data import LocalTaskFactory  # It imports lm-eval.

    if data_dirs:
        return manager.load(
            LocalTaskFactory(data_dirs).build(manager.task_index[name], registry=manager.task_index)
        )
    try:
        return manager.load(name)
    except (FileNotFoundError, ConnectionError) as error:
        raise UserError(
            f"The probe '{name}' needs data from Hugging Face, which cannot be reached or does not serve it "
            f"({first_line(error).rstrip('.')}). Give a local copy with --data-dir."
        ) from error
