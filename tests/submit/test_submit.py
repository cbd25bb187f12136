import json
import shutil
from types import SimpleNamespace

import pytest

import clbench
from clbench import UserError
from clbench.config.errors import Diverged
from clbench.reporting.ranked import find_board, shipped_boards
from clbench.results.store import shipped_results
from clbench.results.verify import contradictions
from clbench.training.loop import Loop
from clbench.tuning.submit import entering, reproducing
from clbench.tuning.submit.row_folder import write_row
from helpers import call
from stand_in_hub import commit_of, serving

MINE = """
from clbench import Strategy, StrategySettings, Traits

class Own(StrategySettings):
    pull: float = 1.0

class Mine(Strategy):
    Settings = Own
    traits = Traits(kinds=("classification",))

    def search(self, kind):
        return {SEARCH}

    def penalty(self, model, output, ctx):
        return self.settings.pull * output.features.square().mean()DETACH
"""


@pytest.fixture
def board(tmp_path, labelled, tiny, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = {
        "stream": str(labelled),
        "model": str(tiny("bert")),
        "settings": {"train_size": 16, "eval_size": 8, "max_length": 16},
        "trials": 4,
        "runs": [{"seed": 1, "order": ["a", "b"]}, {"seed": 2, "order": ["b", "a"]}],
    }
    (tmp_path / "tiny.yaml").write_text(json.dumps(content))
    return tmp_path / "tiny.yaml"


@pytest.fixture
def unchecked(monkeypatch):
    """The checks take seconds, and one test covers them."""
    monkeypatch.setattr(entering, "require_checks", lambda *_: None)


def mine(tmp_path, search='"pull": (0.01, 100.0)', detach=""):
    (tmp_path / "own").mkdir(exist_ok=True)
    (tmp_path / "own/mine.py").write_text(MINE.replace("SEARCH", search).replace("DETACH", detach))
    return f"{tmp_path}/own/mine.py:Mine"


@pytest.mark.parametrize(("origin", "kept"), [("embedded", 1), ("pinned", 0)])
def test_a_row_keeps_its_first_runs_answers_unless_they_quote_downloaded_data(tmp_path, origin, kept):
    shipped = next(
        file for file in shipped_results() if file.parent.name.startswith("skills-finetune-seed42")
    )
    results = [clbench.load_result(shutil.copytree(shipped.parent, tmp_path / name)) for name in "ab"]
    for result in results:
        result.data_origins = dict.fromkeys(result.data_origins, origin)
    write_row(results, results[0].submission, SimpleNamespace(found=[]), tmp_path / "out")
    assert [file.parent.name for file in tmp_path.glob("out/*/*/answers.jsonl")] == ["a"] * kept


def test_a_row_is_tuned_on_validation_data_and_left_ready_to_ship(board, unchecked, tmp_path, capsys):
    status, out, err = call(
        capsys, "submit", "--board", board, "--strategy", mine(tmp_path), "--data-dir", tmp_path
    )
    assert (status, "has rank 1 of 1" in out, "to go" in err) == (0, True, True)
    folder = tmp_path / "submissions/tiny-mine"
    results = [clbench.load_result(file) for file in sorted(folder.glob("*/result.json"))]
    assert [(r.seed, r.tasks, r.settings["eval_split"]) for r in results] == [
        (1, ["a", "b"], "test"),
        (2, ["b", "a"], "test"),
    ]
    scores = {tuple(trial.settings.values()): trial.score for trial in results[0].submission.trials}
    for result in results:
        assert {tuple(trial.settings.values()): trial.score for trial in result.submission.trials} == scores
        assert scores[result.settings["lr"], result.strategy_settings["mine"]["pull"]] == max(scores.values())
        assert "--strategy mine.py:Mine " in result.command and "--data-dir" not in result.command
    assert len(scores) == 4 and (folder / "mine.py").exists()
    results[0].submission.trials.append(
        results[0].submission.trials[0].model_copy(update={"settings": {"lr": 9}, "score": 101})
    )
    assert "its best trial has 9" in contradictions(results[0])[0]


def test_a_row_keeps_the_losses_by_position_that_its_page_shows(board, unchecked, corpora, tiny):
    runs = [{"seed": 1, "order": ["farm", "sea"]}, {"seed": 2, "order": ["sea", "farm"]}]
    language = {"stream": str(corpora), "model": str(tiny("gpt2")), "trials": 1, "runs": runs}
    board.write_text(json.dumps(json.loads(board.read_text()) | language))
    result = clbench.load_result(clbench.submit(board, "cpt")[0].path)
    assert [bool(stage["farm"].loss_by_position) for stage in result.scores] == [True, False, True]
    assert contradictions(result) == []
    result.scores[-1]["farm"].loss_by_position = []
    assert "loss_by_position" in contradictions(result)[0]


def test_an_interrupted_submission_trains_nothing_twice(board, unchecked, monkeypatch):
    trained, train = [], Loop.train_task

    def counting(*arguments):
        trained.append(1)
        if len(trained) == 7:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(Loop, "train_task", counting)
    with pytest.raises(KeyboardInterrupt):
        clbench.submit(board, "dlepm", settings={"dlepm.literal": "true"}, quiet=True)
    results = clbench.submit(board, "dlepm", settings={"dlepm.literal": "true"}, quiet=True)
    assert (len(trained), results[0].submission.row) == (2 * (4 + 2) + 1, "dlepm literal=true")


def test_a_trial_that_diverges_is_a_bad_trial(board, unchecked, monkeypatch):
    trial_score = entering.trial_score

    def touchy(request, out):
        if request.settings["lr"] > 1e-4:
            raise Diverged
        return trial_score(request, out)

    monkeypatch.setattr(entering, "trial_score", touchy)
    result, _ = clbench.submit(board, "finetune", quiet=True)
    assert [trial.score is None for trial in result.submission.trials] == [True, False, True, False]
    assert result.settings["lr"] < 1e-4


@pytest.mark.parametrize(("peak", "noted"), [(1e-9, True), (1.5e-4, False)])
def test_a_best_rate_at_the_end_of_its_range_is_noted(board, unchecked, monkeypatch, capsys, peak, noted):
    monkeypatch.setattr(entering, "trial_score", lambda request, _: 50 - abs(request.settings["lr"] - peak))
    clbench.submit(board, "finetune")
    assert ("the best lr, 1.5e-05, is at the end of its range" in capsys.readouterr().err) == noted


def test_a_strategy_that_fails_its_checks_is_not_run(board, tmp_path, shallow_toys):
    with pytest.raises(UserError, match=r"(?s)fails `clbench check`.*penalty"):
        clbench.submit(board, mine(tmp_path, detach=".detach()"), quiet=True)
    assert not (tmp_path / "submissions").exists()


@pytest.mark.parametrize(
    ("search", "settings", "cause"),
    [
        ('"pul": (1, 2)', {}, "It has pul"),
        ('"pull": (0, 2)', {}, "0 < low < high"),
        ('"epochs": (1, 9)', {}, "It has epochs"),
        ("", {"train_size": 99}, "train_size cannot be given"),
        ("", {"LR": 0.1}, "lr cannot be given"),
    ],
)
def test_no_row_gets_other_terms(board, tmp_path, search, settings, cause):
    with pytest.raises(UserError, match=cause):
        clbench.submit(board, mine(tmp_path, search), settings=settings, quiet=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"settings": {"lr": 1}}, "Unknown size 'lr'"),
        ({"runs": [{"seed": 1, "order": ["a"]}, {"seed": 2, "order": ["b"]}]}, "same tasks"),
        ({"runs": [{"seed": 1, "order": ["a"]}] * 2}, "same order and seed"),
        ({"schema": 2}, "schema"),
    ],
)
def test_a_faulty_board_file_is_refused(board, change, cause):
    board.write_text(json.dumps(json.loads(board.read_text()) | change))
    with pytest.raises(UserError, match=cause):
        find_board(board)


