"""The frozen copy of the model that `ctx.teacher()` gives. Only a strategy that uses it pays for it."""

import copy
from contextlib import suppress
from itertools import filterfalse

from torch import nn

from clbench.config.errors import UserError
from clbench.models.frozen import is_as_saved
from clbench.models.model import Model


class Teacher:
    """Until it is first needed, the copy shares its weights with the model, and so takes no memory.

    It always shares those that are `Frozen`, so the teacher of an adapter method costs only its adapters.
    No checkpoint holds it, because a resumed run restores the weights that its task began with.
    """

    def __init__(self, is_declared: bool, may_be_asked_for: bool) -> None:
        self.is_used = is_declared
        self._may_be_asked_for = may_be_asked_for
        self._copy: Model | None = None
        self._shared: dict[nn.Parameter, float] = {}
        """Each weight that the copy shares, with its sum, which shows whether it has been written to."""

    def follow(self, model: Model, is_about_to_change: bool = False) -> None:
        """Takes the model as it is before it grows for a task.

        `is_about_to_change` says that other weights will be put back before any hook can ask for the copy.
        """
        self._copy, self._shared = None, {}
        same: dict[int, object] = {id(model.tokenizer): model.tokenizer}
        if self.is_used:
            self._copy = copy.deepcopy(model, same).requires_grad_(False).eval()
        elif self._may_be_asked_for:
            ordinary = filterfalse(is_as_saved, model.parameters())
            shared = {id(weight): nn.Parameter(weight.detach(), False) for weight in ordinary}
            # A model that cannot be copied must still train under a strategy that never asks for a teacher.
            with suppress(RuntimeError, TypeError):
                self._copy = copy.deepcopy(model, {**same, **shared}).requires_grad_(False).eval()
                self._shared = {weight: weight.sum().item() for weight in shared.values()}
            if is_about_to_change:
                self.separate()

    def separate(self) -> None:
        """Gives the copy weights of its own, or gives it up if the shared ones have been written to."""
        if any(weight.sum().item() != total for weight, total in self._shared.items()):
            self._copy = None
        else:
            for weight in self._shared:
                weight.data = weight.data.clone()
        self._shared = {}

    def get(self, steps_taken: int) -> Model:
        if self._shared and not steps_taken:
            self.separate()
        if self._copy is None or self._shared:
            raise UserError(
                "ctx.teacher() has no copy of the model. If it is first called after the weights change, "
                "declare `traits = Traits(uses_teacher=True)`. A sharded run has no teacher."
            )
        self.is_used = True
        return self._copy
