"""Classification."""

from .kind import Classification

KIND = Classification
