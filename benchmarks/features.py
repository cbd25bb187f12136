"""Times every strategy on each kind of task, and every command, on a small and a large input.

A strategy's training and scoring are set beside plain training's, and beside the tokens that it passes
through the model. A command is set beside the training and scoring that it did, or beside its Python form.
The cache starts empty for each timing. It prints Markdown, as in `features.md`.

    python benchmarks/features.py strategies [--kind NAME]... [--strategy NAME]... [--size NAME]...
    python benchmarks/features.py commands [--size NAME]...
    python benchmarks/features.py topics [--rounds N]
"""

import gc
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import typer

import clbench
from clbench.config.allocator import reuse_freed_memory
from clbench.results.store import RESULT_FILE
from clbench.runs.plan.registry import available, find

MODELS = {
    "language_modelling": "EleutherAI/pythia-14m",
    "generation": "EleutherAI/pythia-14m",
    "classification": "sentence-transformers/all-MiniLM-L6-v2",
}
WRITER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"small": (2, 8), "large": (3, 64)}
"""Tasks, and training rows of each. Half as many rows are scored."""
TARGETED = [("ewc", {}), ("ewc", {"ewc.fisher_examples": 1}), ("mofo", {}), ("experts", {}), ("dlepm", {})]
WORDS = (
    *("the", "harbour", "crew", "loads", "grain", "before", "dawn", "and", "a", "pilot", "guides"),
    *("each", "ship", "past", "old", "rocks", "while", "clerks", "count", "barrels", "of", "oil"),
)

app = typer.Typer(add_completion=False)


def write_stream(kind: str, size: str, folder: Path) -> dict[str, Any]:
    """Made-up texts of uneven length. Returns the arguments of a run on them."""
    rng, (tasks, rows) = random.Random(size), SIZES[size]

    def text(most: int) -> str:
        return " ".join(rng.choices(WORDS, k=rng.randint(most // 4, most)))

    def row(name: str) -> dict[str, str]:
        if kind == "classification":
            return {"text": text(60), "label": f"{name}-{rng.randrange(3)}"}
        if kind == "generation" and name != "general":
            return {"prompt": f"{name}: {text(50)}", "completion": text(8)}
        return {"text": text(100)}

    names = [f"task{number}" for number in range(tasks)] + ["general"] * (kind != "classification")
    for name in names:
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row(name)) + "\n" for _ in range(20 * rows)))
    listed = [{"name": name, "train": f"{name}.jsonl"} for name in names]
    spec = {"embedded_general": "general" not in names, "tasks": listed}
    (folder / "made-up.yaml").write_text(json.dumps(spec))
    settings = {"train_size": rows, "eval_size": rows // 2, "epochs": 1, "lr": 1e-5}
    settings |= {"max_new_tokens": 8} if kind == "generation" else {}
    return {"stream": str(folder / "made-up.yaml"), "model": MODELS[kind], "settings": settings}


def flags(stream: str, model: str, settings: dict[str, Any]) -> list[str]:
    return [
        "--stream",
        stream,
        "--model",
        model,
        *(f"--set={key}={value}" for key, value in settings.items()),
    ]


@contextmanager
def afresh() -> Iterator[Path]:
    """An empty folder for results, and an empty cache."""
    gc.collect()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLBENCH_CACHE_DIR"] = f"{folder}/cache"
        yield Path(folder) / "out"


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    value = function(*arguments, **options)
    return time.perf_counter() - start, value


def command(*arguments: object) -> float:
    """Status 1 is a verdict, such as that a model is over its budget."""
    line = [sys.executable, "-m", "clbench", *map(str, arguments)]
    seconds, done = timed(subprocess.run, line, capture_output=True, text=True)
    if done.returncode > 1 or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr)
    return seconds


def work_in(folder: Path) -> float:
    costs = [clbench.load_result(file).cost for file in folder.rglob(RESULT_FILE)]
    return sum(cost.train_seconds + cost.eval_seconds for cost in costs)


