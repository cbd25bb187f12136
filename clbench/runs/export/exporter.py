"""Writes a run's model, loads it again, and keeps the export only if both give the same logits."""

import gc
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from safetensors import SafetensorError
from torch import Tensor

from clbench.config.errors import UserError, first_line, reporting_memory
from clbench.config.settings import RunSettings
from clbench.kinds import Kind
from clbench.models.base_weights import BaseWeights
from clbench.models.files import quietly
from clbench.models.frozen import unfreeze
from clbench.models.model import Inputs
from clbench.results.classification import ClassificationResult
from clbench.runs.export.adapter import lora_layers, save_adapter
from clbench.runs.export.classifier import Card, load_learner, save_classifier
from clbench.runs.export.kept import KeptRun
from clbench.runs.export.restore import OwnStrategies
from clbench.runs.export.target import drafting
from clbench.runs.export.whole_model import merge_adapters, save_experts, save_plain
from clbench.strategy.base import Strategy
from clbench.strategy.combination import Combination
from clbench.strategy.hooks import overrides
from clbench.training.learner import Learner

Form = Literal["fp32", "base-dtype", "adapter"]

_CPU = torch.device("cpu")
_MOST_NAMED = 10
_FEWEST_ROWS = 5
"""An export holds no mean of fewer rows, because their words can be worked out from it."""
_MOST_ROUNDING = 0.05
"""Rounding the weights to 16 bits may move a logit by this share of the largest."""


class _Written(NamedTuple):
    loader: str
    """How to load it, with {} for the folder."""
    expected: Tensor
    """The logits of the run's model on some inputs."""
    reload: Callable[[], Tensor]
    """Those of what was written."""
    note: str = ""
    is_rounded: bool = False


def export(run: Path, target: Path, own: OwnStrategies = (), form: Form = "fp32", base: str = "") -> str:
    """Writes the model of `run` to the new or empty folder `target`, and says how to load it.

    `run` is the folder of a run that kept its checkpoint. `own` gives its strategies that are not installed.
    `base` says where the run's base model is now, if it has moved.
    """
    try:
        with reporting_memory(), drafting(target) as draft, torch.no_grad():
            written = _write(KeptRun(run, own, base), draft, form)
            gc.collect()  # The run's model must be freed before the new one is loaded.
            _check(written)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {target}: {first_line(error)}.") from error
    return f"{written.loader.format(repr(str(target)))} {written.note}".strip()


def _check(written: _Written) -> None:
    found, expected = written.reload(), written.expected
    if written.is_rounded:
        if not (found - expected).abs().max() <= _MOST_ROUNDING * expected.abs().max():
            raise UserError("In its base's type this model would answer differently. Export it as fp32.")
    elif not torch.allclose(found, expected, 1e-3, 1e-2):
        raise UserError(
            "This run cannot be exported: its strategy changes the model in a way that its weights "
            "alone do not hold, so the exported model would answer differently."
        )


