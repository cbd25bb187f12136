"""Made the stored cases in 030f88c/. They are a record of that release: never make them with later code.

Copy this file to tests/release/ in a checkout of 030f88c that is installed with the avalanche extra, and run

    OMP_NUM_THREADS=1 PYTHONPATH=tests python tests/release/make_cases_030f88c.py

Its imports from clbench's internals and from `helpers` are those of that commit.
"""

import contextlib
import io
import json
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import datasets
import torch
import transformers

import clbench
from clbench.cli import app
from clbench.training.checkpoint import Checkpoint
from helpers import ROOT, save_tiny_model, sentences, write_jsonl

CASES = Path(__file__).resolve().parent / "030f88c"
LANGUAGE, LABELLED = "--stream language.yaml", "--stream labelled.yaml"
FILES = {
    "language.yaml": """\
schema: 1
name: words
version: 2
tasks:
  - {name: farm, train: texts/farm.jsonl, columns: {text: body, title: heading}}
  - {name: sea, train: texts/sea.jsonl}
  - {name: sky, train: texts/sky.jsonl}
  - {name: general, train: texts/general.jsonl}
presets:
  quick: {model: models/causal, max_length: 16, train_size: 16, eval_size: 3, lr: 0.01, replay.capacity: 8}
""",
    "labelled.yaml": """\
schema: 1
name: tickets
description: Three tasks, told apart by their words.
tasks:
  - name: a
    train: tickets/a-*.csv
    columns: {text: [subject, body], label: queue}
    labels: {0: farm, 1: sea}
  - {name: b, train: tickets/b.jsonl, skip: [general]}
  - {name: c, train: tickets/c.jsonl}
presets:
  quick:
    model: models/encoder
    max_length: 16
    train_size: 16
    eval_size: 4
    batch_size: 4
    micro_batch_size: 4
    lr: 0.01
    replay.capacity: 8
    dlepm.calibration_steps: 20
    avalanche:rwalk.interval: 2
""",
    "sweep.yaml": """\
schema: 1
streams: [labelled.yaml]
seeds: [1, 2]
orders: [[b, a]]
grids:
  - strategies: [finetune, ewc]
    settings:
      ewc.strength: [1e2, 1e4]
  - strategies: [cacpt]
    streams: [language.yaml]
    seeds: [1]
    orders: [[sea, farm]]
    settings:
      cacpt.rules: [[metadata, sequential]]
""",
}

FOR_LANGUAGE = "anchor cacpt cpt ella ewc finetune joint llama_pro lora olora replay cacpt+llama_pro+replay"
FOR_LABELLED = (
    "adapter_fusion dlepm ella ewc experts finetune joint l2p lda lora olora replay lora+ewc mas.py:Mas "
    "avalanche:agem avalanche:derpp avalanche:lwf avalanche:mas avalanche:naive avalanche:rwalk"
)
FINISHED = [
    *(f"--strategy {name} {LANGUAGE} --tasks farm,sea" for name in FOR_LANGUAGE.split()),
    *(f"--strategy {name} {LABELLED} --tasks a,b" for name in FOR_LABELLED.split()),
    f"--strategy cpt {LANGUAGE}",
    f"--strategy finetune {LABELLED}",
    f"--strategy cpt {LANGUAGE} --tasks sky,farm --seed 7",
    f"--strategy cacpt {LANGUAGE} --tasks farm --set cacpt.rules=first_k,90/10 --set cacpt.k=2 --set lr=1e-3",
    f"--strategy lora {LABELLED} --tasks c --set lora.rank=2 --set eval_split=validation --set dropout=false",
    f"--strategy cpt {LANGUAGE} --tasks farm --probes piqa --data-dir hub --set probe_size=4",
    f"--strategy cpt {LANGUAGE} --tasks sea --preset paper --model models/causal --set max_length=16",
    f"--strategy lda {LABELLED} --tasks a --model models/causal",
    "--strategy lda --stream tickets/c.jsonl --model models/encoder --set max_length=16",
    "--strategy cpt --stream texts --tasks sea --model models/causal --set max_length=16 --set train_size=4",
]
KEPT = {
    "cacpt+replay": (LANGUAGE, "farm,sea"),
    "ewc+lora": (LANGUAGE, "farm,sea"),
    "dlepm": (LABELLED, "a,b"),
    "lora+replay": (LABELLED, "a,b"),
}
KILLED = {"cacpt+replay": LANGUAGE, "ewc+lora": LABELLED, "mas.py:Mas+replay": LABELLED}
TEXTS = [text for topic in ("farm", "sea", "sky", "town") for text in sentences(topic, 3, 5)]
TOKENS = [0, 300, 290, 310]


