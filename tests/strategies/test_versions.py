"""A built-in strategy's version stands for its numbers. `versions.json` holds those of each version.

After raising a version, record it with `CLBENCH_RECORD_VERSIONS=1 pytest tests/strategies/test_versions.py`.
A version that has a record is never written again.
"""

import json
import os
from pathlib import Path

import pytest
import torch

from clbench import Strategy
from clbench.results.store import load_result, shipped_results
from clbench.runs.plan.registry import available, find
from helpers import SMALL, SMALL_CHATS, SMALL_LABELLED, Bench, with_own_general_only

RECORD = Path(__file__).with_name("versions.json")
# Each changes which code runs. A penalty is made strong enough to show in a tiny model's losses.
VARIANTS = {
    "anchor": [{"budget": 0.5, "code": 0.25}, {"openings": 2}],
    "adapter_fusion": [{"fusion": "per_task"}],
    "cacpt": [{"materialize": True, "rules": "metadata,80/20"}, {"rules": "first_k"}],
    "derpp": [{"centred": True}],
    "dlepm": [{"literal": True}, {"routing": False, "prototypes": False}],
    "ella": [{"strength": 1e6}],
    "ewc": [{"online": False, "strength": 1e4}, {"limit": 0.5}],
    "llama_pro": [{"growth": "add"}],
    "lora": [{"per_task": True}],
    "replay": [{"budget": "replace", "general": False, "capacity": 4}],
}
# These record the masks and seeds of dropout, in the backbone and in adapters, and the order of hooks.
WITH_DROPOUT = [
    ("cpt", "language_modelling"),
    ("finetune", "classification"),
    ("finetune", "generation"),
    ("ewc+lora", "classification"),
    ("agem+derpp", "classification"),
    ("cacpt+flow", "language_modelling"),
]
CASES = [
    pytest.param(
        name, kind, variant, False, id=" ".join([name, kind, *map("{0[0]}={0[1]}".format, variant.items())])
    )
    for name in available()
    if not name.startswith("avalanche:")
    for kind in find(name).cls.traits.kinds
    for variant in [{}, *VARIANTS.get(name, [])]
    if kind == "language_modelling" or "openings" not in variant
] + [pytest.param(name, kind, {}, True, id=f"{name} {kind} with dropout") for name, kind in WITH_DROPOUT]


def numbers(name, kind, variant, dropout, stream, model):
    """Each task's last loss, and the size of the final logits."""
    small = SMALL_LABELLED if kind == "classification" else SMALL_CHATS if kind == "generation" else SMALL
    # Adapters start at zero, and need a higher rate to matter.
    has_adapters = any(find(part).cls.phases is not Strategy.phases for part in name.split("+"))
    lr = 2e-2 if has_adapters else 1e-3
    settings = small | {"lr": lr, "epochs": 1, "train_size": 16, "dropout": dropout}
    if name == "ewc":
        settings["ewc.limit"] = 0  # As on a built-in stream.
    if name == "derpp":
        settings["derpp.centred"] = False
    settings |= {f"{name}.{key}": value for key, value in variant.items()}
    bench = Bench(name, stream, model, **settings)
    losses = [loss for task in range(3) for loss in bench.train(task)[-1:]]
    inputs = bench.kind.collate(list(bench.tasks[0].eval)).inputs
    with torch.no_grad():
        logits = bench.learner.predict(inputs, 0 if bench.learner.task_id_use == "required" else None).logits
    return [*losses, round(logits.nan_to_num(neginf=0).abs().mean().item(), 6)]


@pytest.mark.parametrize(("name", "kind", "variant", "dropout"), CASES)
def test_a_strategy_gives_the_numbers_of_its_version(
    name, kind, variant, dropout, corpora, labelled, chats, tiny, request, tmp_path
):
    stream, family = (
        (labelled, "bert")
        if kind == "classification"
        else (chats if kind == "generation" else corpora, "gpt2")
    )
    if name == "budget" or (name == "anchor" and "budget" in variant):
        stream = with_own_general_only(stream, tmp_path)
    found = numbers(name, kind, variant, dropout, stream, tiny(family))
    versions = "+".join(str(find(part).cls.version) for part in name.split("+"))
    records, key = json.loads(RECORD.read_text()), f"{request.node.callspec.id} v{versions}"
    if key not in records and os.environ.get("CLBENCH_RECORD_VERSIONS"):
        records[key] = found
        RECORD.write_text("{\n" + ",\n".join(json.dumps({k: v})[1:-1] for k, v in records.items()) + "\n}\n")
    assert key in records, __doc__
    # `mofo` keeps the largest entries and `anchor` samples tokens. Another processor can tip such a choice.
    tolerance = 2e-3 if name in ("mofo", "anchor") else 1e-4
    assert found == pytest.approx(records[key], rel=tolerance, abs=1e-5), f"Raise the version of {name}."


def test_the_shipped_results_are_of_todays_versions():
    results = map(load_result, shipped_results())
    shipped = {(name, code.version) for result in results for name, code in result.code.items()}
    assert {"cpt", "finetune", "replay"} <= {name for name, _ in shipped}
    assert shipped == {(name, find(name).cls.version) for name, _ in shipped}
