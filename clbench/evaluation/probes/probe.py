"""A loaded lm-eval task or group, which scores the model in memory. lm-eval is imported only when needed."""

import copy
import hashlib
import math
from numbers import Real
from typing import Any

import numpy as np
import torch

from clbench.config.errors import UserError
from clbench.evaluation.probes.isolation import SEED, isolated
from clbench.models.chat import EncoderDecoder
from clbench.models.model import Model
from clbench.results.probes import ProbeMetric

_BOOTSTRAP_ROUNDS = 1000  # lm-eval bootstraps only the metrics that are not means.


class Probe:
    def __init__(self, name: str, loaded: dict[str, Any], rows: int | None, origin: str) -> None:
        """`loaded` comes from `TaskManager.load`, `rows` caps each task, and `origin` is the data's."""
        self.name = name
        self.origin = origin
        self._loaded = loaded
        self._rows = rows
        content = hashlib.sha256(name.encode())
        for task_name, task in loaded["tasks"].items():
            if getattr(task, "UNSAFE_CODE", False):
                raise UserError(
                    f"The probe '{task_name}' runs code that the model writes; clbench never does."
                )
            task.set_fewshot_seed(SEED)
            task.build_all_requests(limit=rows)
            content.update(repr([(request.args, request.doc) for request in task.instances]).encode())
        self.fingerprint = content.hexdigest()

    def score(self, model: Model, batch_size: int, precision: str) -> dict[str, Any]:
        """The scores of the probe, or of each of its tasks if it has none of its own, as JSON values."""
        from lm_eval.evaluator import evaluate
        from lm_eval.models.huggingface import HFLM

        with isolated(f"Cannot score the probe '{self.name}'"):
            for task in self._loaded["tasks"].values():
                task.set_fewshot_seed(SEED)  # Every scoring draws the same few-shot examples.
            wrapped = HFLM(
                model.backbone,
                tokenizer=copy.deepcopy(model.tokenizer),  # A copy, because lm-eval adds a pad token.
                backend="seq2seq" if isinstance(model, EncoderDecoder) else "causal",
                batch_size=batch_size,
                max_length=model.max_positions,
                softmax_dtype=torch.float32,
                mixed_precision_dtype=torch.bfloat16 if precision == "bf16" else None,
            )
            report = evaluate(wrapped, self._loaded, self._rows, bootstrap_iters=_BOOTSTRAP_ROUNDS)
        samples = report["samples"]
        rows = {task: len({sample["doc_id"] for sample in samples[task]}) for task in self._loaded["tasks"]}
        if overall := _metrics(report, self.name, [samples[task] for task in rows]):
            return {self.name: {"rows": sum(rows.values()), "metrics": overall}}
        by_task = {task: _metrics(report, task, [samples[task]]) for task in rows}
        if not all(by_task.values()):
            raise UserError(f"The probe '{self.name}' gave no finite score.")
        return {task: {"rows": rows[task], "metrics": metrics} for task, metrics in by_task.items()}


def _metrics(report: dict[str, Any], of: str, samples: list[list[dict[str, Any]]]) -> dict[str, Any]:
    """lm-eval names a figure `metric,filter` and its error `metric_stderr,filter`. `samples` is by task."""
    metrics, result, directions = {}, report["results"].get(of, {}), report["higher_is_better"].get(of, {})
    for key, value in result.items():
        name, comma, applied = key.partition(",")
        if comma and not name.endswith("_stderr") and _finite(value):
            stderr = result.get(f"{name}_stderr,{applied}")
            metric = ProbeMetric(
                value=value,
                stderr=stderr if _finite(stderr) else None,
                higher_is_better=directions.get(name) is not False,
            )
            by_task = [[row.get(name) for row in task if row["filter"] == applied] for task in samples]
            if all(by_task) and all(_finite(row) for task in by_task for row in task):
                rows = np.concatenate([np.array(task, float) for task in by_task]).tolist()
                sizes = list(map(len, by_task)) if len(by_task) > 1 else None
                with_rows = metric.model_copy(update={"per_row": rows, "task_rows": sizes})
                metric = with_rows if with_rows.follows_from(rows) else metric
            metrics[key.removesuffix(",none")] = metric.model_dump()
    return metrics


def _finite(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)
