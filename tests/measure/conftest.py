import gc
from pathlib import Path

import pytest
import transformers

import clbench
from helpers import sentences

SCORING = {"max_length": 24, "eval_size": 8}


@pytest.fixture(autouse=True)
def quick_collections():
    """Garbage is collected after each model, and would mostly be sought among the libraries' objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def trainer_for(tiny):
    """A plain Trainer that teaches a tiny model the farm's words, and saves no tokenizer."""

    def make(out, callbacks=(), model=None, family="gpt2", **arguments):
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
        rows = [tokenizer(text).input_ids[:12] for text in sentences("farm", 24)]
        defaults = {"max_steps": 10, "save_strategy": "no", "logging_steps": 1, "learning_rate": 0.01}
        quiet = {"report_to": [], "disable_tqdm": True, "dataloader_pin_memory": False, "use_cpu": True}
        return transformers.Trainer(
            model or transformers.AutoModelForCausalLM.from_pretrained(tiny(family)),
            transformers.TrainingArguments(out, **quiet | defaults | arguments),
            train_dataset=[{"input_ids": row, "labels": row} for row in rows],
            callbacks=list(callbacks),
        )

    return make


@pytest.fixture(scope="session")
def trained(trainer_for, tmp_path_factory):
    """A Trainer's folder with the checkpoints 5 and 10, and the final model on top."""
    trainer = trainer_for(tmp_path_factory.mktemp("trainer") / "out", save_strategy="steps", save_steps=5)
    trainer.train()
    trainer.save_model()
    return Path(trainer.args.output_dir)


@pytest.fixture
def measure(tiny, corpora, tmp_path):
    def call(*checkpoints, base=None, settings=None, **arguments):
        arguments = {"stream": corpora, "out": tmp_path / "measurements", "quiet": True} | arguments
        return clbench.measure(
            base or tiny("gpt2"), *checkpoints, settings=SCORING | (settings or {}), **arguments
        )

    return call


@pytest.fixture
def forgetting(corpora):
    def make(settings=None, **arguments):
        return clbench.ForgettingCallback(
            **{"stream": corpora} | arguments, settings=SCORING | (settings or {})
        )

    return make
