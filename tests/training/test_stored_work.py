"""What a run has stored outlasts interruptions and full disks, and damage to it is noticed."""

import errno
import json
import os
import shutil
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers
from safetensors import SafetensorError

from clbench import Strategy, UserError, load_classifier, load_result
from clbench.runs.export.exporter import export
from clbench.runs.run.continuing import kept_run
from clbench.runs.run.folder import RunFolder
from clbench.training import tensor_files
from clbench.training.loop import Loop

TWO = {"tasks": "farm,sea"}


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(folder): file.read_bytes() for file in files}


@pytest.fixture
def stop_at(monkeypatch):
    """stop_at(n) interrupts the next run once, when it comes to task n."""
    train_task, stops = Loop.train_task, []

    def stopping(loop, task, *arguments):
        if task.info.index in stops:
            raise KeyboardInterrupt(stops.pop())
        return train_task(loop, task, *arguments)

    monkeypatch.setattr(Loop, "train_task", stopping)
    return stops.append


@pytest.mark.parametrize("first, again", [("keep_checkpoint", "overwrite"), ("overwrite", "keep_checkpoint")])
def test_training_again_leaves_the_old_run_until_it_has_resumed(run_language, stop_at, first, again):
    old = run_language("cpt", **TWO, **{first: True})
    folder, before = old.path.parent, contents(old.path.parent)
    stop_at(1)
    with pytest.raises(KeyboardInterrupt):
        run_language("cpt", **TWO, **{again: True})
    assert before.items() <= contents(folder).items()
    assert run_language("cpt", **TWO) == old
    new = run_language("cpt", **TWO, **{again: True})
    assert (new.resumed_from_task, new.scores) == (1, old.scores)
    assert kept_run(folder)[0] == new
    assert {entry.name for entry in folder.iterdir()} - {".lock"} == {"result.json", "checkpoint"}


def test_result_and_weights_change_together_whichever_step_is_the_last(run_language, tmp_path, monkeypatch):
    old = run_language("cpt", tasks="farm", keep_checkpoint=True)
    new = run_language("cpt", tasks="farm", keep_checkpoint=True, seed=1)  # Other weights, as on a GPU.
    seeds = []
    for steps in count():
        folder = RunFolder(shutil.copytree(old.path.parent, tmp_path / str(steps)))
        shutil.copytree(new.path.parent / "checkpoint", folder.working().folder)
        left = [None] * steps

        def dying(call, left=left):
            def step(*arguments, **keywords):
                if not left:
                    raise KeyboardInterrupt
                left.pop()
                return call(*arguments, **keywords)

            return step

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            try:
                folder.store(new, {}, keep_checkpoint=True)
                break
            except KeyboardInterrupt:
                pass
        result, weights = kept_run(folder.path)
        assert contents(weights.folder) == contents((old, new)[result.seed == 1].path.parent / "checkpoint")
        seeds.append(result.seed)
        assert folder.commit_new_result() == (steps > 0)
        assert steps == 0 or contents(folder.path) == contents(new.path.parent)
    assert seeds[0] == 42 and seeds[-1] == 1 and seeds == sorted(seeds, reverse=True)


def test_an_unfinished_checkpoint_beside_a_result_is_resumed(run_language, stop_at, tmp_path):
    result = run_language("cpt", **TWO, out=tmp_path / "elsewhere").path
    stop_at(1)
    with pytest.raises(KeyboardInterrupt):
        run_language("cpt", **TWO)
    folder = Path(shutil.copy(result, tmp_path / "runs" / result.parent.name)).parent
    assert run_language("cpt", **TWO, overwrite=True).resumed_from_task == 1
    assert list(contents(folder)) == [Path("result.json")]