def _write(run: KeptRun, folder: Path, form: Form) -> _Written:
    if isinstance(run.result, ClassificationResult):
        if form != "fp32":
            raise UserError("A classifier is exported whole and in fp32, so leave out --as.")
        return _write_classifier(run, run.result, folder)

    learner = run.restore(run.open_kind(with_base=form == "adapter"))
    kind, backbone, tasks = learner.kind, learner.model.backbone, run.state.tasks
    inputs, adapters = kind.model.sample_inputs([4, 4]), list(getattr(backbone, "peft_config", ()))
    has_experts = learner.task_id_use == "optional" and len(adapters) == len(tasks)
    if has_experts:
        expected = torch.cat([learner.predict(inputs, task.index).logits for task in tasks])
        names = (re.sub(r"[^a-zA-Z0-9]+", "-", task.name)[:40] for task in tasks)
        folders = [folder / f"{number}-{name}" for number, name in enumerate(names, 1)]
    else:
        expected, folders = _logits(learner, inputs), [folder]

    dtype, note, settings = torch.float32, "", run.settings
    loader = f"transformers.{kind.pretrained.auto_class.__name__}.from_pretrained"
    if form == "adapter":
        _refuse_more_than_adapters(learner, run)
        for number, each in enumerate(folders):
            save_adapter(backbone, [adapters[number]] if has_experts else adapters, run.base.address, each)
            with quietly():
                kind.model.tokenizer.save_pretrained(each)
        loader, settings = loader.replace("transformers.Auto", "peft.AutoPeft"), kind.settings
        if kind.is_quantised and not run.base.saved_bits:
            note = "It was trained on the base model in NF4, so it scores as in the run only on that."
    else:
        if form == "base-dtype":
            dtype = run.base_dtype()
        if has_experts:
            save_experts(kind.model, folders, dtype)
        else:
            merge_adapters(backbone, dtype)
            save_plain(kind.model, folder, dtype=dtype)
    is_rounded = dtype != torch.float32
    if is_rounded:
        note = "Rounding to 16 bits loses a part of what was trained, so check it with `clbench measure`."
    how = f"It has a folder with each task's expert, which {loader} loads."
    reload = partial(_reloaded_logits, type(kind), settings, folders, inputs)
    return _Written(
        how if has_experts else f"Load it with {loader}({{}}).", expected, reload, note, is_rounded
    )


def _reloaded_logits(
    kind_type: type[Kind], settings: RunSettings, folders: list[Path], inputs: Inputs
) -> Tensor:
    logits = []
    for folder in folders:
        kind = kind_type(kind_type.open_model(str(folder.absolute()), merge=False), settings)
        kind.load_weights()
        logits.append(kind.model(inputs).logits)
    return torch.cat(logits)


def _refuse_more_than_adapters(learner: Learner, run: KeptRun) -> None:
    backbone = learner.model.backbone
    others = {name for name, _ in backbone.named_parameters() if ".lora_" not in name}
    if not lora_layers(backbone) or others - set(learner.kind.base_weights.unchanged(backbone)):
        raise UserError(
            f"'{run.result.strategy}' trained more than LoRA layers, so no adapter can hold its model. "
            "Export it whole, without --as adapter."
        )
    if run.base.is_adapter:
        raise UserError("This run began from an adapter, so PEFT has no base for a new one. Export it whole.")


def _write_classifier(run: KeptRun, result: ClassificationResult, folder: Path) -> _Written:
    kind = run.open_kind()
    backbone, parts, own = kind.model.backbone, run.parts, run.own
    unchanged = kind.base_weights.unchanged(backbone)
    unfreeze(backbone.parameters())
    kind.base_weights = BaseWeights(map(backbone.get_parameter, unchanged))
    original_layers = backbone.state_dict()  # These tensors are views, so restoring the run fills them in.
    learner, inputs = run.restore(kind), kind.model.sample_inputs([4, 4])
    hooks = learner.strategy.hooks("before_export")
    rare = sorted({number for hook in hooks for number in hook(_FEWEST_ROWS)})
    expected = _logits(learner, inputs)
    # Parts that only served training are left out, and with them any stored examples.
    if learner.strategy.defines_prediction or list(learner.strategy.parameters()):
        parts = {name: part for name, part in parts.items() if _shapes_predictions(part)}
        plain = original_layers
    else:
        merge_adapters(backbone)
        parts, plain = {}, backbone.state_dict()
    save_plain(kind.model, folder, plain)
    learner.strategy = Combination(parts or {"": Strategy()})
    card = Card(
        classes=result.classes,
        tasks=run.state.tasks,
        settings=result.settings,
        strategy_settings={name: result.strategy_settings[name] for name in parts},
        code={name: run.code[name] for name in parts},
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


def _shapes_predictions(part: Strategy) -> bool:
    return overrides(type(part), "forward") or overrides(type(part), "grow") or bool(list(part.parameters()))


def _logits(learner: Learner, inputs: Inputs) -> Tensor:
    return learner.predict(inputs, 0 if learner.task_id_use == "required" else None).logits
