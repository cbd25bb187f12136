"""Writes a run's model, loads it again, and keeps the export only if both give the same logits."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors import SafetensorError
from torch import Tensor

from clbench.config.errors import UserError, first_line
from clbench.kinds import kind_class
from clbench.models.files import quietly
from clbench.models.merging import untied
from clbench.models.model import Inputs, Model
from clbench.models.pretrained import GENERATION_FILE
from clbench.results.classification import ClassificationResult
from clbench.runs.export.classifier import Card, load_learner, save_classifier
from clbench.runs.export.restore import OwnStrategies, grown_learner, plain_settings, stored_strategies
from clbench.runs.export.target import drafting
from clbench.runs.run.continuing import kept_run
from clbench.strategy.base import Strategy
from clbench.strategy.combination import Combination
from clbench.strategy.hooks import overrides
from clbench.training.learner import Learner

_CPU = torch.device("cpu")
_MOST_NAMED = 10
_FEWEST_ROWS = 5
"""An export holds no mean of fewer rows, because their words can be worked out from it."""


class _Written(NamedTuple):
    loader: str
    """How to load it, with {} for the folder."""
    expected: Tensor
    """The logits of the run's model on some inputs."""
    reload: Callable[[], Tensor]
    """Those of what was written."""
    note: str = ""


def export(run: Path, target: Path, own: OwnStrategies = ()) -> str:
    """Writes the model of `run` to the new or empty folder `target`, and says how to load it.

    `run` is the folder of a run that kept its checkpoint. `own` gives its strategies that are not installed.
    """
    try:
        with drafting(target) as draft, torch.no_grad():
            written = _write(run, draft, own)  # The run's model is freed before the new one is loaded.
            if not torch.allclose(written.reload(), written.expected, 1e-3, 1e-2):
                raise UserError(
                    "This run cannot be exported: its strategy changes the model in a way that its weights "
                    "alone do not hold, so the exported model would answer differently."
                )
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {target}: {first_line(error)}.") from error
    return f"{written.loader.format(repr(str(target)))} {written.note}".strip()


def _write(run: Path, folder: Path, own: OwnStrategies) -> _Written:
    result, checkpoint = kept_run(run)
    state, kind_type = checkpoint.read(), kind_class(result.kind)
    code = dict(zip(sorted(result.strategy_settings), state.code, strict=True))
    parts = stored_strategies(result.strategy_settings, code, own)
    pretrained, settings = (
        kind_type.open_model(str(checkpoint.model_folder.absolute())),
        plain_settings(result.settings),
    )
    kind = kind_type(pretrained, settings, device="cpu")
    backbone = kind.model.backbone
    original_layers = backbone.state_dict()  # These tensors are views, so restoring the run fills them in.
    learner = grown_learner(kind, parts, state.tasks, _CPU)
    checkpoint.restore(learner, state)
    learner.set_aside.take()
    inputs = kind.model.sample_inputs([4, 4])

    def reload(*folders: Path) -> Tensor:
        logits = []
        for each in folders:
            loaded = kind_type(kind_type.open_model(str(each.absolute())), settings)
            loaded.load_weights()
            logits.append(loaded.model(inputs).logits)
        return torch.cat(logits)

    if not isinstance(result, ClassificationResult):
        auto_class = f"transformers.{pretrained.auto_class.__name__}.from_pretrained"
        if not (
            learner.task_id_use == "optional"
            and len(getattr(backbone, "peft_config", ())) == len(result.tasks)
        ):
            expected = _logits(learner, inputs)
            _merge_adapters(backbone)
            _save_plain(kind.model, folder, backbone.state_dict())
            return _Written(f"Load it with {auto_class}({{}}).", expected, partial(reload, folder))
        expected = torch.cat([learner.predict(inputs, task.index).logits for task in state.tasks])
        folders = [
            folder / f"{task.index + 1}-{re.sub(r'[^a-zA-Z0-9]+', '-', task.name)[:40]}"
            for task in state.tasks
        ]
        _save_experts(kind.model, folders)
        loader = f"It has a folder with each task's expert, which {auto_class} loads."
        return _Written(loader, expected, partial(reload, *folders))

    hooks = learner.strategy.hooks("before_export")
    rare = sorted({number for hook in hooks for number in hook(_FEWEST_ROWS)})
    expected = _logits(learner, inputs)
    # Parts that only served training are left out, and with them any stored examples.
    if learner.strategy.defines_prediction or list(learner.strategy.parameters()):
        parts = {name: part for name, part in parts.items() if _shapes_predictions(part)}
        plain = original_layers
    else:
        _merge_adapters(backbone)
        parts, plain = {}, backbone.state_dict()
    _save_plain(kind.model, folder, dict(plain))
    learner.strategy = Combination(parts or {"": Strategy()})
    card = Card(
        classes=result.classes,
        tasks=state.tasks,
        settings=result.settings,
        strategy_settings={name: result.strategy_settings[name] for name in parts},
        code={name: code[name] for name in parts},
    )
    save_classifier(learner, card, plain, folder)
    return _Written(
        "Load it with clbench.load_classifier({}).",
        expected,
        lambda: _logits(load_learner(folder, own, _CPU)[0], inputs),
        _note_on_rare([result.classes[number] for number in rare]),
    )


def _note_on_rare(classes: list[str]) -> str:
    if not classes:
        return ""
    more = f" and {len(classes) - _MOST_NAMED} more" if len(classes) > _MOST_NAMED else ""
    return (
        f"Statistics of labels with fewer than {_FEWEST_ROWS} training rows would give those rows away, "
        f"so they are left out. It may miss these classes: {', '.join(classes[:_MOST_NAMED])}{more}."
    )


def _save_experts(model: Model, folders: list[Path]) -> None:
    """An ordinary model for each adapter, with that one alone merged in."""
    backbone = model.backbone
    wrappers = {
        name: module for name, module in backbone.named_modules() if isinstance(module, BaseTunerLayer)
    }
    for name, wrapper in wrappers.items():
        backbone.set_submodule(name, wrapper.get_base_layer())
    for adapter, folder in zip(backbone.peft_config, folders, strict=True):
        for wrapper in wrappers.values():
            wrapper.merge(adapter_names=[adapter])
        _save_plain(model, folder, backbone.state_dict())
        for wrapper in wrappers.values():
            wrapper.unmerge()


def _shapes_predictions(part: Strategy) -> bool:
    return overrides(type(part), "forward") or overrides(type(part), "grow") or bool(list(part.parameters()))


def _merge_adapters(backbone: Any) -> None:
    """Adds every active adapter into the layer that it wraps, and takes the wrapper away."""
    with untied(backbone):
        for name, module in list(backbone.named_modules()):
            if isinstance(module, BaseTunerLayer):
                module.merge()
                backbone.set_submodule(name, module.get_base_layer())


def _save_plain(model: Model, folder: Path, weights: dict[str, Tensor]) -> None:
    """Writes a backbone that transformers loads by itself."""
    backbone = model.backbone
    if backbone.can_generate():
        # `save_pretrained` refuses some generation settings that models ship with, so they go in afterwards.
        shipped, backbone.generation_config = backbone.generation_config, type(backbone.generation_config)()
    with quietly():
        backbone.save_pretrained(folder, state_dict=weights)
        model.tokenizer.save_pretrained(folder)
    if backbone.can_generate():
        shipped.to_json_file(folder / GENERATION_FILE)
        backbone.generation_config = shipped


def _logits(learner: Learner, inputs: Inputs) -> Tensor:
    return learner.predict(inputs, 0 if learner.task_id_use == "required" else None).logits
