"""Which hooks a strategy has. A method with a hook's name is that hook."""

import inspect

from clbench.config.errors import UserError
from clbench.strategy.base import Strategy

HOOKS = [name for name, member in vars(Strategy).items() if inspect.isfunction(member) and name[0] != "_"]


def overrides(cls: type[Strategy], hook: str) -> bool:
    """Whether the class `cls` has its own version of the method called `hook`."""
    return getattr(cls, hook) is not getattr(Strategy, hook)


def check_hooks(cls: type[Strategy], name: str) -> None:
    """Refuses the class `cls`, which the message calls `name`, if a hook takes the wrong arguments."""
    for hook in HOOKS:
        _, *arguments = inspect.signature(getattr(Strategy, hook)).parameters
        takes_self = not isinstance(inspect.getattr_static(cls, hook), staticmethod | classmethod)
        instance = ["self"] if takes_self else []
        try:
            inspect.signature(getattr(cls, hook)).bind(*instance, *arguments)
        except TypeError as error:
            raise UserError(
                f"`{hook}` is a hook, so {name} must define it as {hook}(self, {', '.join(arguments)}). "
                "If it is not meant as that hook, give it another name."
            ) from error
