"""Results with chosen scores, for tests of what is done with them. Each passes `clbench verify`."""

import hashlib
import json
import shlex
import tempfile
from pathlib import Path

from clbench.results.classification import ClassificationResult, Truth
from clbench.results.language_modelling import LanguageResult
from clbench.results.migrations import MIGRATIONS
from clbench.results.schema import Draft
from clbench.results.store import save_result

HOSTILE = "<img src=x onerror=alert(1)> **b** [l](x) $x^2$ \\input{f} :red[r] a|b"


def _hash(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _store(result_type, template, folder, strategy, seed, settings, fields):
    content = json.loads((Path(__file__).parent / "results" / "schema1" / f"{template}.json").read_bytes())
    shared = {key: value for key, value in settings.items() if "." not in key}
    own = {key.partition(".")[2]: value for key, value in settings.items() if "." in key}
    content = MIGRATIONS[1](
        content
        | {key: fields[key] for key in ("tasks", "scores", "data")}
        | {"strategy_settings": {strategy: own}}
    )
    scored = list(fields["data"])
    if rows := fields.pop("rows", None):  # Runs with the same word have the same rows, in any order.
        fields["data"] = {n: size | {"fingerprint": _hash(rows, n)} for n, size in fields["data"].items()}
        fields.setdefault("data_fingerprint", _hash(rows, scored))
    words = ["clbench", "run", "--strategy", strategy, "--preset", "quick", "--seed", str(seed)]
    words += [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    content |= {
        "strategy": strategy,
        "seed": seed,
        "overrides": settings,
        "settings": content["settings"]
        | {"train_size": None, "eval_size": None, "mask_classes": False}
        | shared,
        "command": shlex.join(words),
        "training_loss": {task: [1.0, 0.5] for task in fields["tasks"]},
        "data_origins": dict.fromkeys(scored, fields.pop("origin", "files")),
        "traits": {"task_id": "optional"} | fields.pop("traits", {}),
        "cost": content["cost"] | fields.pop("cost", {}),
    }
    del content["metrics"], content["matrices"]
    folder.mkdir(parents=True, exist_ok=True)
    run = Path(tempfile.mkdtemp(dir=folder, prefix=f"{len(list(folder.iterdir())):03}-"))
    content |= fields
    draft = Draft.model_validate(content)
    if result_type is LanguageResult:
        result = LanguageResult.from_scores(draft)
    else:
        truth = {task: Truth(**answers) for task, answers in content["truth"].items()}
        result = ClassificationResult.from_scores(draft, content["headline_view"], content["classes"], truth)
    save_result(result, run)
    return run / "result.json"


def submitted(folder, row, runs, board="contest", lr=0.5, **fields):
    """`runs` has each run's seed and its `hits`. The row had three trials, of which `lr` was the best."""
    trials = [{"settings": {"lr": lr * step}, "score": 90 - step} for step in (2, 1, 3)]
    fields = {
        "rows": "same",
        "origin": "pinned",
        "submission": {"board": board, "row": row, "trials": trials},
    } | fields
    return [classified(folder, row.split()[0], hits, seed, {"lr": lr}, **fields) for seed, hits in runs]


def _size(examples, tokens):
    return {"train_examples": 4, "train_tokens": 16, "eval_examples": examples, "eval_tokens": tokens}


def classified(folder, strategy, hits, seed=1, settings=None, aware=None, **fields):
    """`hits` has each task's final answers: 1 for right, 0 for wrong. Before the last task all are right."""
    tasks, aware = list(hits), aware or hits
    needs_task = fields.get("traits", {}).get("task_id") == "required"

    def answers(task, marks):
        return [2 * tasks.index(task) + (mark == "0") for mark in marks]

    scores = [
        {
            task: {
                "task_agnostic": None
                if needs_task
                else answers(task, hits[task] if last else "1" * len(hits[task])),
                "task_aware": answers(task, aware[task] if last else "1" * len(hits[task])),
                "routing": [float(task == other) for other in tasks],
                "tsne": [(row, tasks.index(task)) for row in range(len(hits[task]))] if last else None,
            }
            for task in tasks[: done + 1]
        }
        for done, last in enumerate(task == tasks[-1] for task in tasks)
    ]
    fields |= {
        "tasks": tasks,
        "scores": scores,
        "classes": [f"{task} {answer}" for task in tasks for answer in ("yes", "no")],
        "truth": {
            task: {
                "labels": {f"{task} yes": [2 * i], f"{task} no": [2 * i + 1]},
                "rows": [0] * len(hits[task]),
            }
            for i, task in enumerate(tasks)
        },
        "data": {task: _size(len(marks), len(marks)) for task, marks in hits.items()},
    }
    return _store(ClassificationResult, "classification", folder, strategy, seed, settings or {}, fields)


def modelled(folder, strategy, losses, seed=1, settings=None, documents=None, right=None, **fields):
    """`losses` has each set's final losses, the probe last. A window has 2 bytes, and a base loss of 5.

    `right` has the marks of the first task's questions, before training and after it.
    """

    def windows(loss):
        ones = [1] * len(loss)
        mean = sum(loss) / len(loss)
        return {
            "loss": loss,
            "tokens": ones,
            "text_bytes": [2] * len(loss),
            "loss_by_position": [mean],
            "documents": documents,
        }

    tasks = list(losses)[:-1]
    base = {name: windows([5.0] * len(loss)) for name, loss in losses.items()}
    fields |= {
        "tasks": tasks,
        "scores": [base] + [{name: windows(loss) for name, loss in losses.items()}] * len(tasks),
        "data": {name: _size(len(loss), len(loss)) for name, loss in losses.items()},
    }
    if right:
        for stage, marks in zip(fields["scores"], right, strict=True):
            stage[tasks[0]]["right"] = list(map(int, marks))
        fields["questions"] = {tasks[0]: {"fingerprint": "same", "roles": ["plain"] * len(right[0])}}
    return _store(LanguageResult, "language", folder, strategy, seed, settings or {}, fields)
