import json
import subprocess
import sys

import pytest

from clbench.results.verify import contradictions
from helpers import ROOT, call

LANGUAGE, LABELLED = (ROOT / f"tests/results/schema1/{kind}.json" for kind in ("language", "classification"))


def edited(file, path, change, folder):
    content = holder = json.loads(file.read_text())
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("/"))
    for key in parents:
        holder = holder[key]
    holder[last] = change(holder[last]) if callable(change) else change
    (copy := folder / "edited.json").write_text(json.dumps(content))
    return copy


def test_fresh_and_stored_results_are_sound(run_language, run_labelled, tmp_path, capsys):
    run_language("cacpt+replay", {"cacpt.rules": "70/30,metadata", "eval_size": "all"}, tasks="sea,farm")
    run_labelled("adapter_fusion", {"adapter_fusion.fusion": "per_task", "epochs": 1}, tasks="a,b")
    run_labelled("lda", seed=7)
    status, out, err = call(capsys, "verify", tmp_path / "runs", LANGUAGE, LABELLED)
    assert (status, err) == (0, "")
    assert [line.split()[0] for line in out.splitlines()] == ["ok"] * 5


@pytest.mark.parametrize(
    ("file", "path", "change", "complaint"),
    [
        (LABELLED, "metrics/fa", 99.5, "metrics.fa is 99.5, but its scores give"),
        (LABELLED, "metrics/task_aware/bwt", None, "metrics.task_aware.bwt is null or missing"),
        (LABELLED, "matrices/accuracy/0/1", 50, "matrices.accuracy[0][1] is 50.0, but its scores give null"),
        (LABELLED, "matrices/routing/0/0", 0.123, "matrices.routing[0][0] is 0.123"),
        (LABELLED, "truth/a/rows/0", lambda label: 1 - label, "but its scores give"),
        (LABELLED, "truth/a/rows/0", -1, "has a label that truth.a.labels lacks"),
        (LABELLED, "scores/1/a/task_agnostic", lambda rows: rows[1:], "has 3 predictions for 4 rows"),
        (LABELLED, "scores/0/a/task_agnostic/0", 3, "class 3, which was not among the choices"),
        (LABELLED, "scores/1/a/task_aware/0", 2, "class 2, which was not among the choices"),
        (LABELLED, "classes", lambda names: names[1:], "classes has 3 names"),
        (LABELLED, "traits/task_id", "required", "does not fit traits.task_id"),
        (LABELLED, "data/a/eval_examples", 400, "data.a.eval_examples is 400, but its truth has 4"),
        (LABELLED, "strategy", "lda", "strategy is 'lda', but its settings are of 'dlepm'"),
        (LABELLED, "strategy_settings/dlepm/calibration_steps", 500, "calibration_steps is 20, but"),
        (LABELLED, "overrides", {}, "but its command has"),
        (LABELLED, "seed", 1, "seed is '1', but its command has '42'"),
        (LABELLED, "preset", "paper", "but its command has 'quick'"),
        (LABELLED, "settings/epochs", 0, "settings.epochs"),
        (LABELLED, "training_loss", {}, "training_loss is of []"),
        (LABELLED, "resumed_from_task", 3, "there are 2 tasks"),
        (LABELLED, "cost/train_seconds", -1, "cost.train_seconds is negative"),
        (LABELLED, "cost/tokens_supervised", 0, "too few for 4 steps"),
        (LABELLED, "data_fingerprint", "abc", "no SHA-256 hash"),
        (LABELLED, "finished_at", "yesterday", "finished_at is no date"),
        (LANGUAGE, "metrics/general_ppl", lambda value: value * (1 - 1e-6), "metrics.general_ppl is"),
        (LANGUAGE, "scores/2/general/loss/0", lambda loss: loss - 1e-4, "matrices.perplexity[2][2] is"),
        (LANGUAGE, "scores/2/general/loss/0", -1, "has a negative loss"),
        (LANGUAGE, "scores/2/general/loss/0", 1e9, "OverflowError"),
        (LANGUAGE, "scores/1/sea/loss_by_position/0", 0, "but loss_by_position to"),
        (LANGUAGE, "scores/1/sea/loss_by_position", [], "but loss_by_position to 0"),
        (LANGUAGE, "scores/1/sea/text_bytes/0", 1000, "other windows than the base model"),
        (LANGUAGE, "data/sea/eval_tokens", 20, "windows and tokens that data.sea counts"),
        (LANGUAGE, "data/sea/train_examples", 9, "but settings.train_size is 8"),
        (LANGUAGE, "data/sea/train_tokens", 65, "which 8 examples cannot have"),
    ],
)
def test_an_edit_is_named(file, path, change, complaint, tmp_path, capsys):
    status, out, _ = call(capsys, "verify", edited(file, path, change, tmp_path))
    assert status == 1 and out.startswith("FAILED") and complaint in out


