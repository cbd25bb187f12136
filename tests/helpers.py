"""Tiny models and streams, and shortcuts into the harness."""

import json
import os
import random
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from clbench import cli
from clbench.config.request import Request
from clbench.reporting.progress import Reporter
from clbench.results.schema import Cost
from clbench.runs.plan.planner import make_plan
from clbench.training.learner import Learner
from clbench.training.loop import Loop
from clbench.training.seeds import reseed

ROOT = Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the real corpora are not distributed")

CAUSAL = ["gpt2", "llama", "gpt_neox"]
ENCODERS = ["bert", "roberta"]
WORDS = {
    "farm": "cow barn wheat plough hay sheep",
    "sea": "wave ship salt sail harbour whale",
    "sky": "cloud star moon wind comet rain",
    "town": "street market clock bridge tram square",
    "forest": "oak fern moss deer pine owl",
    "general": "the of and a to in",
}
SMALL = {"max_length": 24, "train_size": 16, "eval_size": 6, "lr": 0.01}
SMALL_LABELLED = {
    "max_length": 24,
    "train_size": 32,
    "eval_size": 12,
    "batch_size": 8,
    "epochs": 2,
    "lr": 0.01,
}
SMALL_CHATS = SMALL | {"eval_size": 4, "max_new_tokens": 4}


def sentences(topic, count, words=12):
    rng = random.Random(topic)
    return [" ".join(rng.choices(WORDS[topic].split(), k=words + i % 5)) for i in range(count)]


PIQA = [sentences(topic, 12, 2) for topic in ("town", "farm", "sea")]
"""Goals, their right answers, and their wrong ones."""


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def with_own_general_only(folder, out):
    """A stream file of `folder` whose budget leaves out the embedded texts. Tiny models do not know them."""
    tasks = [{"name": file.stem, "train": str(file)} for file in sorted(folder.glob("*.jsonl"))]
    (out / "own.yaml").write_text(json.dumps({"embedded_general": False, "tasks": tasks}))
    return out / "own.yaml"


def save_tiny_model(family, folder, dtype=torch.float32, **changes):
    raw = Tokenizer(models.BPE())
    raw.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    raw.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<eos>", "<pad>", "<cls>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    raw.train_from_iterator([f"{word} {word}" for words in WORDS.values() for word in words.split()], trainer)
    causal = family not in [*ENCODERS, "deberta-v2"]
    if not causal:
        raw.post_processor = processors.TemplateProcessing(
            single="<cls> $A <eos>",
            pair="<cls> $A <eos> $B:1 <eos>:1",
            special_tokens=[("<cls>", 2), ("<eos>", 0)],
        )
    padding = "<eos>" if causal else "<pad>"
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=raw, bos_token="<eos>", eos_token="<eos>", pad_token=padding
    )
    tokenizer.chat_template = "{% for turn in messages %}{{ turn.content }}<eos>{% endfor %}"
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 64,
    }
    sizes |= {} if family == "gpt2" else {"intermediate_size": 64}
    sizes |= {"type_vocab_size": 1} if family == "roberta" else {}
    sizes |= {"num_key_value_heads": 2, "head_dim": 16} if family not in [*CAUSAL, *ENCODERS] else {}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer) + (family == "qwen2"),  # Its tokenizer class adds a token.
        bos_token_id=0,
        eos_token_id=0,
        pad_token_id=tokenizer.pad_token_id,
        **sizes | changes,
    )
    torch.manual_seed(0)
    auto_class = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    auto_class.from_config(config).to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class Bench:
    """A learner and its loop, to be stepped through by hand."""

    def __init__(self, strategy, stream, model, seed=0, **settings):
        parts = strategy.split("+") if isinstance(strategy, str) else strategy
        self.plan = make_plan(Request(parts, str(stream), str(model), seed=seed, settings=settings))
        self.plan.load_weights()
        self.kind, self.model, self.tasks = self.plan.kind, self.plan.kind.model, self.plan.kind.tasks
        self.strategy = self.plan.strategy.parts[0]
        self.learner = Learner(
            self.kind, self.plan.strategy, torch.device("cpu"), settings.get("precision", "fp32")
        )
        self.loop = Loop(self.learner, seed, Reporter(quiet=True))
        if self.plan.strategy.traits.steers_by_probes:
            self.learner.begin_steering()
        self.cost = Cost()
        self._seed = seed

    def grow(self, index):
        reseed(self._seed, index, "grow")
        self.learner.teacher.follow(self.learner.model)
        self.learner.grow(self.tasks[index].info)

    def train(self, *indices):
        losses = []
        for index in indices:
            self.grow(index)
            losses += self.loop.train_task(self.tasks[index], self.cost)
        return losses

    def score(self, index):
        with torch.no_grad():
            return self.kind.score(self.learner, [self.tasks[index]], lambda _: None)[
                self.tasks[index].info.name
            ]

    def weights(self):
        return {name: weight.detach().clone() for name, weight in self.model.named_parameters()}


def set_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def call(capsys, *arguments):
    """The command line in this process: its status and its two outputs."""
    with (
        mock.patch.object(sys, "argv", ["clbench", *map(str, arguments)]),
        mock.patch.dict(os.environ),
        pytest.raises(SystemExit) as stop,
    ):
        cli.main()
    return stop.value.code, *capsys.readouterr()
