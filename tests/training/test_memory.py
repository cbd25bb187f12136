"""The plan's estimate of memory, and what happens when a run does not fit."""

import re
import shutil

import peft
import pytest
import torch
import transformers

from clbench import UserError
from clbench.config.request import Request
from clbench.models.pretrained import Pretrained
from clbench.runs.plan import memory
from clbench.runs.plan.planner import make_plan
from clbench.runs.plan.registry import available, find
from clbench.training import checkpoint
from clbench.training.meter import CostMeter
from helpers import SMALL, SMALL_LABELLED, Bench

LLAMA_8B = 8_030_261_248
EMBEDDINGS = 2 * 128_256 * 4096


@pytest.fixture(scope="module")
def llama_8b(tiny, tmp_path_factory):
    """Its configuration, beside a tiny model's weights, which must never be loaded."""
    folder = shutil.copytree(tiny("llama", dtype=torch.bfloat16), tmp_path_factory.mktemp("8b") / "model")
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
    transformers.LlamaConfig(vocab_size=128_256, **sizes).save_pretrained(folder)
    return folder


def plan_of(strategy, stream, model, **settings):
    return make_plan(Request(strategy.split("+"), str(stream), str(model), settings=settings))


@pytest.mark.parametrize(
    ("strategy", "settings", "held"),
    [
        ("cpt", {}, 16 * LLAMA_8B),
        ("cpt", {"optimizer": "adamw8bit"}, 10 * LLAMA_8B),
        ("lora", {}, 2 * LLAMA_8B),
        ("lora", {"quantize": "4bit"}, 2 * EMBEDDINGS + 0.5625 * (LLAMA_8B - EMBEDDINGS)),
    ],
)
def test_the_weights_and_their_state_are_counted_by_the_byte(strategy, settings, held, corpora, llama_8b):
    plan = plan_of(strategy, corpora, llama_8b, max_length=4, micro_batch_size=1, **settings)
    assert plan.memory.peak - memory._CPU_OVERHEAD == pytest.approx(held, abs=0.15e9)


@pytest.mark.parametrize(
    ("targets", "quantize", "merged"),
    [(["q_proj"], "none", 32 * 4096 * 4096), ("all-linear", "4bit", LLAMA_8B - EMBEDDINGS)],
)
def test_the_layers_that_an_adapter_is_merged_into_count_as_fp32(
    targets, quantize, merged, corpora, llama_8b, tmp_path
):
    with torch.device("meta"):
        base = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(llama_8b)
        )
        adapted = peft.get_peft_model(base, peft.LoraConfig(r=1, target_modules=targets))
    zeros = {
        name: torch.zeros(weight.shape) for name, weight in adapted.state_dict().items() if "lora" in name
    }
    adapted.save_pretrained(tmp_path, state_dict=zeros)
    plan = plan_of("lora", corpora, tmp_path, max_length=4, micro_batch_size=1, quantize=quantize)
    assert plan.memory.peak - memory._CPU_OVERHEAD == pytest.approx(2 * LLAMA_8B + 2 * merged, abs=0.15e9)


@pytest.mark.parametrize(("strategy", "family"), [("cpt", "gpt2"), ("lora", "llama")])
def test_the_activations_are_those_that_a_real_pass_keeps(strategy, family, corpora, tiny):
    bench = Bench(strategy, corpora, tiny(family), **SMALL | {"shortcuts": False})
    estimated = plan_of(strategy, corpora, tiny(family), **SMALL).memory._footprint._activations.kept
    bench.grow(0)
    bench.learner.train_only(
        next(iter(bench.plan.strategy.phases(bench.model, bench.tasks[0].info))).parameters
    )
    kept = set()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.add(t.untyped_storage()) or t, lambda t: t):
        bench.model.encoder(input_ids=torch.ones(1, 24, dtype=torch.long))
    kept -= {weight.untyped_storage() for weight in bench.model.parameters()}
    assert 24 * estimated == pytest.approx(sum(storage.nbytes() for storage in kept), rel=0.12)


def test_every_strategy_has_an_estimate_in_its_first_kind(corpora, labelled, tiny):
    places = {"language_modelling": (corpora, tiny("mixtral")), "classification": (labelled, tiny("bert"))}
    shared = {}
    for name in available():
        for kind in () if ":" in name else find(name).cls.traits.kinds[:1]:
            request = Request([name], *map(str, places[kind]), settings=SMALL_LABELLED | {"max_length": 16})
            assert 0 < make_plan(request, shared=shared).memory.peak - memory._CPU_OVERHEAD < 1e8, name


@pytest.mark.parametrize(("gigabytes", "needed"), [(24, "--strategy cpt+lora"), (12, "quantize=4bit")])
def test_a_run_that_cannot_fit_is_stopped_with_settings_that_do(
    gigabytes, needed, run_language, corpora, llama_8b, monkeypatch
):
    monkeypatch.setattr("clbench.runs.plan.fitting.capacity", lambda _: gigabytes * 1e9)
    monkeypatch.setattr(Pretrained, "load", lambda *_: pytest.fail("The weights were loaded."))
    with pytest.raises(UserError, match=rf"needs about 1\d\d.\d GB of {gigabytes}.0 GB") as refusal:
        run_language("cpt", model=llama_8b)
    message = str(refusal.value)
    assert needed in message and ("quantize" in message) == (gigabytes == 12)
    advised = dict(re.findall(r"--set (\w+)=(\w+)", message))
    assert plan_of("cpt+lora", corpora, llama_8b, **SMALL | advised).memory.peak < gigabytes * 1e9


def test_the_reported_peak_includes_writing_the_last_checkpoint(run_language, monkeypatch):
    write, peaks = checkpoint.write_tensors, [2**20]
    monkeypatch.setattr(CostMeter, "_peak_bytes", lambda _: peaks[-1])
    monkeypatch.setattr(checkpoint, "write_tensors", lambda *given: peaks.append(2**30) or write(*given))
    assert run_language("cpt", tasks="farm", keep_checkpoint=True).cost.peak_memory_mb == 1024