def write_inputs():
    small = {"hidden_size": 8, "num_hidden_layers": 1}
    save_tiny_model("gpt2", "models/causal", **small)
    save_tiny_model("bert", "models/encoder", **small, intermediate_size=8)
    for name, text in FILES.items():
        Path(name).write_text(text)
    guide = (ROOT / "docs/strategies.md").read_text("utf-8")
    Path("mas.py").write_text(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[0], "utf-8")

    farm = [{"body": text, "heading": "cow barn"} for text in sentences("farm", 30)]
    write_jsonl(Path("texts/farm.jsonl"), farm)
    for topic in ("sea", "sky", "general"):
        write_jsonl(Path(f"texts/{topic}.jsonl"), [{"text": text} for text in sentences(topic, 30)])
    for task, topics in {"b": ("sky", "town", "general"), "c": ("forest", "general")}.items():
        rows = [{"text": text, "label": topic} for topic in topics for text in sentences(topic, 20, 5)]
        write_jsonl(Path(f"tickets/{task}.jsonl"), rows)
    for queue, topic in enumerate(("farm", "sea")):
        lines = [f"{text.replace(' ', ',', 1)},{queue}\n" for text in sentences(topic, 20, 5)]
        Path(f"tickets/a-{queue}.csv").write_text("".join(["subject,body,queue\n", *lines]))
    rows = [
        {"goal": goal, f"sol{1 + n % 2}": right, f"sol{2 - n % 2}": wrong, "label": n % 2}
        for n, (goal, right, wrong) in enumerate(
            zip(*(sentences(topic, 4, 2) for topic in ("town", "farm", "sea")), strict=True)
        )
    ]
    Path("hub/baber/piqa").mkdir(parents=True)
    for split in ("train", "validation"):
        datasets.Dataset.from_list(rows).to_parquet(f"hub/baber/piqa/{split}.parquet")


def cli(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert not app(shlex.split(line), standalone_mode=False), line
    return printed.getvalue()


def folder_of(flags, out):
    before = set(Path(out).glob("*"))
    with contextlib.suppress(Killed):
        cli(f"run {flags} --out {out}")
    (new,) = set(Path(out).glob("*")) - before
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


def kept(name, stream, tasks):
    flags = f"--strategy {name} {stream}"
    folder = folder_of(f"{flags} --tasks {tasks} --keep-checkpoint", "kept")
    cli(f"export {folder} scratch/{name}")
    continued = numbers(f"{flags} --continue-from {folder}")
    return {"flags": flags, "folder": folder, "continued": continued, "exported": answers(f"scratch/{name}")}


class Killed(BaseException):
    pass


def killed(name, stream):
    """Stopped after the second of the four steps of the second of three tasks."""
    flags, save = f"--strategy {name} {stream}", Checkpoint.save_midway

    def save_and_die(self, learner, state, midway, loop):
        save(self, learner, state, midway, loop)
        if (state.tasks_done, midway.task_steps) == (1, 2):
            raise Killed

    with mock.patch.object(Checkpoint, "save_midway", save_and_die):
        folder = folder_of(f"{flags} --checkpoint-minutes 0", "killed")
    unbroken = numbers(flags)
    steps_left = sum(map(len, list(unbroken["training_loss"].values())[1:])) - 2
    return {"flags": flags, "folder": folder, "steps_left": steps_left, "unbroken": unbroken}


def record(name, content):
    """Indented, but with each innermost list on one line."""
    text = json.dumps(content, indent=1)
    Path(name).write_text(re.sub(r"\[\n[^][{}]+\]", lambda found: re.sub(r"\n *", "", found[0]), text) + "\n")


def main():
    os.environ.update(CLBENCH_CACHE_DIR="off", CUDA_VISIBLE_DEVICES="")
    write_inputs()
    record("folders.json", {flags: folder_of(flags, "finished") for flags in FINISHED})
    record("kept.json", {name: kept(name, *case) for name, case in KEPT.items()})
    record("killed.json", {name: killed(name, stream) for name, stream in KILLED.items()})
    cli(f"export {folder_of(f'--strategy experts {LABELLED} --keep-checkpoint', 'scratch')} classifier")
    record("classifier-answers.json", answers("classifier"))
    cli("sweep sweep.yaml --out swept")
    shutil.copytree(".", CASES, ignore=shutil.ignore_patterns("scratch", "sweeps", ".lock", "__pycache__"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
        main()
