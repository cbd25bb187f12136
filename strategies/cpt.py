"""Continual pre-training: the baseline of language modelling."""

from clbench import Strategy, Traits


class Cpt(Strategy):
    """Trains all weights on one domain's text after another, with nothing against forgetting."""

    full_name = "Continual pre-training"
    family = "plain training"
    version = 1
    traits = Traits(kinds=("language_modelling",), shardable=True)
