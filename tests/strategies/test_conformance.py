"""What must hold for every built-in strategy, beyond what `clbench check` tests."""

import pytest
import torch

from clbench.runs.plan.registry import available, find
from helpers import SMALL_LABELLED, Bench

CLASSIFICATION = [
    ("finetune", {}),
    ("joint", {}),
    ("replay", {}),
    ("ewc", {}),
    ("ewc", {"ewc.online": False}),
    ("lora", {}),
    ("ewc+lora", {}),
    ("lora+replay", {}),
    ("olora", {}),
    ("ella", {}),
    *((name, {}) for name in ("agem", "derpp", "lwf", "wise_ft", "magmax", "mofo", "inflora")),
    ("lda", {}),
    ("l2p", {}),
    ("adapter_fusion", {}),
    ("adapter_fusion", {"adapter_fusion.fusion": "per_task"}),
    ("experts", {}),
    ("dlepm", {"dlepm.calibration_steps": 20}),
    ("dlepm", {"dlepm.literal": True}),
    ("dlepm", {"dlepm.routing": False, "dlepm.calibration_steps": 20}),
]


def cases(pairs):
    return [pytest.param(*pair, id=" ".join([pair[0], *pair[1]])) for pair in pairs]


def test_every_built_in_strategy_for_classification_is_covered_here():
    built_in = (name for name in available() if not name.startswith("avalanche:"))
    assert {name for name in built_in if "classification" in find(name).cls.traits.kinds} <= dict(
        CLASSIFICATION
    ).keys()


# `clbench check` shows this and the next for GPT-2 and BERT.
@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
@pytest.mark.parametrize("strategy", ["cpt", "cacpt", "replay", "joint"])
def test_each_domain_improves_while_it_is_trained(run_language, tiny, strategy, family):
    matrix = run_language(strategy, model=tiny(family)).matrices["perplexity"]
    assert all(matrix[j + 1][j] < 0.9 * matrix[j][j] for j in range(3))


@pytest.mark.parametrize("family", ["roberta", "gpt2"])
@pytest.mark.parametrize("strategy", sorted({name for name, _ in CLASSIFICATION}))
def test_the_first_task_is_learned_on_every_backbone(labelled, tiny, strategy, family):
    settings = {"epochs": 6, "lr": 0.005} | ({"dlepm.calibration_steps": 20} if strategy == "dlepm" else {})
    bench = Bench(strategy, labelled, tiny(family), **SMALL_LABELLED | settings)
    bench.train(0)
    right = [example.classes[0] for example in bench.tasks[0].eval]
    assert sum(a == b for a, b in zip(bench.score(0).task_agnostic, right, strict=True)) >= 11


@pytest.mark.parametrize(("strategy", "settings"), cases(CLASSIFICATION))
def test_gradient_checkpointing_changes_no_loss(labelled, tiny, strategy, settings):
    settings = SMALL_LABELLED | settings | {"train_size": 12, "batch_size": 4, "epochs": 1}

    def outcome(on):
        bench = Bench(strategy, labelled, tiny("bert"), **settings, gradient_checkpointing=on)
        return bench.train(0, 1), bench.weights()

    torch.testing.assert_close(outcome(True), outcome(False))


@pytest.mark.parametrize(("strategy", "settings"), cases(CLASSIFICATION))
def test_bf16_autocast_keeps_fp32_weights_and_near_losses(labelled, tiny, strategy, settings):
    settings = SMALL_LABELLED | settings | {"train_size": 8, "epochs": 1, "dropout": False}
    exact, mixed = (
        Bench(strategy, labelled, tiny("bert"), **settings, precision=p) for p in ("fp32", "bf16")
    )
    computed_in = set()
    layer = mixed.model.backbone.encoder.layer[0].output.dense
    layer.register_forward_hook(lambda _, __, output: computed_in.add(output.dtype))
    assert mixed.train(0, 1)[:1] == pytest.approx(exact.train(0, 1)[:1], rel=0.05)
    assert len(mixed.score(1).task_aware) == 12
    assert torch.bfloat16 in computed_in
    assert {weight.dtype for weight in mixed.learner.parameters()} == {torch.float32}
