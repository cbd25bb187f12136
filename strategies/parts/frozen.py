"""The embedding on which routers decide."""

import torch
from torch import Tensor

from clbench import Inputs, Model


@torch.no_grad()
def steady_embedding(model: Model, inputs: Inputs) -> Tensor:
    """Without gradient or dropout, so that a text is routed in training as it is in scoring."""
    was_training = model.training
    features = model.eval().embed(inputs)
    model.train(was_training)
    return features
