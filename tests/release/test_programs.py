"""Strategies that follow the guide of a release."""

import json
import re

import torch

import clbench
from helpers import call
from release.stored import assert_holds, read


def test_the_guides_strategy_passes_its_checks(copy, capsys, shallow_toys):
    status, out, _ = call(capsys, "check", "--strategy", "mas.py:Mas")
    assert status == 0 and re.search(r"penalty +passed", out), out


def test_the_guides_strategy_trains_to_the_stored_numbers(copy, capsys):
    ((flags, folder),) = (
        (flags, folder) for flags, folder in read("folders.json").items() if "mas.py" in flags
    )
    status, out, err = call(capsys, "run", *flags.split(), "--out", "new", "--json")
    assert status == 0, err
    stored = read(f"{folder}/result.json")
    assert_holds(json.loads(out), {key: stored[key] for key in ("training_loss", "matrices")}, 2e-4)


def test_every_hook_is_called_with_what_the_release_gave_it(copy):
    called = set()

    class Every(clbench.Strategy):
        traits = clbench.Traits(rereads_tasks=True, uses_general_data=True)

        def defaults(self, kind, preset):
            called.add("defaults")
            assert (kind, preset) == ("language_modelling", "quick")
            return {"warmup": 0.5}

        def accept(self, model, settings):
            called.add("accept")
            assert (settings.warmup, model.width, model.max_positions) == (0.5, 8, 64)
            assert model.backbone.config.model_type == "gpt2" and model.tokenizer.eos_token == "<eos>"
            assert isinstance(model, clbench.Model) and isinstance(model.head, torch.nn.Module)

        def grow(self, model, task):
            called.add("grow")
            assert isinstance(task, clbench.TaskInfo)

        def begin_task(self, model, data, ctx):
            called.add("begin_task")
            assert isinstance(ctx, clbench.Context) and isinstance(data, clbench.Examples)
            assert (ctx.step, ctx.settings.lr, len(ctx.earlier_tasks())) == (0, 0.01, ctx.task.index)
            assert len(ctx.general_text()) and ctx.metadata("cow") and ctx.rng("any").random() < 1

        def examples(self, data, ctx):
            called.add("examples")
            return data[:2] + data.select([2, 3])

        def phases(self, model, task):
            called.add("phases")
            yield clbench.Phase(model.parameters(), "all", 0.5)

        def batch(self, rows, ctx):
            called.add("batch")
            assert ctx.weight(rows) == 2 * sum(len(row.tokens) for row in rows)
            return rows

        def weigh(self, example):
            called.add("weigh")
            return example.weighted([2] * len(example.tokens))

        def forward(self, model, inputs, task_id):
            called.add("forward")
            assert isinstance(inputs, clbench.Inputs)
            return model(inputs)

        def penalty(self, model, output, ctx):
            called.add("penalty")
            assert isinstance(output, clbench.Output) and ctx.trainable()
            return output.features.square().mean()

        def end_task(self, model, data, ctx):
            called.add("end_task")
            (batch,) = ctx.batches(data[:2], size=2)
            assert isinstance(batch, clbench.Batch) and ctx.step == 1 and ctx.loss(batch) > 0
            assert model.embed(batch.inputs).shape == model.embed_frozen(batch.inputs).shape == (2, 8)

    assert isinstance(clbench.run(Every, "language.yaml", tasks="farm,sea", quiet=True), clbench.Result)
    assert len(called) == 11, called
