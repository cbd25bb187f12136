"""The checks of `gpu.py`: each strategy in bf16 against fp32, and resumed runs against unbroken ones."""

import gc
import tempfile
import traceback
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import clbench
from clbench.runs.plan.registry import available, find
from clbench.training.timed_checkpoints import TimedCheckpoints

BF16_GAP = 0.05
RESUMED_GAP = 0.002
"""Not 0, because some of a GPU's kernels add in an order that differs from one run to the next."""

_SETTINGS = {"max_length": 64, "train_size": 12, "eval_size": 4, "batch_size": 4, "lr": 3e-4}
_OWN_SETTINGS = {"generation": {"max_new_tokens": 4}}
_SHORTENED = {
    "anchor": {"anchor.length": 8},
    "dlepm": {"dlepm.calibration_steps": 10},
    "ewc": {"ewc.limit": 1},
}
_RESUMED = {
    "classification": [("finetune", {}), ("ewc+lora", {})],
    "language_modelling": [
        ("anchor", {"anchor.budget": 0.5}),
        ("cpt", {"optimizer": "adamw8bit"}),
        ("lora+lwf", {"quantize": "4bit", "gradient_checkpointing": True}),
    ],
    "generation": [("lora+replay", {})],
}


def check_kind(kind: str, stream: Path, model: Path, only: list[str]) -> int:
    """Prints a line for each check, and returns how many failed. `only` may narrow the strategies."""
    names = [name for name in available() if not name.startswith("avalanche:")]
    checks = [(_bf16_gap, BF16_GAP, name, {}) for name in names if kind in find(name).cls.traits.kinds]
    checks += [(_resumed_gap, RESUMED_GAP, name, settings) for name, settings in _RESUMED[kind]]
    failures = 0
    for gap_of, limit, name, settings in checks:
        if only and not set(only) & set(name.split("+")):
            continue
        what = "bf16 against fp32" if gap_of is _bf16_gap else "resumed against unbroken"
        title = " ".join([f"{kind}, {what}: {name}", *(f"{key}={value}" for key, value in settings.items())])
        if settings.keys() & {"quantize", "optimizer"} and not find_spec("bitsandbytes"):
            print(f"skipped  {title}, which needs bitsandbytes", flush=True)
            continue
        settings = _SETTINGS | _OWN_SETTINGS.get(kind, {}) | _SHORTENED.get(name, {}) | settings
        try:
            with tempfile.TemporaryDirectory(dir=stream.parent) as out:
                gap = gap_of({"strategy": name, "stream": stream, "model": model}, settings, Path(out))
            passed, outcome = gap <= limit, f"{gap:.2%} apart"
        except Exception:  # One fault must not hide the others.
            passed, outcome = False, traceback.format_exc()
        print(f"{'passed' if passed else 'FAILED'}   {title}: {outcome}", flush=True)
        failures += not passed
        gc.collect()  # A model's hooks make reference cycles, which would keep it on the device.
    return failures


def _bf16_gap(request: dict, settings: dict, out: Path) -> float:
    exact, rounded = (
        _run(request, settings | {"precision": precision, "dropout": False}, out)
        for precision in ("fp32", "bf16")
    )
    return _gap(exact, rounded)


def _resumed_gap(request: dict, settings: dict, out: Path) -> float:
    """The run is stopped after the first step of its second task. Dropout is on, so its state counts too."""
    settings, save = settings | {"precision": "bf16"}, TimedCheckpoints.save

    def save_and_stop(checkpoints, position, optimizer):
        if checkpoints._state.tasks_done:
            save(checkpoints, position, optimizer)
            raise _Stopped

    with mock.patch.object(TimedCheckpoints, "save", save_and_stop), suppress(_Stopped):
        _run(request, settings, out / "stopped", checkpoint_minutes=0)
    resumed = _run(request, settings, out / "stopped")
    if resumed.resumed_from_task != 1:
        raise RuntimeError("The run did not resume.")
    return _gap(_run(request, settings, out / "unbroken"), resumed)


class _Stopped(BaseException):
    """Ends a run as Ctrl-C would."""


def _run(request: dict, settings: dict, out: Path, **options):
    return clbench.run(**request, settings=settings, out=out, quiet=True, keep_checkpoint=False, **options)


def _gap(expected, found) -> float:
    """The largest difference in any step's loss, as a share of the largest loss."""
    expected, found = _figures(expected), _figures(found)
    return max(abs(one - other) for one, other in zip(expected, found, strict=True)) / max(expected)


def _figures(result) -> list[float]:
    """A strategy that takes no steps has only its final scores to show."""
    losses = [loss for of_task in result.training_loss.values() for loss in of_task]
    return losses or result.matrix().iloc[-1].tolist()
