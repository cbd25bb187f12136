"""How a strategy introduces itself: its full name, its family and its idea."""

import inspect
from functools import cache

from clbench.results.declared import declared_strategies
from clbench.results.record import Record

PLAIN_TRAINING = "plain training"


class About(Record):
    full_name: str
    family: str = ""
    idea: str = ""


def declared_by(cls: type, name: str) -> About:
    """What the strategy class `cls`, which goes by `name`, says of itself.

    A subclass is another method than its parent, so it inherits none of this.
    """
    own = vars(cls)
    return About(
        full_name=str(own.get("full_name") or name),
        family=str(own.get("family") or "").strip().lower(),
        idea=_first_paragraph(own.get("__doc__")),
    )


@cache
def built_in_strategies() -> dict[str, About]:
    return {
        name: About(
            full_name=cls.constant("full_name"),
            family=cls.constant("family"),
            idea=_first_paragraph(cls.docstring),
        )
        for name, cls in declared_strategies().items()
    }


def _first_paragraph(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())
