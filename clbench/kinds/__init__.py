"""A subpackage for each kind of task: its examples, head, loss and scoring, and a toy for `clbench check`."""

from importlib import import_module

from clbench.kinds.base import Kind


def kind_class(name: str) -> type[Kind]:
    return import_module(f".{name}", __name__).KIND
