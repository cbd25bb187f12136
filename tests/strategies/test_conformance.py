"""What must hold for every built-in strategy."""

import pytest
import torch

from clbench.strategy.registry import available
from clbench.training.checkpoint import Checkpoint
from helpers import CAUSAL, SMALL_LABELLED, Bench

LANGUAGE = [
    ("cpt", {}),
    ("cacpt", {}),
    ("cacpt", {"cacpt.materialize": True, "train_size": 4}),
    ("replay", {}),
    ("joint", {}),
    ("cacpt+replay", {}),
]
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
    ("lda", {}),
    ("l2p", {}),
    ("adapter_fusion", {}),
    ("adapter_fusion", {"adapter_fusion.fusion": "per_task"}),
    ("dlepm", {"dlepm.calibration_steps": 20}),
    ("dlepm", {"dlepm.literal": True}),
    ("dlepm", {"dlepm.routing": False, "dlepm.calibration_steps": 20}),
]


def cases(pairs):
    return [pytest.param(*pair, id=" ".join([pair[0], *pair[1]])) for pair in pairs]


def test_every_built_in_strategy_is_covered_here():
    assert {name for name, _ in LANGUAGE + CLASSIFICATION} >= set(available())


@pytest.mark.parametrize("family", CAUSAL)
@pytest.mark.parametrize("strategy", ["cpt", "cacpt", "replay", "joint"])
def test_each_domain_improves_while_it_is_trained(run_language, tiny, strategy, family):
    matrix = run_language(strategy, model=tiny(family)).matrices["perplexity"]
    assert all(matrix[j + 1][j] < 0.9 * matrix[j][j] for j in range(3))


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
@pytest.mark.parametrize("strategy", sorted({name for name, _ in CLASSIFICATION}))
def test_the_first_task_is_learned_on_every_backbone(labelled, tiny, strategy, family):
    bench = Bench(strategy, labelled, tiny(family), **SMALL_LABELLED | {"epochs": 6, "lr": 0.005})
    bench.train(0)
    right = [example.classes[0] for example in bench.tasks[0].eval]
    assert sum(a == b for a, b in zip(bench.score(0).task_agnostic, right, strict=True)) >= 11


def interrupted_after_first_task(monkeypatch, run):
    save = Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_stop)
        run()


def check_resume(run, strategy, settings, monkeypatch, tmp_path):
    unbroken = run(strategy, settings, out=tmp_path / "unbroken")
    for _ in range(2):
        interrupted_after_first_task(monkeypatch, lambda: run(strategy, settings))
    resumed = run(strategy, settings)
    assert (unbroken.resumed_from_task, resumed.resumed_from_task) == (0, 2)
    assert resumed.scores == unbroken.scores
    assert resumed.training_loss == unbroken.training_loss
    measured = {"train_seconds", "eval_seconds", "peak_memory_mb", "tokens_scored"}
    assert resumed.cost.model_dump(exclude=measured) == unbroken.cost.model_dump(exclude=measured)


@pytest.mark.parametrize(("strategy", "settings"), cases(LANGUAGE))
def test_resumed_language_run_equals_unbroken(run_language, strategy, settings, monkeypatch, tmp_path):
    check_resume(run_language, strategy, settings, monkeypatch, tmp_path)


@pytest.mark.parametrize(("strategy", "settings"), cases(CLASSIFICATION))
def test_resumed_classification_run_equals_unbroken(run_labelled, strategy, settings, monkeypatch, tmp_path):
    check_resume(run_labelled, strategy, settings, monkeypatch, tmp_path)


@pytest.mark.parametrize(("strategy", "settings"), cases(CLASSIFICATION))
@torch.no_grad()
def test_a_prediction_does_not_depend_on_its_batch(labelled, tiny, strategy, settings):
    bench = Bench(strategy, labelled, tiny("bert"), **SMALL_LABELLED | settings)
    with torch.enable_grad():
        bench.train(0, 1)
    rows = [*bench.tasks[0].eval[:7], bench.tasks[1].eval[0]]
    task_id = 1 if bench.learner.task_id_use == "required" else None

    def predict(examples):
        output = bench.learner.predict(bench.kind.collate(examples).inputs, task_id)
        return torch.cat([output.logits, *([] if output.routing is None else [output.routing])], 1)

    alone = torch.cat([predict([row]) for row in rows])
    order = [5, 7, 0, 3, 1, 6, 2, 4]
    torch.testing.assert_close(predict(rows), alone, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(predict([rows[i] for i in order]), alone[order], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("strategy", "settings"), cases(CLASSIFICATION))
def test_gradient_checkpointing_changes_no_loss(labelled, tiny, strategy, settings):
    def outcome(on):
        bench = Bench(
            strategy, labelled, tiny("bert"), **SMALL_LABELLED | settings, gradient_checkpointing=on
        )
        return bench.train(0, 1), bench.weights()

    torch.testing.assert_close(outcome(True), outcome(False))


@pytest.mark.parametrize(("strategy", "settings"), cases(CLASSIFICATION))
def test_bf16_autocast_keeps_fp32_weights_and_near_losses(labelled, tiny, strategy, settings):
    settings = SMALL_LABELLED | settings | {"train_size": 8, "epochs": 1, "dropout": False}
    exact, mixed = (
        Bench(strategy, labelled, tiny("bert"), **settings, precision=p) for p in ("fp32", "bf16")
    )
    assert mixed.train(0, 1)[:1] == pytest.approx(exact.train(0, 1)[:1], rel=0.05)
    assert len(mixed.score(1).task_aware) == 12
    assert {weight.dtype for weight in mixed.learner.parameters()} == {torch.float32}
