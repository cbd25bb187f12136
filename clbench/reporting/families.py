"""How a strategy is introduced on a page, and the colour of its family."""

from collections.abc import Iterable, Sequence

from clbench.results.about import PLAIN_TRAINING, About, built_in_strategies
from clbench.results.schema import Result

REFERENCE, COMBINATION, OTHER = "reference", "combination", "other"
COLOURS = {
    "replay": "#2f7ed8",
    "regularisation": "#1fa071",
    "adapters": "#e08600",
    "experts and prototypes": "#9a62d6",
    "merging": "#23b0c4",
    "loss weighting": "#dd6fae",
    COMBINATION: "#9c9420",
    OTHER: "#a0714f",
    PLAIN_TRAINING: "#e0443a",
    REFERENCE: "#8b95a1",
}
"""Each is of middle lightness, so that it shows on a light page and on a dark one."""


def colour(family: str) -> str:
    """A plug-in may name a family of its own. All such families share one colour."""
    return COLOURS.get(family, COLOURS[OTHER])


def in_legend_order(families: Iterable[str]) -> list[str]:
    present = set(families)
    return [family for family in COLOURS if family in present] + sorted(present - COLOURS.keys())


def about_part(name: str, run: Result | None = None) -> About:
    """Of one strategy, which may be a part of the combination that `run` used."""
    found = run.about.get(name) if run else None
    # A user's class can have the name of a built-in strategy, but only the built-in one has a version.
    if not found and (run is None or (name in run.code and run.code[name].version)):
        found = built_in_strategies().get(name)
    found = found or About(full_name=name)
    return found.model_copy(update={"family": found.family or OTHER})


def about_run(run: Result) -> About:
    return combined([about_part(name, run) for name in run.code or [run.strategy]])


def combined(parts: Sequence[About]) -> About:
    if len(parts) == 1:
        return parts[0]
    return About(
        full_name=" + ".join(part.full_name for part in parts),
        family=COMBINATION,
        idea=" ".join(part.idea for part in parts if part.idea),
    )
