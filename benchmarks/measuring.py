"""What the timing scripts share."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from clbench.config.allocator import reuse_freed_memory
from clbench.config.request import Request


def in_own_process(function, *arguments, **options):
    """Calls `function` in a new process, so that the peak memory which it reads is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def peak_memory_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def load(request: Request):
    """A learner on the CPU."""
    # Imported here, so that they add nothing to the memory of a process that times another library.
    import torch

    from clbench.runs.plan.planner import make_plan
    from clbench.training.learner import Learner

    reuse_freed_memory()
    plan = make_plan(request)
    plan.load_weights()
    precision = "bf16" if plan.kind.settings.precision == "bf16" else "fp32"
    return Learner(plan.kind, plan.strategy, torch.device("cpu"), precision)


def train_task(learner, task) -> float:
    """Returns the seconds that it took."""
    from clbench.reporting.progress import Reporter
    from clbench.results.schema import Cost
    from clbench.training.loop import Loop

    start = time.perf_counter()
    Loop(learner, 0, Reporter(quiet=True)).train_task(task, Cost())
    return time.perf_counter() - start


def train(request: Request):
    """Trains without scoring. Returns the learner, and the seconds that its last task took."""
    learner = load(request)
    for task in learner.kind.tasks:
        learner.grow(task.info)
        seconds = train_task(learner, task)
    return learner, seconds
