"""Whether a model still does just what transformers and peft wrote. The shortcuts rely on that."""

from torch import nn

_OWN_PACKAGES = ("transformers.", "peft.", "clbench.models.", "clbench.kinds.", "clbench.training.")
_TOKENWISE = (
    *(nn.Linear, nn.Embedding, nn.LayerNorm, nn.RMSNorm, nn.Dropout, nn.Identity),
    *(nn.GELU, nn.ReLU, nn.SiLU, nn.Tanh),
    *(nn.ModuleList, nn.ModuleDict, nn.ParameterDict),
)


def is_unmodified(model: nn.Module) -> bool:
    """A strategy's hook or layer may count on a row for each text, or change the logits."""
    return all(map(_as_written, model.modules()))


def _as_written(module: nn.Module) -> bool:
    hooks = (
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
    )
    return (
        (type(module) in _TOKENWISE or _is_own(type(module)))
        and "forward" not in vars(module)
        and all(_is_own(hook) for kind in hooks for hook in kind.values())
    )


def _is_own(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith(_OWN_PACKAGES)
