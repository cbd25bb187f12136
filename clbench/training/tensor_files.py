"""Named tensors as a folder of safetensors files, without ever holding all of them in one place."""

import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from clbench.models.frozen import plain
from clbench.results.store import replacing
from clbench.training.processes import Processes
from clbench.training.sharding import whole

PART_BYTES = 2**28
"""Each part is copied before it is written, so its size adds to the peak of memory."""


def write_tensors(tensors: Mapping[str, Tensor], folder: Path, processes: Processes) -> None:
    """Every process takes part, and the first writes."""
    processes.on_main(partial(shutil.rmtree, folder, ignore_errors=True))
    for number, names in enumerate(_parts(tensors)):
        part = {}
        for name in names:
            tensor = whole(tensors[name])
            if processes.rank == 0:
                # A copy: safetensors refuses views of one another, which a strategy's buffers may be.
                part[name] = plain(tensor).to("cpu", copy=True).contiguous()
        processes.on_main(partial(_write, part, folder / f"part-{number:04}.safetensors"))


def read_tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    for path in sorted(folder.glob("part-*.safetensors")):
        with safe_open(path, "pt") as file:
            yield from ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118


def _parts(tensors: Mapping[str, Tensor]) -> list[list[str]]:
    parts: list[list[str]] = []
    room = 0
    for name, tensor in tensors.items():
        if tensor.nbytes >= room:
            parts.append([])
            room = PART_BYTES
        parts[-1].append(name)
        room -= tensor.nbytes
    return parts


def _write(tensors: dict[str, Tensor], path: Path) -> None:
    with replacing(path) as draft:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors, draft)
