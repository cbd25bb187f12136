"""Copies of weights that are checkpointed with a strategy."""

from collections.abc import Mapping

from torch import Tensor, nn

from clbench import Context, Model


def current(model: Model, ctx: Context) -> dict[str, Tensor]:
    """The weights that train, and those of the model that an earlier phase or task may have trained."""
    return {**dict(model.named_parameters("model")), **ctx.trainable()}


class Weights(nn.Module):
    """Tensors under the names of `ctx.trainable()`."""

    def put(self, name: str, value: Tensor) -> None:
        self.register_buffer(name.replace(".", "/"), value)  # A buffer's name may hold no dot.

    def keep_new(self, weights: Mapping[str, Tensor]) -> None:
        """Copies those that it does not have yet. Called in `gradients`, it keeps them as they began."""
        for name in [name for name in weights if name.replace(".", "/") not in self._buffers]:
            self.put(name, weights[name].detach().clone())

    def by_name(self) -> dict[str, Tensor]:
        return {name.replace("/", "."): value for name, value in self.named_buffers()}

    def towards(self, weights: Mapping[str, Tensor], share: float) -> dict[str, Tensor]:
        """Its own, moved that share of the way to `weights`."""
        own = self.by_name().items()
        return {name: value.lerp(weights[name].detach(), share) for name, value in own if name in weights}

    def clear(self) -> None:
        self._buffers.clear()
