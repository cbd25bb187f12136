"""Programs that were written against the release."""

import dataclasses
import functools
import inspect
import json
import re
from pathlib import Path

import pytest
import torch

import clbench
from helpers import call
from release.stored import assert_holds, read

SURFACE = read("surface.json")


def assert_accepts(function, released):
    """Each parameter keeps its name, its default and any place, and new ones are optional."""
    now = inspect.signature(function).parameters
    places = [name for name, each in now.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    for place, (name, kind, default) in enumerate(released):
        assert name in now
        if kind == "POSITIONAL_OR_KEYWORD":
            assert places[place : place + 1] == [name]
        else:
            assert now[name].kind.name in (kind, "POSITIONAL_OR_KEYWORD"), name
        # A strategy that names no kinds of task also gets those that were added since.
        kept = now[name].default[:2] if name == "kinds" else now[name].default
        assert default in (None, repr(kept)), name
    for new in map(now.get, now.keys() - {name for name, _, _ in released}):
        assert new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD), new


def test_every_public_name_is_still_there():
    assert [
        name for name in SURFACE["names"] if not (name in clbench.__all__ and hasattr(clbench, name))
    ] == []


@pytest.mark.parametrize("name", SURFACE["signatures"])
def test_a_signature_accepts_what_it_did(name):
    assert_accepts(functools.reduce(getattr, name.split("."), clbench), SURFACE["signatures"][name])


def test_a_classifiers_predict_accepts_what_it_did(copy):
    assert_accepts(clbench.load_classifier("classifier").predict, SURFACE["predict"])


def test_classes_keep_their_fields_and_attributes():
    for name, fields in SURFACE["fields"].items():
        assert set(fields) <= {field.name for field in dataclasses.fields(getattr(clbench, name))}, name
    for name, attributes in SURFACE["attributes"].items():
        assert set(attributes) <= set(dir(getattr(clbench, name))), name


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_accepts_the_flags_that_it_did(capsys, command):
    # Unknown flags are refused before the help is shown, and values are looked at only after it.
    assert call(capsys, command, "--no-such-flag", "--help")[0] == 2
    assert call(capsys, command, "--help")[0] == 0
    for flag, values in SURFACE["commands"][command].items():
        assert call(capsys, command, flag, *["1"] * values, "--help")[0] == 0, flag
        if values:  # It still needs that many.
            assert call(capsys, command, "--help", flag, *["1"] * (values - 1))[0] == 2, flag


def test_every_strategy_setting_and_stream_is_still_listed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    first_words = re.findall(r"^ *(\S+)", call(capsys, "list")[1], re.MULTILINE)
    assert set(SURFACE["listed"]) <= set(first_words)


def test_the_guides_strategy_passes_its_checks(copy, capsys):
    status, out, _ = call(capsys, "check", "--strategy", "mas.py:Mas")
    assert status == 0 and re.search(r"penalty +passed", out), out


def test_a_strategy_that_knows_only_the_first_kinds_passes_its_checks(copy, capsys):
    Path("old.py").write_text(
        "from clbench import Strategy\n"
        "class Old(Strategy):\n"
        "    def defaults(self, kind, preset):\n"
        "        return {'language_modelling': {}, 'classification': {}}[kind]\n"
        "    def penalty(self, model, output, ctx):\n"
        "        return output.features.square().mean() / 100\n"
    )
    status, out, _ = call(capsys, "check", "--strategy", "old.py:Old")
    assert status == 0 and re.search(r"run +skipped +it names no", out), out


def test_the_guides_strategy_trains_to_the_stored_numbers(copy, capsys):
    ((flags, folder),) = (
        (flags, folder) for flags, folder in read("folders.json").items() if "mas.py" in flags
    )
    status, out, err = call(capsys, "run", *flags.split(), "--out", "new", "--json")
    assert status == 0, err
    stored = read(f"{folder}/result.json")
    assert_holds(json.loads(out), {key: stored[key] for key in ("training_loss", "matrices")}, 2e-4)


def test_every_hook_is_called_with_what_the_release_gave_it(copy):
    """An optional parameter that is added to a hook passes the signature's test, and breaks its overrides."""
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
    assert {f"Strategy.{hook}" for hook in called} == {
        name for name in SURFACE["signatures"] if name.startswith("Strategy.")
    }
