"""The kinds of task. They differ in examples, head, loss and scoring, and in nothing else."""

from .base import Kind
from .classification import Classification
from .language import LanguageModelling

__all__ = ["KINDS", "Classification", "Kind", "LanguageModelling"]

KINDS: dict[str, type[Kind]] = {kind.name: kind for kind in (LanguageModelling, Classification)}