def show(*cells: object) -> None:
    print("|", " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


@app.command()
def strategies(
    kind: list[str] | None = None, strategy: list[str] | None = None, size: list[str] | None = None
) -> None:
    reuse_freed_memory()
    names = strategy or [name for name in available() if not name.startswith("avalanche:")]
    show(
        "Kind",
        "Input",
        "Strategy",
        "Training ×",
        "Its tokens ×",
        "Scoring ×",
        "Work, s",
        "Python, s",
        "Command, s",
    )
    show(*["---"] * 3, *["--:"] * 6)
    for its_kind in kind or MODELS:
        served = [name for name in names if its_kind in find(name).cls.traits.kinds]
        for its_size in size or SIZES:
            with tempfile.TemporaryDirectory() as folder:
                given = write_stream(its_kind, its_size, Path(folder))
                for name, cells in _against_plain(served, given, also_typed=its_size == "small"):
                    show(its_kind.replace("_", " "), its_size, f"`{name}`", *cells)


def _against_plain(names: list[str], given: dict[str, Any], also_typed: bool) -> Iterator[tuple[str, list]]:
    """The command line adds only its start, which shows best on a small input."""

    def in_python(name: str) -> tuple[float, Any]:
        with afresh() as out:
            seconds, result = timed(clbench.run, name, out=out, keep_checkpoint=False, quiet=True, **given)
        return seconds, result.cost

    in_python("lora")  # The first run pays for imports, PEFT's among them.
    _, plain = in_python("finetune")
    for name in names:
        seconds, cost = in_python(name)
        with afresh() as out:
            line = ["run", "--strategy", name, "--out", out, "--no-keep-checkpoint", *flags(**given)]
            typed = command(*line) if also_typed else ""
        yield name, [*_ratios(plain, cost), cost.train_seconds + cost.eval_seconds, seconds, typed]


@app.command()
def topics(rounds: int = 2) -> None:
    """The strategies whose cost has a target, on real text. Plain training is timed before each."""
    reuse_freed_memory()

    def cost(name: str, settings: dict[str, Any]) -> Any:
        with afresh() as out:
            given = {"train_size": 240} | settings
            return clbench.run(
                name, "topics", settings=given, out=out, keep_checkpoint=False, quiet=True
            ).cost

    cost("finetune", {})
    show("Strategy", "Settings", "Training ×", "Its tokens ×", "Scoring ×")
    show("---", "---", *["--:"] * 3)
    for name, settings in TARGETED:
        pairs = [_ratios(cost("finetune", {}), cost(name, settings)) for _ in range(rounds)]
        listed = " ".join(f"`{key}={value}`" for key, value in settings.items())
        show(f"`{name}`", listed, *map(median, zip(*pairs, strict=True)))


def _ratios(plain: Any, cost: Any) -> list[float]:
    keys = ("train_seconds", "tokens_processed", "eval_seconds")
    return [getattr(cost, key) / getattr(plain, key) for key in keys]


@app.command()
def commands(size: list[str] | None = None) -> None:
    reuse_freed_memory()
    show("Command", "Input", "Its training and scoring, s", "Python, s", "Command, s")
    show("---", "---", *["--:"] * 3)
    with afresh():
        show("`list`", "", "", "", command("list"))
        show("`check`", "its own", "", "", command("check", "--strategy", "replay"))
    for its_size in size or SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for name, *cells in _commands(its_size, Path(folder)):
                show(name, its_size, *cells)


def _commands(size: str, folder: Path) -> Iterator[tuple[object, ...]]:
    given, runs = write_stream("language_modelling", size, folder), folder / "runs"
    stream, model, settings = given.values()
    with afresh() as out:
        typed = command("run", "--strategy", "cpt", "--out", out, *flags(**given))
        clbench.run("cpt", out=out, quiet=True, **given)  # This pays for the imports of the timings below.
    with afresh():
        in_python, result = timed(clbench.run, "cpt", out=runs, quiet=True, **given)
        run = result.path.parent
        yield "`run`", work_in(run), in_python, typed
        again = ["run", "--strategy", "cpt", "--out", runs, *flags(**given)]
        command(*again)
        in_python = timed(clbench.run, "cpt", out=runs, quiet=True, **given)[0]
        yield "`run`, finished before", "", in_python, command(*again)
    with afresh():
        yield (
            "`reproduce`",
            work_in(run),
            timed(clbench.reproduce, run, quiet=True)[0],
            command("reproduce", run),
        )
    yield "`export`", "", "", command("export", run, folder / "model")
    scoring = {"eval_size": settings["eval_size"]}
    with afresh() as out:
        in_python, _ = timed(
            clbench.measure, model, [folder / "model"], stream=stream, settings=scoring, out=out, quiet=True
        )
    with afresh() as out:
        line = ["--stream", stream, f"--set=eval_size={settings['eval_size']}", "--out", out]
        typed = command("measure", model, folder / "model", *line)
        yield "`measure`", work_in(out), in_python, typed
    with afresh():
        seeds = ["--strategy", "cpt,lora", "--seed", "1,2", "--out", folder / "sweep"]
        typed = command("sweep", *seeds, *flags(**given))
        yield "`sweep`", work_in(folder / "sweep"), "", typed
    with afresh() as out:
        minutes = 0.5 if size == "small" else 1
        line = ["--budget", "3%", "--minutes", minutes, "--out", out, *flags(stream, model, scoring)]
        yield "`advise`", f"{60 * minutes:.0f} allowed", "", command("advise", *line)
    with afresh() as out:
        line = ["--task", "task0", "--model", WRITER, "--count", SIZES[size][1] // 4]
        yield "`mcqa`", "", "", command("mcqa", stream, *line, "--out", folder / "questions.jsonl")

    results = runs if size == "small" else Path(__file__).parents[1] / "leaderboard" / "results"
    page = folder / "page.html"
    yield "`compare`", "", "", command("compare", results)
    yield "`verify`", "", "", command("verify", results)
    in_python, _ = timed(clbench.report, run, output=folder / "other.html")
    yield "`report`", "", in_python, command("report", run, "--output", page)
    if size == "large":
        yield "`leaderboard --export`", "", "", command("leaderboard", "--export", folder / "site")
    else:
        with afresh() as out:
            typed = command("submit", "--board", "topics", "--strategy", "lda", "--out", out)
            yield "`submit`", work_in(out), "", typed


if __name__ == "__main__":
    app()
