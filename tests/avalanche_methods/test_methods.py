"""Avalanche's methods under clbench's scoring. `tests/check` puts each through `clbench check` too."""

import json

import pytest
import torch

from clbench import UserError
from clbench.results.verify import contradictions
from clbench.runs.plan.registry import available, find
from simulated_gpu import simulated_gpu

pytestmark = pytest.mark.usefixtures("avalanche")
ONE_BATCH = {"dropout": False, "batch_size": 32, "epochs": 3}


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_naive_is_finetune(run_labelled, tiny, family):
    ours, theirs = (run_labelled(s, ONE_BATCH, model=tiny(family)) for s in ("finetune", "avalanche:naive"))
    torch.testing.assert_close(theirs.training_loss, ours.training_loss, atol=1e-4, rtol=0)
    assert theirs.matrices == ours.matrices
    measured = {"train_seconds", "eval_seconds", "peak_memory_mb"}
    assert theirs.cost.model_dump(exclude=measured) == ours.cost.model_dump(exclude=measured)


@pytest.mark.parametrize(
    ("name", "passes", "copies"),
    # Over a and b, in three epochs. LwF's teacher reads b; MAS each task once more; RWalk each step twice.
    [("lwf", (3, 6), 1), ("mas", (4, 4), 2), ("rwalk", (6, 6), None)],
)
def test_extra_passes_and_kept_weights_are_counted(run_labelled, name, passes, copies):
    settings = ONE_BATCH | ({"avalanche:rwalk.interval": 1} if name == "rwalk" else {})
    result = run_labelled(f"avalanche:{name}", settings, tasks="a,b")
    tokens = [result.data[task].train_tokens for task in "ab"]
    weights, head_layer = result.cost.trainable_parameters, 2 * 33
    assert weights == result.model.parameters + 2 * head_layer
    assert result.cost.tokens_processed == passes[0] * tokens[0] + passes[1] * tokens[1]
    assert result.cost.stored_bytes == 4 * (copies * weights if copies else 4 * weights - 2 * head_layer)
    assert not result.traits["stores_examples"] and contradictions(result) == []


@pytest.mark.parametrize(("name", "logits", "replayed"), [("A-GEM", 0, 0), ("DER++", 6, 2 * 8 * 6)])
def test_a_buffer_is_declared_and_counted(run_labelled, name, logits, replayed):
    """Six rows are fewer than a batch, with which Avalanche's DER would replay nothing."""
    settings = {f"{find(f'avalanche:{name}').name}.capacity": 6}
    result = run_labelled(f"avalanche:{name}", settings, keep_checkpoint=True)
    (rows,) = json.loads((result.path.parent / "checkpoint/state.json").read_text())["extra_state"].values()
    assert len(rows) == 6 and result.traits["stores_examples"]
    assert result.cost.stored_bytes == len(json.dumps(rows, separators=(",", ":"))) + 6 * logits * 4
    assert result.cost.tokens_supervised == 3 * 2 * 32 + replayed
    assert result.cost.tokens_processed > 2 * sum(size.train_tokens for size in result.data.values())
    assert contradictions(result) == []


def test_der_remembers_what_plain_training_forgets(run_labelled):
    der, naive = (run_labelled(f"avalanche:{name}", {"epochs": 4}) for name in ("derpp", "naive"))
    assert naive.metrics.fa < 50 and der.metrics.fa > 90


@pytest.mark.parametrize(
    ("strategy", "settings", "reason"),
    [
        ("avalanche:SynapticIntelligence", {}, "its penalty is always zero"),
        ("avalanche:gem", {}, "needs a solver"),
        ("avalanche:icarl", {}, "It has: avalanche:naive, avalanche:lwf"),
        ("avalanche:lwf+lora", {}, "brings its own training loop"),
        ("avalanche:lwf", {"avalanche:lwf.alpha": 0}, "greater than 0"),
        ("avalanche:lwf", {"mask_classes": True}, "do not take mask_classes"),
        ("avalanche:rwalk", {}, "first task has 8 steps"),
        ("avalanche:agem", {"avalanche:agem.capacity": 2}, "a row of each task"),
        ("avalanche:naive", {"lr": 1e30}, "Training diverged"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(run_labelled, strategy, settings, reason):
    with pytest.raises(UserError, match=reason):
        run_labelled(strategy, settings)


def test_a_kept_run_is_not_continued_without_its_methods_state(run_labelled):
    first = run_labelled("avalanche:lwf", {"epochs": 1}, tasks="a", keep_checkpoint=True)
    with pytest.raises(UserError, match="cannot continue a run"):
        run_labelled("avalanche:lwf", {"epochs": 1}, continue_from=first.path)


def test_language_modelling_is_refused(run_language):
    with pytest.raises(UserError, match="is a strategy for classification"):
        run_language("avalanche:mas")


def test_its_patch_of_torch_leaves_other_data_sets_alone():
    one = torch.utils.data.TensorDataset(torch.arange(2))
    assert [int(value) for (value,) in one + one] == [0, 1, 0, 1]


@pytest.mark.parametrize("name", [name for name in available() if name.startswith("avalanche:")])
@pytest.mark.filterwarnings("ignore:.pin_memory")
def test_it_keeps_its_tensors_on_a_gpu(run_labelled, name):
    settings = {"train_size": 8, "eval_size": 2, "epochs": 2}
    if name == "avalanche:rwalk":
        settings["avalanche:rwalk.interval"] = 1
    with simulated_gpu():
        result = run_labelled(name, settings, tasks="a,b")
    assert (result.hardware["device"], result.settings["precision"]) == ("simulated GPU", "bf16")
