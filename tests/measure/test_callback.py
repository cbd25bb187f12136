import math
import random

import numpy as np
import peft
import pytest
import torch
import transformers

from clbench import UserError

RISE = "forgetting/general_rise"


def logged(trainer, key):
    return {line["step"]: line[key] for line in trainer.state.log_history if key in line}


def figures(changes):
    return [figure for change in changes for figure in (change.before, change.after, *change.interval)]


class Tracker(transformers.TrainerCallback):
    """Stands before the callback, as TensorBoard's does."""

    def __init__(self):
        self.lines = []

    def on_log(self, args, state, control, logs, **_):
        self.lines.append(dict(logs))


@pytest.mark.parametrize("kind", ["texts", "chats"])
def test_it_logs_the_numbers_of_measure(trainer_for, forgetting, measure, corpora, chats, tmp_path, kind):
    data = {
        "stream": corpora if kind == "texts" else chats,
        "tasks": "farm",
        "settings": {"max_new_tokens": 3},
    }
    tracker, callback = Tracker(), forgetting(every=100, **data)
    trainer = trainer_for(
        tmp_path / "out", [tracker, callback], max_steps=6, save_strategy="steps", save_steps=4
    )
    trainer.train()
    result = measure(tmp_path / "out", **data)
    assert figures(callback.changes) == pytest.approx(figures(result.changes), rel=1e-4, abs=1e-5)
    rises = dict(zip((4, 6), result.general_rises().values(), strict=True))
    assert logged(trainer, RISE) == pytest.approx(rises, rel=1e-4)
    tracked = [line["forgetting/general/high"] for line in tracker.lines if RISE in line]
    assert tracked == [change.interval[1] for change in callback.changes if change.name == "general"]


@pytest.mark.parametrize("case", ["dropout", "lora", "bf16"])
def test_the_training_is_exactly_as_without_it(trainer_for, forgetting, tiny, chats, probing, tmp_path, case):
    def train(with_callback):
        transformers.set_seed(0)
        model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"))
        model.transformer.h[0].eval()
        if case == "lora":
            model = peft.get_peft_model(model, peft.LoraConfig(lora_dropout=0.5, fan_in_fan_out=True))
        data = probing if case == "dropout" else {"stream": chats, "settings": {"max_new_tokens": 2}}
        options = {
            "bf16": case == "bf16",
            "activation_checkpointing": case == "lora",
            "label_names": ["labels"],
        }
        trainer = trainer_for(tmp_path, model=model, max_steps=4, **options)
        if with_callback:
            trainer.add_callback(forgetting(every=0.5, tasks="farm", **data))
        trainer.train()
        draws = random.random(), np.random.random(), torch.rand(1).item()
        scored = trainer.evaluate(trainer.train_dataset)["eval_loss"]
        weights = [(weight.tolist(), weight.requires_grad) for weight in model.parameters()]
        configs = model.config.to_dict(), model.generation_config.to_dict()
        return list(logged(trainer, RISE)), (logged(trainer, "loss"), draws, scored, weights, configs)

    (_, plain), (steps, watched) = train(False), train(True)
    assert (steps, list(plain[0])) == ([2, 4], [1, 2, 3, 4])
    assert watched == plain


def weights_of(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()


def test_over_the_budget_it_stops_and_saves_the_last_model_within(
    trainer_for, forgetting, own_general, tmp_path
):
    data = {"every": 2, "stream": own_general, "tasks": "farm"}
    free = trainer_for(tmp_path / "free", [forgetting(**data)], save_strategy="steps", save_steps=4)
    free.train()
    rises = logged(free, RISE)
    assert rises[2] < rises[4] < rises[6]
    callback = forgetting(budget=f"{50 * (rises[4] + rises[6])}%", **data)
    trainer = trainer_for(tmp_path / "held", [callback], save_strategy="steps")  # As it is by default.
    trainer.train()
    assert (callback.stopped_at, callback.restored_step, list(logged(trainer, RISE))) == (6, 4, [2, 4, 6])
    (saved,) = (tmp_path / "held").glob("checkpoint-*")
    for weights in (trainer.model.state_dict(), weights_of(saved)):
        torch.testing.assert_close(weights, weights_of(tmp_path / "free/checkpoint-4"), rtol=0, atol=0)


def test_a_diverged_training_is_found_early_and_undone(trainer_for, forgetting, own_general, tiny, tmp_path):
    callback = forgetting(stream=own_general, tasks="farm", budget="50%")
    trainer = trainer_for(tmp_path, [callback], learning_rate=1e20, max_steps=1000)
    trainer.train()
    assert (logged(trainer, RISE), callback.restored_step) == ({1: math.inf}, 0)
    torch.testing.assert_close(trainer.model.state_dict(), weights_of(tiny("gpt2")))


def test_a_resumed_training_keeps_its_base(trainer_for, forgetting, trained, tmp_path):
    whole, resumed = (
        trainer_for(tmp_path, [forgetting(every=5, tasks="farm")], save_strategy="steps", save_steps=5)
        for _ in range(2)
    )
    whole.train()
    resumed.train(str(tmp_path / "checkpoint-5"))
    assert logged(resumed, RISE) == pytest.approx(logged(whole, RISE))
    with pytest.raises(UserError, match="began without"):
        resumed.train(str(trained / "checkpoint-5"))


def test_bad_input_is_refused_before_the_first_step(trainer_for, forgetting, tiny, tmp_path):
    for every in (0, 2.5, "5"):
        with pytest.raises(UserError, match="number of steps"):
            forgetting(every=every)
    nameless = transformers.GPT2LMHeadModel(transformers.AutoConfig.from_pretrained(tiny("gpt2")))
    nameless.name_or_path = ""
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(tiny("gpt2"))
    for model, cause in ((nameless, "Give it as `tokenizer=`"), (classifier, "Only a language model")):
        with pytest.raises(UserError, match=cause):
            trainer_for(tmp_path, [forgetting()], model).train()
