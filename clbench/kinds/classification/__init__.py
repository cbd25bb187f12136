"""Classification."""

from clbench.kinds.classification.kind import Classification

KIND = Classification
