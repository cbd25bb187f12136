"""Language modelling."""

from .kind import LanguageModelling

KIND = LanguageModelling