@pytest.mark.parametrize(
    ("path", "change", "status", "complaint"),
    [
        ("notes", [], 0, "ok"),
        ("probes/after sea/quiz/rows", 3, 1, "probes.after sea.quiz.rows is 3"),
        ("probes/after sea/quiz/metrics/acc/value", 1, 1, "its rows give another figure"),
        ("probes", lambda stages: stages | {"after sky": {}}, 1, "the stage 'after sky'"),
        ("probes/after sea", {}, 1, "do not both cover"),
    ],
)
def test_probes_are_verified(path, change, status, complaint, tmp_path, capsys):
    quiz = {"quiz": {"rows": 2, "metrics": {"acc": {"value": 0.5, "stderr": 0.5, "per_row": [0, 1]}}}}
    file = edited(LANGUAGE, "probes", {"base model": quiz, "after sea": quiz}, tmp_path)
    file = edited(file, "probe_fingerprints", {"quiz": "0" * 64}, tmp_path)
    file = edited(file, "data_origins", lambda origins: origins | {"quiz": "files"}, tmp_path)
    found, *outputs = call(capsys, "verify", edited(file, path, change, tmp_path))
    assert found == status and complaint in "".join(outputs)


def test_a_continued_run_with_its_gaps_is_sound(run_language, capsys):
    first = run_language("cpt", tasks="farm,sea", keep_checkpoint=True)
    continued = run_language("cpt", continue_from=first.path.parent)
    assert continued.matrix()["sky"].isna().tolist() == [False, True, False, False]
    assert call(capsys, "verify", continued.path)[0] == 0


def test_two_views_of_the_same_logits_must_agree(tmp_path, capsys):
    file = edited(LABELLED, "traits/task_id", "ignored", tmp_path)
    file = edited(file, "scores/0/a", {"task_agnostic": [1, 0, 0, 1], "task_aware": [0, 1, 0, 1]}, tmp_path)
    assert "scores[0].a: its two views disagree" in call(capsys, "verify", file)[1]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:900], "not whole, valid JSON"),
        (lambda text: text.replace('"schema": 1', '"schema": 3'), "has schema 3"),
        (lambda text: text.replace('"cost"', '"price"'), "not a valid result: cost"),
    ],
)
def test_an_unreadable_result_does_not_stop_the_others(damage, cause, tmp_path, capsys):
    (tmp_path / "result.json").write_text(damage(LANGUAGE.read_text()))
    status, out, err = call(capsys, "verify", tmp_path, LABELLED)
    assert (status, out) == (2, f"ok {LABELLED}\n") and cause in err


def test_verifying_needs_no_torch():
    code = "import sys, clbench.cli; assert clbench.cli.app(standalone_mode=False) == 0; "
    code += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, "verify", LANGUAGE, LABELLED], check=True)


def test_a_model_in_the_home_folder_is_verified_on_any_machine(run_labelled, tiny, monkeypatch):
    folder = tiny("bert")
    monkeypatch.setenv("HOME", str(folder.parent))
    result = run_labelled("lda", model=f"~/{folder.name}", tasks="a")
    monkeypatch.setenv("HOME", "/elsewhere")
    assert contradictions(result) == []
    result.model.name = str(folder.with_name(f"other-{folder.name}"))
    assert "model.name" in contradictions(result)[0]