def zero_half(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def replace_in(old, new):
    return lambda file: file.write_bytes(file.read_bytes().replace(old, new, 1))


TENSORS = "after-task-1/part-0000.safetensors"
DAMAGE = [
    (TENSORS, zero_half),
    (TENSORS, lambda file: file.write_bytes(file.read_bytes()[:-4])),
    (TENSORS, Path.unlink),
    ("after-task-1/part-0001.safetensors", lambda file: shutil.copy(file.parents[1] / TENSORS, file)),
    ("model/config.json", replace_in(b"gelu_new", b"relu")),
    ("state.json", replace_in(b'"tokens_processed":', b'"tokens_processed":1')),
    ("state.json", replace_in(b'"schema":3', b'"schema":1')),
]


def each_damage(checkpoint, cases):
    """Does each in turn, yields what the refusal must say, and undoes it."""
    sound = shutil.copytree(checkpoint, checkpoint.with_name(".sound"))
    for name, damage in cases:
        damage(checkpoint / name)
        damaged = contents(checkpoint)
        yield f"is damaged.*{name}"
        assert contents(checkpoint) == damaged
        shutil.rmtree(checkpoint)
        shutil.copytree(sound, checkpoint)


def test_damaged_weights_are_neither_exported_nor_continued(run_language, tmp_path):
    folder = run_language("cpt", tasks="farm", keep_checkpoint=True).path.parent
    other = run_language("cpt", tasks="farm", keep_checkpoint=True, seed=1).path.parent / "checkpoint"
    swapped = (TENSORS, lambda file: shutil.copy(other / TENSORS, file))
    for cause in each_damage(folder / "checkpoint", [*DAMAGE, swapped]):
        with pytest.raises(UserError, match=cause):
            export(folder, tmp_path / "model")
        with pytest.raises(UserError, match=cause):
            run_language("cpt", **TWO, continue_from=folder)
    (folder / "checkpoint/model/.DS_Store").touch()
    assert run_language("cpt", **TWO, continue_from=folder).resumed_from_task == 1
    shutil.copytree(other, folder / "checkpoint", dirs_exist_ok=True)
    with pytest.raises(UserError, match="not those of the result"):
        export(folder, tmp_path / "model")


def test_a_damaged_checkpoint_is_not_resumed(run_language, tmp_path):
    class Stopping(Strategy):
        def batch(self, rows, ctx):
            if (ctx.task.index, ctx.step) == (1, 2):
                raise KeyboardInterrupt
            return rows

    with pytest.raises(KeyboardInterrupt):
        run_language(Stopping, **TWO, checkpoint_minutes=0)
    (checkpoint,) = tmp_path.glob("runs/*/checkpoint")
    inside = [(f"in-task-2-step-2/{part}/part-0000.safetensors", zero_half) for part in ("learner", "loop")]
    for cause in each_damage(checkpoint, DAMAGE + inside):
        with pytest.raises(UserError, match=cause):
            run_language(Stopping, **TWO)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2 GiB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)),
        MemoryError(),
    ],
)
def test_a_lack_of_memory_does_not_condemn_a_checkpoint(run_language, stop_at, monkeypatch, error):
    stop_at(1)
    with pytest.raises(KeyboardInterrupt):
        run_language("cpt", **TWO)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="ran out of memory") as refusal:
        patch.setattr(tensor_files, "safe_open", mock.Mock(side_effect=error))
        run_language("cpt", **TWO)
    assert "damaged" not in str(refusal.value)
    assert run_language("cpt", **TWO).resumed_from_task == 1


def test_a_damaged_classifier_is_refused(run_labelled, tmp_path):
    export(run_labelled("finetune", tasks="a", keep_checkpoint=True).path.parent, tmp_path / "model")
    cases = [("model.safetensors", zero_half), ("classifier.safetensors", zero_half)]
    for cause in each_damage(tmp_path / "model", cases):
        with pytest.raises(UserError, match=cause):
            load_classifier(tmp_path / "model")


def test_a_damaged_state_blocks_neither_showing_nor_overwriting(run_language):
    old = run_language("cpt", tasks="farm", keep_checkpoint=True)
    (old.path.parent / "checkpoint/state.json").write_text("{")
    assert run_language("cpt", tasks="farm") == run_language("cpt", tasks="farm", keep_checkpoint=True) == old
    new = run_language("cpt", tasks="farm", overwrite=True)
    assert new.cost != old.cost and kept_run(new.path)[0] == new


def test_showing_a_result_writes_nothing(run_language, monkeypatch):
    old = run_language("cpt", tasks="farm", keep_checkpoint=True)

    def read_only(call):
        def refusing(path, *arguments, **keywords):
            if "runs" in Path(path).parts:
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return call(path, *arguments, **keywords)

        return refusing

    for name in ("open", "mkdir"):  # Permissions would not stop root.
        monkeypatch.setattr(os, name, read_only(getattr(os, name)))
    assert run_language("cpt", tasks="farm", keep_checkpoint=True) == old
    with pytest.raises(UserError, match="Read-only file system"):
        run_language("cpt", tasks="farm", overwrite=True)


FULL = os.strerror(errno.ENOSPC)


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (tensor_files, "save_file", SafetensorError(f"I/O error: {FULL} (os error 28)")),
        (transformers.PreTrainedTokenizerBase, "save_pretrained", Exception(f"{FULL} (os error 28)")),
        (Path, "write_text", OSError(errno.ENOSPC, FULL)),
    ],
)
def test_a_full_disk_is_named_and_loses_nothing(run_language, monkeypatch, owner, name, error):
    def refuse(*_, **__):
        raise error

    old = run_language("cpt", tasks="farm", keep_checkpoint=True)
    before = contents(old.path.parent)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=f"Cannot write .*runs.*: {FULL}"):
        patch.setattr(owner, name, refuse)
        run_language("cpt", tasks="farm", overwrite=True)
    assert before.items() <= contents(old.path.parent).items() and load_result(old.path) == old
    assert run_language("cpt", tasks="farm", overwrite=True).scores == old.scores


def test_a_checkpoint_of_schema_1_gains_checksums_at_its_next_save(run_language):
    folder = run_language("cpt", tasks="farm", keep_checkpoint=True).path.parent
    state = json.loads((folder / "checkpoint/state.json").read_text()) | {"schema": 1}
    del state["checksum"], state["files"]
    (folder / "checkpoint/state.json").write_text(json.dumps(state))
    _, checkpoint = kept_run(run_language("cpt", **TWO, continue_from=folder, keep_checkpoint=True).path)
    assert checkpoint.read().schema_version == 3
    assert {*map(Path, checkpoint.read().files), Path("state.json")} == set(contents(checkpoint.folder))
