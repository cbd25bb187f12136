"""The trained model of a finished run: its checkpoint, on top of its base model where it needs that."""

from functools import cached_property
from pathlib import Path

import torch

from clbench.config.errors import UserError
from clbench.kinds import Kind, kind_class
from clbench.models.pretrained import Pretrained
from clbench.runs.export.restore import OwnStrategies, grown_learner, plain_settings, stored_strategies
from clbench.runs.run.continuing import kept_run
from clbench.training.learner import Learner


class KeptRun:
    def __init__(self, folder: Path, own: OwnStrategies, moved_base: str) -> None:
        self.result, self._checkpoint = kept_run(folder)
        self.state, self.own = self._checkpoint.read(), own
        self.code = dict(zip(sorted(self.result.strategy_settings), self.state.code, strict=True))
        self.parts = stored_strategies(self.result.strategy_settings, self.code, own)
        # Only a few tokens are run, so trying the shortcuts would cost more than they save.
        self.settings = plain_settings({**self.result.settings, "shortcuts": False})
        self._kind_type = kind_class(self.result.kind)
        self._address = moved_base or (self.state.base.address if self.state.base else self.result.model.name)

    @cached_property
    def base(self) -> Pretrained:
        try:
            return self._kind_type.open_model(self._address)
        except UserError as error:
            raise UserError(
                f"The export needs the run's base model. {error} If it has moved, give --model."
            ) from error

    def base_dtype(self) -> torch.dtype:
        saved = self.result.model.saved_dtype
        if saved in ("float32", "float16"):
            return getattr(torch, saved)
        return torch.bfloat16  # This serves a quantised base too, whose own type cannot hold a merged weight.

    def open_kind(self, with_base: bool = False) -> Kind:
        """Its model has the base's weights if they are asked for, or if the checkpoint leaves any out."""
        pretrained = self._kind_type.open_model(str(self._checkpoint.model_folder.absolute()))
        if not (with_base or self.state.unchanged):
            return self._kind_type(pretrained, self.settings, device="cpu")
        quantize = self.result.settings.get("quantize", "none")
        kind = self._kind_type(pretrained, self.settings.model_copy(update={"quantize": quantize}))
        generation = getattr(kind.model.backbone, "generation_config", None)
        kind.load_weights(self.base)
        if kind.record.fingerprint != self.result.model.fingerprint:
            raise UserError(
                f"{self._address} is not the model that this run trained: its weights, configuration or "
                "tokenizer differ. Give that model with --model."
            )
        if generation:  # The run's settings may stop at more tokens than the base model's do.
            kind.model.backbone.generation_config = generation
        return kind

    def restore(self, kind: Kind) -> Learner:
        learner = grown_learner(kind, self.parts, self.state.tasks, torch.device("cpu"))
        self._checkpoint.restore(learner, self.state)
        learner.set_aside.take()
        return learner