@pytest.mark.parametrize("name", shipped_boards())
def test_a_shipped_board_has_three_pairs_of_order_and_seed(name):
    board = find_board(name)
    assert (
        len({run.seed for run in board.runs}),
        len({tuple(run.order) for run in board.runs}),
        board.trials,
    ) == (3, 3, 6)


def test_a_shipped_row_is_repeated(board, unchecked, monkeypatch, capsys):
    results = clbench.submit(board, "replay+lora", quiet=True)
    monkeypatch.setattr(reproducing, "shipped_results", lambda: [result.path for result in results])
    status, out, _ = call(capsys, "reproduce", "--board", board, "--strategy", "replay+lora", "--json")
    found, mean = json.loads(out), (results[0].metrics.fa + results[1].metrics.fa) / 2
    assert (status, found["agrees"], found["shipped"], found["new"], found["differences"]) == (
        0,
        True,
        mean,
        mean,
        [],
    )
    assert "Available: lora+replay" in call(capsys, "reproduce", "--board", board, "--strategy", "ewc")[2]


def test_a_score_that_does_not_hold_gives_status_1_and_what_differs(run_language, capsys):
    honest, better = run_language("cacpt", tasks="farm"), run_language("cacpt", {"lr": 0.03}, tasks="farm")
    assert clbench.reproduce(honest.path, quiet=True).agrees
    content = json.loads(better.path.read_text())
    content["settings"]["lr"], content["versions"]["torch"], content["code"]["cacpt"]["version"] = (
        0.01,
        "1.0",
        7,
    )
    better.path.write_text(json.dumps(content))
    status, out, _ = call(capsys, "reproduce", better.path.parent)
    assert (status, "does NOT agree" in out, "torch: 1.0 then" in out, "cacpt: v7 then, v1 now" in out) == (
        1,
        True,
        True,
        True,
    )


