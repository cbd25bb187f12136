"""Sequential fine-tuning: the lower reference."""

from clbench import Strategy


class Finetune(Strategy):
    """Trains all weights on one task after another, with nothing against forgetting."""

    full_name = "Fine-tuning"
    family = "plain training"
    version = 1
