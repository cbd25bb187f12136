"""Made the stored cases in 2713f6a/. They are a record of that release: never make them with later code.

Run it with the Python of a checkout of 2713f6a, whose internals it imports:

    OMP_NUM_THREADS=1 PYTHONPATH=CHECKOUT/tests CHECKOUT/.venv/bin/python tests/release/make_cases_2713f6a.py

The cases use the tiny models and the data in 030f88c/, so the tests copy both into one folder.
"""

import contextlib
import io
import json
import os
import random
import shlex
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import torch
import transformers

import clbench
from clbench.cli import app
from clbench.training.checkpoint import Checkpoint
from helpers import save_tiny_model

HERE = Path(__file__).resolve().parent
INPUTS = ("models", "texts", "tickets", "language.yaml", "labelled.yaml")
FILES = {
    "chats.yaml": """\
schema: 1
name: chats
tasks:
  - {name: farm, train: chats/farm.jsonl}
  - {name: sea, train: chats/sea.jsonl}
  - {name: sky, train: chats/sky.jsonl}
  - {name: general, train: texts/general.jsonl}
presets:
  quick: {model: chat-model, max_length: 16, train_size: 16, eval_size: 2, batch_size: 4, lr: 0.01}
""",
    "board.yaml": """\
schema: 1
description: Two tasks of tickets.
stream: labelled.yaml
model: models/encoder
settings: {train_size: 8, eval_size: 4, epochs: 1, max_length: 16}
trials: 2
runs:
  - {seed: 1, order: [a, b]}
  - {seed: 2, order: [b, a]}
""",
    "pupil.py": """\
from clbench import Strategy, Traits


class Pupil(Strategy):
    traits = Traits(kinds=("classification",))

    def penalty(self, model, output, ctx):
        return (output.features - ctx.teacher().embed(ctx.batch.inputs)).square().mean()
""",
}
LANGUAGE, LABELLED, CHATS = (f"--stream {name}.yaml" for name in ("language", "labelled", "chats"))
KEPT = {
    "language": (f"--strategy budget+lwf {LANGUAGE} --set eval_every=2", "farm,sea"),
    "classification": (f"--strategy wise_ft {LABELLED}", "a,b"),
    "generation": (f"--strategy lora {CHATS}", "farm,sea"),
}
KILLED = {
    "language": f"--strategy magmax {LANGUAGE}",
    "classification": f"--strategy pupil.py:Pupil {LABELLED}",
    "generation": f"--strategy lora {CHATS}",
}
MEASURE = f"measure models/causal tuned {LANGUAGE} --tasks farm --set max_length=16 --set eval_size=3"
ADVISE = f"advise {LANGUAGE} --tasks farm --budget 3% --minutes 60"
TEXTS = ["cow barn hay", "wave ship salt", "cloud star moon", "street market tram"]
TOKENS = [0, 300, 290, 310]


def write_inputs():
    for name in INPUTS:
        source = HERE / "030f88c" / name
        (shutil.copytree if source.is_dir() else shutil.copy)(source, name)
    for name, text in FILES.items():
        Path(name).write_text(text)
    # It has room for the 64 tokens that an answer could take by default.
    save_tiny_model("gpt2", "chat-model", hidden_size=8, num_hidden_layers=1, max_position_embeddings=96)
    Path("chats").mkdir()
    for topic, text in zip(("farm", "sea", "sky"), TEXTS, strict=False):
        rng, words = random.Random(topic), text.split()
        prompts = sorted({" ".join(rng.choices(words, k=5)) for _ in range(28)})
        lines = [json.dumps({"prompt": prompt, "completion": words[0]}) + "\n" for prompt in prompts]
        Path(f"chats/{topic}.jsonl").write_text("".join(lines))


def cli(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert not app(shlex.split(line), standalone_mode=False), line
    return printed.getvalue()


class Killed(BaseException):
    pass


def folder_of(command, out):
    before = set(Path(out).glob("[!.]*"))
    with contextlib.suppress(Killed):
        cli(f"{command} --out {out}")
    (new,) = set(Path(out).glob("[!.]*")) - before
    return new.as_posix()


def numbers(flags):
    with tempfile.TemporaryDirectory() as out:  # A continued run has the folder name of an unbroken one.
        result = json.loads(cli(f"run {flags} --out {out} --json"))
    counts = {key: result["cost"][key] for key in ("tokens_processed", "tokens_supervised", "stored_bytes")}
    return {key: result[key] for key in ("training_loss", "matrices")} | {"cost": counts}


def answers(folder):
    if not Path(folder, "classifier.json").exists():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        return {"tokens": TOKENS, "logits": model(torch.tensor([TOKENS])).logits[0, -1, -20:].tolist()}
    classifier = clbench.load_classifier(folder)
    by_task = {task: classifier.predict(TEXTS, task=task) for task in classifier.tasks}
    return {"texts": TEXTS, "classes": classifier.classes, "all": classifier.predict(TEXTS), "tasks": by_task}


def kept(name, flags, tasks):
    folder = folder_of(f"run {flags} --tasks {tasks} --keep-checkpoint", "kept")
    cli(f"export {folder} scratch/{name}")
    continued = numbers(f"{flags} --continue-from {folder}")
    return {"flags": flags, "folder": folder, "continued": continued, "exported": answers(f"scratch/{name}")}


def killed(flags):
    """Stopped after the second step of the second of three tasks."""
    save = Checkpoint.save_in_task

    def save_and_die(self, learner, state, progress, loop):
        save(self, learner, state, progress, loop)
        if (state.tasks_done, progress.task_steps) == (1, 2):
            raise Killed

    with mock.patch.object(Checkpoint, "save_in_task", save_and_die):
        folder = folder_of(f"run {flags} --checkpoint-minutes 0", "killed")
    unbroken = numbers(flags)
    steps_left = sum(map(len, list(unbroken["training_loss"].values())[1:])) - 2
    return {"flags": flags, "folder": folder, "steps_left": steps_left, "unbroken": unbroken}


def record(name, cases):
    """Writes each case on one line."""
    lines = [json.dumps({key: case})[1:-1] for key, case in cases.items()]
    Path(name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    os.environ.update(CLBENCH_CACHE_DIR="off", CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1")
    write_inputs()
    record("kept.json", {name: kept(name, *case) for name, case in KEPT.items()})
    record("killed.json", {name: killed(flags) for name, flags in KILLED.items()})
    shutil.copytree("scratch/language", "tuned")
    with mock.patch("clbench.workflows.advise.advising.MOST_TRIALS", 2):
        commands = {"measured": MEASURE, "advised": ADVISE}
        record("commands.json", {command: folder_of(command, out) for out, command in commands.items()})
    cli("submit --board board.yaml --strategy lda --out submitted")
    left_out = shutil.ignore_patterns(*INPUTS, "scratch", "tuned", ".*", "__pycache__")
    shutil.copytree(".", HERE / "2713f6a", ignore=left_out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
        main()