@pytest.mark.parametrize("stored", [{"cpu_name": "Zilog Z80"}, {}])
def test_another_or_an_unknown_make_of_processor_is_named(run_labelled, stored):
    path = run_labelled("lda", tasks="a").path
    content = json.loads(path.read_text())
    here = content["hardware"].pop("cpu_name")
    content["hardware"] |= stored
    path.write_text(json.dumps(content))
    then = "Zilog Z80" if stored else "not recorded"
    assert clbench.reproduce(path, quiet=True).differences == [f"cpu_name: {then} then, {here} now"]


def test_other_data_never_agrees(run_labelled, labelled, tmp_path):
    stream = shutil.copytree(labelled, tmp_path / "stream")
    result = run_labelled("lda", stream=stream, tasks="a")
    (stream / "a.jsonl").write_text((stream / "a.jsonl").read_text().replace("cow", "Cow"))
    found = clbench.reproduce(result.path, quiet=True)
    assert (found.agrees, found.differences[0][:9]) == (False, "the data:")


def test_a_result_cannot_name_code_to_run(run_labelled, tmp_path):
    result = run_labelled(strategy := mine(tmp_path), tasks="a")
    with pytest.raises(UserError, match="runs no code that a result names"):
        clbench.reproduce(result.path)
    assert clbench.reproduce(result.path, strategy=strategy, quiet=True).agrees
    result.path.write_text(
        result.path.read_text().replace(strategy, "cpt").replace('"mine"', f'"{strategy}"')
    )
    (tmp_path / "own/mine.py").write_text("open('ran', 'w')")
    with pytest.raises(UserError, match="runs no code that a result names"):
        clbench.reproduce(result.path)


def test_a_run_is_repeated_on_its_own_revision_after_the_model_has_changed(labelled, tiny, tmp_path, reach):
    files = {path.name: path.read_bytes() for path in tiny("bert").iterdir()}
    sizes = {"train_size": 16, "eval_size": 8, "max_length": 16}
    result = clbench.run("lda", labelled, model=tiny("bert"), settings=sizes, out=tmp_path, quiet=True)
    stored = json.loads(result.path.read_text())
    stored["model"] |= {"name": "lab/tiny", "revision": commit_of("lab/tiny", "old")}
    result.path.write_text(json.dumps(stored))
    changed = {path.name: path.read_bytes() for path in tiny("gpt2").iterdir()}
    with serving({("lab/tiny", "old"): files, ("lab/tiny", "main"): changed}) as address:
        reach(address)
        assert clbench.reproduce(result.path, quiet=True).agrees


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_submission_removes_and_changes_nothing_that_is_there(board, unchecked, tmp_path):
    def submit(board, strategy):
        results = clbench.submit(board, strategy, quiet=True)
        (folder,) = {result.path.parents[1] for result in results}
        return folder

    protocol = json.loads(board.read_text()) | {"trials": 1}
    board.write_text(json.dumps(protocol))
    strategy = mine(tmp_path)
    first = submit(board, strategy)
    copy = shutil.copytree(next(first.glob("*/")), first / "my copy")
    (copy / "note.txt").write_text("Keep this.")
    before = contents(first)
    assert (submit(board, strategy), contents(first)) == (first, before)

    namesake = tmp_path / "own" / board.name
    runs = [run | {"seed": run["seed"] + 10} for run in protocol["runs"]]
    namesake.write_text(json.dumps(protocol | {"runs": runs}))
    second = submit(namesake, strategy)
    assert (second.name, len(contents(second)), contents(first)) == ("tiny-mine-2", 3, before)

    (first / "mine.py").write_text("# Edited since.")
    before = contents(first)
    third = submit(board, strategy)
    assert (third.name, contents(first)) == ("tiny-mine-3", before)
    assert (third / "mine.py").read_text() == (tmp_path / "own/mine.py").read_text()
