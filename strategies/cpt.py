"""Continual pre-training: the baseline of language modelling."""

from clbench import Strategy, Traits


class Cpt(Strategy):
    """Next-token loss on every token, training all weights on one domain after another."""

    version = 1
    traits = Traits(kinds=("language_modelling",), shardable=True)
