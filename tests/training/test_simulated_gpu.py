"""Whole runs on a simulated GPU, under bf16, so that a tensor on the wrong device is found without one."""

import math

import peft
import pytest
import torch
import transformers

import clbench
from clbench import Strategy
from clbench.models.frozen import is_as_saved
from clbench.models.instruct import InstructModel
from clbench.runs.measure.comparison import OneProcess
from clbench.runs.plan.registry import available, find
from clbench.training.timed_checkpoints import TimedCheckpoints
from helpers import with_own_general_only
from models.chat_templates import chat, tiny_backbone
from simulated_gpu import GPU, WrongDevice, is_on_gpu, simulated_gpu

SHORT = {"max_length": 12, "train_size": 2, "eval_size": 2, "batch_size": 2, "lr": 1e-3}
# Each brings in code that the defaults do not run, or shortens a long pass.
SETTINGS = {
    "anchor": {"anchor.budget": 0.5, "anchor.length": 2},
    "dlepm": {"dlepm.calibration_steps": 2},
    "ewc": {"ewc.limit": 1},
    "llama_pro": {"llama_pro.growth": "add"},
    "mofo": {"optimizer": "adamw8bit"},
}
WITH_SHORTCUTS = ("cpt", "finetune", "lora", "lwf")  # Their trial takes as long as such a run.
STRATEGIES = [name for name in available() if not name.startswith("avalanche:")]
# Both kinds of language model run the same code in a strategy, so most strategies need only one of them.
IN_GENERATION = ("anchor", "experts", "finetune", "lwf")
CASES = [
    (name, kind)
    for name in STRATEGIES
    for kind in find(name).cls.traits.kinds
    if kind != "generation"
    or name in IN_GENERATION
    or "language_modelling" not in find(name).cls.traits.kinds
]


@pytest.fixture
def run_on_gpu(own_general, labelled, chats, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("clbench.kinds.language_modelling.kind.STEERING_WINDOWS", 2)
    streams = {
        "language_modelling": (own_general, "farm,sea", "gpt2", {}),
        "classification": (labelled, "a,b", "bert", {}),
        "generation": (with_own_general_only(chats, tmp_path), "farm,sea", "llama", {"max_new_tokens": 2}),
    }

    def run(strategy, kind, settings=None, **options):
        stream, tasks, family, own = streams[kind]
        options = {
            "model": tiny(family, num_hidden_layers=1),
            "out": tmp_path,
            "keep_checkpoint": False,
        } | options
        with simulated_gpu():
            return clbench.run(
                strategy, stream, tasks=tasks, settings=SHORT | own | (settings or {}), quiet=True, **options
            )

    return run


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_every_strategy_keeps_its_tensors_on_the_gpu(run_on_gpu, name, kind):
    result = run_on_gpu(name, kind, SETTINGS.get(name, {}) | {"shortcuts": name in WITH_SHORTCUTS})
    assert (result.hardware["device"], result.settings["precision"]) == ("simulated GPU", "bf16")
    assert all(map(math.isfinite, result.matrix().iloc[-1]))


def test_a_chat_model_writes_its_chats_there_and_gets_a_gpus_shortcuts(run_on_gpu, tmp_path):
    folder, tokenizer = tmp_path / "chat-model", chat("plain")[0]
    tiny_backbone(tokenizer).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    result = run_on_gpu("anchor", "generation", {"max_length": 64, "anchor.length": 2}, model=folder)
    assert result.strategy_settings["anchor"]["chats"] == 1
    assert result.shortcuts == ["selected logits", "fused loss", "fast answers"]


def test_an_adapter_is_measured_there(own_general, tiny, large, tmp_path, monkeypatch):
    def on_gpu(processes):
        start(processes)
        processes.device = GPU

    base, start = tiny("llama", num_hidden_layers=1, dtype=torch.bfloat16), OneProcess.__init__
    backbone = transformers.AutoModelForCausalLM.from_pretrained(base)
    peft.get_peft_model(backbone, peft.LoraConfig(init_lora_weights=False)).save_pretrained(tmp_path / "lora")
    monkeypatch.setattr(OneProcess, "__init__", on_gpu)
    options = {"settings": {"max_length": 12, "eval_size": 2}, "out": tmp_path / "measured", "quiet": True}
    with simulated_gpu():
        result = clbench.measure(base, tmp_path / "lora", stream=own_general, tasks="farm", **options)
    assert result.hardware["device"] == "simulated GPU" and "fused loss" in result.shortcuts


@pytest.mark.parametrize("quantize", ["none", "4bit"])
def test_adapters_on_a_frozen_base_resume_and_leave_it_narrow(
    run_on_gpu, tiny, large, tmp_path, monkeypatch, quantize
):
    def run(**options):
        model = tiny("llama", num_hidden_layers=1, dtype=torch.bfloat16)
        settings = {"quantize": quantize, "train_size": 4, "gradient_checkpointing": True}
        return run_on_gpu("ewc+lora+lwf", "language_modelling", settings, model=model, **options)

    def save_and_stop(checkpoints, position, optimizer):
        save(checkpoints, position, optimizer)
        if checkpoints._state.tasks_done == 1:
            weights.extend(checkpoints._learner.model.named_parameters())
            raise KeyboardInterrupt

    save, weights = TimedCheckpoints.save, []
    monkeypatch.setattr(TimedCheckpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint_minutes=0)
    assert all(is_on_gpu(weight) for _, weight in weights)
    assert all(is_as_saved(weight) for name, weight in weights if weight.ndim > 1 and "lora" not in name)
    resumed, unbroken = run(), run(out=tmp_path / "unbroken")
    assert resumed.resumed_from_task == 1 and resumed.training_loss == unbroken.training_loss


class MakesItsMaskOnTheCpu(Strategy):
    def penalty(self, model, output, ctx):
        return (output.features * torch.ones(model.width)).sum()


class ReadsFeaturesWithNumpy(Strategy):
    def end_task(self, model, data, ctx):
        model.embed_frozen(next(ctx.batches(data)).inputs).numpy()


class IndexesATableOfTheCpu(Strategy):
    def gradients(self, model, ctx):
        torch.zeros(1000)[ctx.batch.inputs.input_ids]


@pytest.mark.parametrize("faulty", [MakesItsMaskOnTheCpu, ReadsFeaturesWithNumpy, IndexesATableOfTheCpu])
def test_a_fault_that_the_cpu_hides_is_caught(run_on_gpu, run_labelled, faulty):
    assert run_labelled(faulty, SHORT, tasks="a").hardware["device"] == "cpu"
    with pytest.raises(WrongDevice):
        run_on_gpu(faulty, "classification")


def test_a_weight_that_is_grown_and_not_moved_is_caught(run_on_gpu, monkeypatch):
    def move_once(learner):
        if not learner._tasks_grown:
            learner.to(GPU)

    monkeypatch.setattr("clbench.training.learner.Learner._to_device", move_once)
    with pytest.raises(WrongDevice, match="from both"):
        run_on_gpu("l2p", "classification")


def test_a_large_instruct_model_writes_in_bf16_with_its_weights_as_they_were_saved(large, tiny):
    with simulated_gpu():
        writer, types = InstructModel(str(tiny("llama", dtype=torch.bfloat16)), GPU), set()
        head = writer.backbone.lm_head
        head.register_forward_hook(lambda _, __, logits: types.add(logits.dtype))
        assert len(writer.reply([["cow"], ["barn hay"]], 2)) == 2
        assert is_on_gpu(head.weight) and head.weight.saved.dtype == torch.bfloat16
    assert types == {torch.bfloat16}
