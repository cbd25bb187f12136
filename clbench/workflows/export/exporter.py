"""Writes a run's model, loads it again, and keeps it only if it answers as the run's did."""

import tempfile
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from clbench.kinds import kind_class
from clbench.models.causal import open_causal_model
from clbench.models.model import Inputs
from clbench.protocol.errors import UserError, first_line
from clbench.results.classification import ClassificationResult
from clbench.strategy.base import Strategy
from clbench.strategy.combination import Combination, overrides
from clbench.training.learner import Learner
from clbench.workflows.export.classifier import Card, load_learner, save_classifier
from clbench.workflows.export.plain import merge_adapters, save_plain
from clbench.workflows.export.restore import OwnStrategies, grown_learner, plain_settings, stored_strategies
from clbench.workflows.run.continuing import kept_run

_CPU = torch.device("cpu")


def export(run: Path, target: Path, own: OwnStrategies = ()) -> bool:
    """Returns whether the model is a classifier."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} already exists. Name a new or empty folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".export-") as temporary:
            draft = Path(temporary, "model")
            is_classifier, inputs, expected = _write(run, draft, own)
            if not torch.allclose(_reloaded_logits(draft, is_classifier, inputs, own), expected, 1e-3, 1e-2):
                raise UserError(
                    "This run cannot be exported: its strategy changes the model in a way that its weights "
                    "alone do not hold, so the exported model would answer differently."
                )
            target.mkdir(exist_ok=True)
            for file in draft.iterdir():
                file.replace(target / file.name)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {target}: {first_line(error)}.") from error
    return is_classifier


def _write(run: Path, folder: Path, own: OwnStrategies) -> tuple[bool, Inputs, Tensor]:
    """Returns also some inputs, and the logits that the run's model gives them."""
    result, checkpoint = kept_run(run)
    state, kind_type = checkpoint.read(), kind_class(result.kind)
    code = dict(zip(sorted(result.strategy_settings), state.code, strict=True))
    parts = stored_strategies(result.strategy_settings, code, own)
    pretrained = kind_type.open_model(str(checkpoint.model_folder.absolute()))
    kind = kind_type(pretrained, plain_settings(result.settings), device="cpu")
    backbone = kind.model.backbone
    ungrown = backbone.state_dict()  # Shares its memory with the weights that are restored next.
    learner = grown_learner(kind, parts, state.tasks, _CPU)
    checkpoint.restore(learner, state)
    inputs = kind.model.sample_inputs([4, 4])
    expected = _logits(learner, inputs)

    is_classifier = isinstance(result, ClassificationResult)
    routed = is_classifier and (
        learner.strategy.defines_prediction or any(True for _ in learner.strategy.parameters())
    )
    if not routed:
        merge_adapters(backbone)
    plain = ungrown if routed else backbone.state_dict()
    save_plain(kind.model, folder, dict(plain))
    if isinstance(result, ClassificationResult):
        # What only served training stays behind, and with it any stored examples.
        needed = {name: part for name, part in parts.items() if routed and _shapes_predictions(part)}
        learner.strategy = Combination(needed or {"": Strategy()})
        settings = {name: result.strategy_settings[name] for name in needed}
        card = Card(
            classes=result.classes,
            tasks=state.tasks,
            settings=result.settings,
            strategy_settings=settings,
            code={name: code[name] for name in needed},
        )
        save_classifier(learner, card, plain, folder)
    return is_classifier, inputs, expected


def _shapes_predictions(part: Strategy) -> bool:
    return (
        overrides(type(part), "forward")
        or overrides(type(part), "grow")
        or any(True for _ in part.parameters())
    )


@torch.no_grad()
def _reloaded_logits(folder: Path, is_classifier: bool, inputs: Inputs, own: OwnStrategies) -> Tensor:
    if is_classifier:
        return _logits(load_learner(folder, own, _CPU)[0], inputs)
    backbone, _ = open_causal_model(str(folder.absolute())).load()
    return backbone(inputs.input_ids).logits.flatten(0, 1)


@torch.no_grad()
def _logits(learner: Learner, inputs: Inputs) -> Tensor:
    return learner.predict(inputs, 0 if learner.task_id_use == "required" else None).logits
