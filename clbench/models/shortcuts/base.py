"""What every shortcut is."""

from collections.abc import Iterable, Mapping

from torch import nn

from clbench.models.model import Model


class Shortcut:
    """A faster way to numbers that the model can also give plainly."""

    name: str

    def applies(self, model: Model) -> bool:
        return True

    def switch(self, model: Model, on: bool) -> None:
        """May be called again, after the model has grown."""
        raise NotImplementedError


def swap_classes(modules: Iterable[nn.Module], faster: Mapping[type, type], on: bool) -> None:
    """Changing a module's class, unlike replacing the module, keeps its weights, hooks and references."""
    classes = faster if on else {fast: plain for plain, fast in faster.items()}
    for module in modules:
        if type(module) in classes:
            module.__class__ = classes[type(module)]
