"""A checkpoint leaves out what its base model has, and an export can be an adapter or a 16-bit model."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from clbench import UserError
from clbench.runs.export.exporter import export
from clbench.strategies.lora import Lora
from helpers import call

TOKENS = torch.arange(3, 13)[None]
SHORT = {"train_size": 8, "eval_size": 2}


@pytest.fixture
def trained(run_language, tiny):
    def run(strategy, settings=None, **arguments):
        arguments = {"model": tiny("llama", dtype=torch.bfloat16), "tasks": "farm,sea"} | arguments
        return run_language(strategy, SHORT | (settings or {}), keep_checkpoint=True, **arguments).path.parent

    return run


def saved_weights(run):
    return {name for file in run.glob("checkpoint/after-*/*.safetensors") for name in load_file(file)}


def logits(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(TOKENS).logits


@pytest.mark.parametrize(("strategy", "rank"), [("lora", 8), ("olora", 16)])
def test_an_adapter_gives_in_plain_peft_what_the_merged_model_gives(
    large, trained, strategy, rank, tmp_path, capsys
):
    run = trained(strategy)
    assert len(saved_weights(run)) == rank and all(".lora_" in name for name in saved_weights(run))
    assert call(capsys, "export", run, tmp_path / "adapter", "--as", "adapter")[0] == 0
    export(run, tmp_path / "whole")
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["r"], sorted(config["target_modules"])) == (rank, ["q_proj", "v_proj"])
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter", dtype=torch.float32)
    torch.testing.assert_close(adapted(TOKENS).logits, logits(tmp_path / "whole"))


def test_each_expert_becomes_an_adapter(trained, tmp_path):
    run = trained("experts")
    export(run, tmp_path / "adapters", form="adapter")
    export(run, tmp_path / "whole")
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapters/2-sea", dtype=torch.float32)
    torch.testing.assert_close(adapted(TOKENS).logits, logits(tmp_path / "whole/2-sea"))


def test_a_model_in_its_bases_type_is_the_fp32_one_rounded(large, trained, tiny, tmp_path):
    run = trained("lora", model=tiny("gpt2", dtype=torch.bfloat16))
    export(run, tmp_path / "wide")
    assert "Rounding" in export(run, tmp_path / "narrow", form="base-dtype")
    wide, narrow = (load_file(tmp_path / name / "model.safetensors") for name in ("wide", "narrow"))
    assert wide.keys() == narrow.keys()
    assert all(torch.equal(narrow[name], wide[name].bfloat16()) for name in wide)
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "narrow").dtype == torch.bfloat16


class Writing(Lora):
    def end_task(self, model, data, ctx):
        model.head.weight.data += 1e-3


@pytest.mark.parametrize("limit", [0, 10**9])
def test_a_frozen_weight_that_a_hook_writes_to_is_kept_exactly(limit, trained, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("clbench.models.freezing.LARGE", limit)
    run = trained(Writing, tasks="farm")
    export(run, tmp_path / "whole", Writing)
    base = load_file(tiny("llama", dtype=torch.bfloat16) / "model.safetensors")["lm_head.weight"]
    assert torch.equal(load_file(tmp_path / "whole/model.safetensors")["lm_head.weight"], base.float() + 1e-3)
    with pytest.raises(UserError, match="trained more than LoRA layers"):
        export(run, tmp_path / "adapter", Writing, form="adapter")


def test_only_a_checkpoint_that_leaves_weights_out_needs_its_base(trained, tiny, tmp_path):
    base = shutil.copytree(tiny("llama"), tmp_path / "base")
    adapter, whole = trained("lora", model=base), trained("cpt", model=base)
    base.rename(tmp_path / "moved")
    export(whole, tmp_path / "whole")
    with pytest.raises(UserError, match=r"needs the run's base model.*--model"):
        export(adapter, tmp_path / "model")
    with pytest.raises(UserError, match="is not the model that this run trained"):
        export(adapter, tmp_path / "model", base=str(tmp_path / "whole"))
    export(adapter, tmp_path / "model", base=str(tmp_path / "moved"))
    assert not torch.equal(logits(tmp_path / "model"), logits(tmp_path / "moved"))


class Stopping(Lora):
    stop_at = None

    def batch(self, rows, ctx):
        if (ctx.task.index, ctx.step) == Stopping.stop_at:
            raise KeyboardInterrupt
        return rows


def test_qlora_with_8_bit_adamw_resumes_inside_a_task_to_the_same_weights(trained, tmp_path, monkeypatch):
    # bitsandbytes keeps the moments of smaller weights in fp32.
    settings = {"quantize": "4bit", "optimizer": "adamw8bit", "stopping.rank": 128}
    unbroken = trained(Stopping, settings, out=tmp_path / "unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stopping, "stop_at", (1, 1))
        trained(Stopping, settings, checkpoint_minutes=0)
    runs = unbroken, trained(Stopping, settings)
    one, other = (load_file(run / "checkpoint/after-task-2/part-0000.safetensors") for run in runs)
    torch.testing.assert_close(one, other, rtol=0, atol=0)
