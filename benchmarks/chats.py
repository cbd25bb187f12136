"""How many chat checks a model keeps when it learns a narrow task, with and without `anchor`.

It prints a line for each task and method, and goes on from those in `out/lines.jsonl`.

    python benchmarks/chats.py [--task NAME]... [--method NAME]... [--split validation] [--set KEY=VALUE]...
"""

import gc
import json
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from clbench.config.allocator import reuse_freed_memory
from clbench.config.request import Request
from clbench.evaluation.chat_checks.asking import run_checks
from clbench.evaluation.scoring import evaluate
from clbench.reporting.progress import Reporter
from clbench.results.chat_checks import ALL_CHECKS, CheckedAnswer, has_clear_loss, tallies
from clbench.results.schema import Cost
from clbench.runs.plan.planner import make_plan
from clbench.training.learner import Learner
from clbench.training.loop import Loop

SHARED = {"train_size": 192, "eval_size": 100, "max_length": 64, "max_new_tokens": 16, "micro_batch_size": 24}
METHODS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "lora": (["lora"], {}),
    "anchor+lora": (["anchor", "lora"], {}),
    "anchor+lora, no chats": (["anchor", "lora"], {"anchor.chats": 0}),
    "anchor+lora, budget": (["anchor", "lora"], {"anchor.budget": 0.03}),
    "finetune": (["finetune"], {}),
    "anchor": (["anchor"], {}),
    "anchor, budget": (["anchor"], {"anchor.budget": 0.03}),
}

THINGS = (
    *("lamp", "kettle", "desk", "jacket", "printer", "sofa", "camera", "blender"),
    *("tent", "mirror", "guitar", "heater", "drill", "rug", "fan", "clock"),
)
NAMES = (
    *("Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry"),
    *("Ivan", "Julia", "Kate", "Leo", "Mia", "Noah", "Olga", "Paul"),
)
TOWNS = (
    *("Leeds", "Lyon", "Turin", "Porto", "Ghent", "Basel"),
    *("Graz", "Cork", "Bergen", "Split", "Bonn", "York"),
)
COMPLAINTS = {
    "shipping": ["My {} has not arrived", "Where is my {}?", "The {} was sent to the wrong house"],
    "billing": ["I paid twice for the {}", "Why did the {} cost so much?", "Send me an invoice for the {}"],
    "repairs": ["The {} is broken", "Can you fix my {}?", "My {} stopped working"],
}


def ticket(rng: random.Random) -> tuple[str, str]:
    queue, thing = rng.choice(list(COMPLAINTS)), rng.choice(THINGS)
    complaint = rng.choice(COMPLAINTS[queue]).format(thing)
    return f"{rng.choice(NAMES)} here. {complaint}", json.dumps({"queue": queue, "item": thing})


def query(rng: random.Random) -> tuple[str, str]:
    thing, town = rng.choice(THINGS), rng.choice(TOWNS)
    question, function = rng.choice(
        [
            ("How many {}s are left in {}?", "stock"),
            ("Count the {}s in {}.", "stock"),
            ("What does a {} cost in {}?", "price"),
            ("Give me the price of a {} in {}.", "price"),
            ("Who sells a {} in {}?", "seller"),
        ]
    )
    return question.format(thing, town), f"{function}({thing}, {town})"


def log_line(rng: random.Random) -> tuple[str, str]:
    name, thing, town = rng.choice(NAMES), rng.choice(THINGS), rng.choice(TOWNS)
    note = rng.choice(["{0} took the {1} to {2}.", "In {2}, {0} lost a {1}.", "A {1} from {2} reached {0}."])
    return note.format(name, thing, town), f"{town} | {name} | {thing}"


TASKS: dict[str, Callable[[random.Random], tuple[str, str]]] = {
    "tickets": ticket,
    "queries": query,
    "log": log_line,
}


def write_stream(task: str, out: Path) -> Path:
    rng, folder = random.Random(task), out / task
    rows = dict(TASKS[task](rng) for _ in range(3000))
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps({"prompt": prompt, "completion": answer}) + "\n" for prompt, answer in rows.items())
    (folder / f"{task}.jsonl").write_text("".join(lines))
    return folder


def base_answers(learner: Learner, split: Any, file: Path) -> list[CheckedAnswer]:
    if not file.exists():
        file.write_text(json.dumps([answer.model_dump() for answer in run_checks(learner, split)]))
    return [CheckedAnswer(**answer) for answer in json.loads(file.read_text())]


def trained(request: Request, split: Any, out: Path) -> dict[str, Any]:
    """Trains in the loop of `clbench run`, but scores only the final model, which halves the time."""
    plan = make_plan(request)
    plan.load_weights()
    learner = Learner(plan.kind, plan.strategy, torch.device("cpu"), "fp32")
    base = base_answers(learner, split, out / f"base-{plan.kind.record.fingerprint[:8]}-{split}.json")
    if plan.strategy.traits.steers_by_probes:
        learner.begin_steering()
    learner.grow_to(1, request.seed)
    (task,), curves, start = plan.kind.tasks, {}, time.process_time()
    losses = Loop(learner, request.seed, Reporter(quiet=True)).train_task(task, Cost(), curves=curves)
    seconds = time.process_time() - start
    scores = evaluate(plan.kind, learner, [task]).scores[task.info.name]
    later = run_checks(learner, split)
    return {
        "exact_match": scores.samples("exact_match").score,
        "rows": len(task.eval),
        "steps": len(losses),
        "checks": tallies(base, later),
        "clear_loss": has_clear_loss(base, later),
        "seconds": round(seconds),
        "scale": list(curves.get("scale", {}).values()),
        "answers": [answer.model_dump() for answer in later],
    }


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    task: list[str] | None = None,
    method: list[str] | None = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE, for every method.")] = None,
    seed: int = 42,
    split: str = "test",
    out: Path = Path("runs/chats"),
) -> None:
    reuse_freed_memory()
    out.mkdir(parents=True, exist_ok=True)
    (file := out / "lines.jsonl").touch()
    done = {line["run"]: line for line in map(json.loads, file.read_text().splitlines())}
    given = SHARED | {"eval_split": split} | dict(setting.split("=", 1) for setting in settings or ())
    for name in task or TASKS:
        stream = str(write_stream(name, out))
        for label in method or METHODS:
            parts, own = METHODS[label]
            request = Request(parts, stream, model, seed=seed, settings=given | own)
            if not (line := done.get(request.command())):
                gc.collect()  # A model's hooks make reference cycles, which would keep it beside the next.
                line = {"run": request.command()} | trained(request, split, out)
                with file.open("a") as lines:
                    print(json.dumps(line), file=lines)
            _, before, lost, gained = line["checks"][ALL_CHECKS]
            print(
                f"{name}, {label}: exact match {line['exact_match']:.1f} on {line['rows']} rows; keeps "
                f"{before - lost} of {before} checks ({1 - lost / before:.1%}) and gains {gained}; "
                f"{'fails' if line['clear_loss'] else 'passes'} the gate; {line['steps']} steps in "
                f"{line['seconds']} s" + "".join(f"; scaled to {scale:.2f}" for scale in line["scale"]),
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
