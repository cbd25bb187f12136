"""Started twice by `test_processes.py`. Makes each run of a job file, and reports what this process saw.

Any further arguments are a command of clbench, which it then runs. That saves a second launch.
"""

import hashlib
import json
import os
import runpy
import sys
from pathlib import Path

from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel as DDP

import clbench
from clbench.models import freezing
from clbench.models.frozen import is_as_saved, plain
from clbench.training.loop import Loop
from clbench.training.processes import Processes
from clbench.training.state import split_state
from clbench.training.timed_checkpoints import TimedCheckpoints

seen = {}
writes = []
train_task, save = Loop.train_task, TimedCheckpoints.save


def watched_task(loop, *arguments):
    losses = train_task(loop, *arguments)
    copies = [buffer for name, buffer in loop._learner.named_buffers() if "/" in name]
    weights = [*loop._learner.model.parameters(), *copies]
    held = sum((w.to_local() if isinstance(w, DTensor) else w).numel() for w in weights)
    seen["share"] = held / sum(weight.numel() for weight in weights)
    seen["held in"] = [str((w.saved if is_as_saved(w) else w).dtype) for w in weights]
    seen["trained in"] = list({str(weight.dtype) for weight in weights if weight.requires_grad})
    return losses


def watched_broadcast(_processes, learner):
    """Takes the place of the broadcast after each task, which would hide ranks that have drifted apart."""
    tensors = map(plain, split_state(learner)[0].values())
    seen["state"] = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


def save_and_stop(checkpoints, position, optimizer):
    save(checkpoints, position, optimizer)
    if checkpoints._state.tasks_done == 1 and position.task_steps == 2:
        raise KeyboardInterrupt


def watched_buffers(ddp):
    seen["buffers sent"] = True
    sync_buffers(ddp)


def note_writes(event, arguments):
    if (
        event == "open"
        and str(arguments[0]).startswith(str(runs))
        and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    ):
        writes.append(str(arguments[0]))


job_file = Path(sys.argv[1])
runs, report, large = job_file.with_name("runs"), {}, freezing.LARGE
Loop.train_task, TimedCheckpoints.save = watched_task, save_and_stop
Processes.broadcast = watched_broadcast
sync_buffers, DDP._sync_buffers = DDP._sync_buffers, watched_buffers
sys.addaudithook(note_writes)
for name, job in json.loads(job_file.read_text()).items():
    seen = report[name] = {}
    freezing.LARGE = 0 if "frozen" in name else large
    try:
        try:
            result = clbench.run(**job, out=runs / name, quiet=True)
        except KeyboardInterrupt:
            seen["interrupted"] = True
            result = clbench.run(**job | {"checkpoint_minutes": 30}, out=runs / name, quiet=True)
        seen["result"] = str(result.path)
    except clbench.UserError as error:
        seen["error"] = str(error)
job_file.with_name(f"rank{os.environ['RANK']}.json").write_text(
    json.dumps({"runs": report, "writes": writes})
)
seen = {}
del sys.argv[1]
runpy.run_module("clbench", run_name="__main__")
