"""What the releases stored. The tests here use the public API and the command line where they can."""

import json
import shlex
from pathlib import Path

import pytest
import torch
import transformers

import clbench
from helpers import call

CASES = Path(__file__).parent / "030f88c"
TOLERANCE = 2e-4  # Another processor rounds otherwise. Losing any stored state moves the numbers by more.


def read(name, cases=CASES):
    return json.loads((cases / name).read_text("utf-8"))


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("[!.]*") if file.is_file()}


def assert_holds(found, stored, tolerance=0, place=""):
    """Every stored value is there. Mappings may have gained keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in found, f"{place}/{key} is gone"
            assert_holds(found[key], value, tolerance, f"{place}/{key}")
    elif isinstance(stored, list):
        assert len(found) == len(stored), place
        for index, value in enumerate(stored):
            assert_holds(found[index], value, tolerance, f"{place}/{index}")
    elif tolerance and isinstance(stored, float):
        assert found == pytest.approx(stored, rel=tolerance, abs=tolerance), place
    else:
        assert found == stored, place


def run(capsys, flags, *more):
    status, out, err = call(capsys, "run", *shlex.split(flags), *more, "--json")
    assert status == 0, err
    return json.loads(out)


def assert_same_answers(folder, stored):
    if "logits" in stored:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        logits = model(torch.tensor([stored["tokens"]])).logits[0, -1, -len(stored["logits"]) :]
        assert_holds(logits.tolist(), stored["logits"], TOLERANCE)
    else:
        classifier, texts = clbench.load_classifier(folder), stored["texts"]
        assert (classifier.classes, classifier.predict(texts)) == (stored["classes"], stored["all"])
        assert {task: classifier.predict(texts, task=task) for task in classifier.tasks} == stored["tasks"]


def upgraded(flags):
    """The flags of a stored run, after the changelog's upgrade steps for one's own texts."""
    if "ewc" in flags and "--stream language.yaml" in flags:
        return f"{flags} --set ewc.limit=0"
    if "--stream texts" in flags and "lr=" not in flags:
        return f"{flags} --set lr=2e-4"
    return flags
