"""Language modelling."""

from clbench.kinds.language_modelling.kind import LanguageModelling

KIND = LanguageModelling
