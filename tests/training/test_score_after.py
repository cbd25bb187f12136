"""Scoring all tasks only at chosen stages."""

import json
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clbench
from clbench import Strategy, UserError
from clbench.config.score_after import spelt, whole_stages
from clbench.reporting.board import boards_of
from clbench.reporting.entry import read_entry
from clbench.reporting.ranked import find_board
from clbench.results import metrics
from clbench.results.verify import contradictions
from clbench.training.trackers import Trackers
from helpers import SMALL, call, sentences, set_flags, write_jsonl
from made_up import classified

LAST = {"score_after": "last"}
KINDS = {"run_language": "cpt", "run_labelled": "replay", "run_chats": "finetune"}


@st.composite
def choices(draw):
    """A full matrix, a value of the setting, and the stages that it means."""
    tasks = draw(st.integers(2, 8))
    row = st.lists(st.integers(0, 100), min_size=tasks, max_size=tasks)
    step, counts = draw(st.integers(2, 9)), draw(st.lists(st.integers(1, tasks), min_size=1))
    meanings = [("last", []), (f"every:{step}", [n * step for n in range(1, 9)]), (counts, counts)]
    value, named = draw(st.sampled_from(meanings))
    chosen = [done for done in range(1, tasks + 1) if done in named or done == tasks]
    return draw(st.lists(row, min_size=tasks, max_size=tasks)), value, chosen


@given(choices())
def test_metrics_rest_on_the_chosen_stages_and_the_diagonal(choice):
    full, value, chosen = choice
    assert whole_stages(spelt(value), len(full)) == chosen
    sparse = [
        [cell if i == j or i + 1 in chosen else None for j, cell in enumerate(row)]
        for i, row in enumerate(full)
    ]
    assert metrics.final_accuracy(sparse) == pytest.approx(sum(full[-1]) / len(full))
    earlier = range(len(full) - 1)
    assert metrics.backward_transfer(sparse) == fmean(full[-1][j] - full[j][j] for j in earlier)
    means = [sum(full[done - 1][:done]) / done for done in chosen]
    assert metrics.average_accuracy(sparse, chosen) == pytest.approx(fmean(means))
    best = [max([full[j][j], *(full[done - 1][j] for done in chosen[:-1] if done > j)]) for j in earlier]
    assert metrics.forgetting(sparse) == fmean(best[j] - full[-1][j] for j in earlier)
    assert metrics.forgetting(sparse) <= metrics.forgetting(full)


@pytest.mark.parametrize("runner", KINDS)
def test_a_sparse_run_is_the_full_one_where_it_is_scored(request, runner, tmp_path, capsys):
    run = request.getfixturevalue(runner)
    full = run(KINDS[runner], {"eval_every": 3})
    assert full.whole_stages is None and "score_after" in full.neutral_settings
    for value, chosen in {"last": [3], "1": [1, 3], "every:2": [2, 3]}.items():
        sparse = run(KINDS[runner], {"eval_every": 3, "score_after": value})
        assert (sparse.training_loss, sparse.stages) == (full.training_loss, full.stages)
        assert (sparse.whole_stages, contradictions(sparse)) == (chosen, [])
        assert sparse.cost.tokens_scored < full.cost.tokens_scored
        for name in full.matrices:
            expected = full.matrix(name)
            for stage in full.stages:
                if stage.step or stage.tasks_done not in (0, *chosen):
                    latest = full.tasks[stage.tasks_done - (not stage.step)]
                    left_out = [task for task in full.tasks if task != latest and task in expected]
                    expected.loc[stage.name, left_out] = None
            assert sparse.matrix(name).equals(expected)
        found, exact = (run.metrics.model_dump(exclude_none=True) for run in (sparse, full))
        same = exact.keys() - {"avg_acc", "fm", "fm_bpb", "task_aware"}
        assert {key: found[key] for key in same} == {key: exact[key] for key in same}
        ends = [f"after {task}" for task in full.tasks]
        cells = (full.matrix() if "fm" in found else -full.matrix("bits_per_byte")).loc[ends].to_numpy()
        first_best = max(cells[0, 0], cells[1, 0]) if 2 in chosen else cells[0, 0]
        lost = (first_best - cells[2, 0] + cells[1, 1] - cells[2, 1]) / 2
        assert found.get("fm", found.get("fm_bpb")) == pytest.approx(lost)
        if "avg_acc" in found:
            assert found["avg_acc"] == pytest.approx(fmean(cells[n - 1, :n].mean() for n in chosen))

    assert len(boards_of(map(read_entry, (tmp_path / "runs").glob("*/result.json")))) == 4
    status, out, _ = call(capsys, "compare", sparse.path, full.path)
    assert status == 0 and "score_after every:2" in out and out.count("only after tasks 2 and 3") == 1
    page = clbench.report(sparse, output=tmp_path / "page.html", show_text=True).read_text()
    assert "only after tasks 2 and 3" in page
    assert ("has no bar for that" in page) == (runner != "run_labelled")
    assert ("AvgAcc counts only" in page) == (runner != "run_language")


@pytest.mark.parametrize("runner", KINDS)
def test_a_resumed_or_continued_run_ends_as_an_unbroken_one(request, runner, tmp_path):
    run, stops = request.getfixturevalue(runner), []

    class Stopping(Strategy):
        def batch(self, rows, ctx):
            if (ctx.task.index, ctx.step) in stops:
                raise KeyboardInterrupt(stops.pop())
            return rows

    settings = LAST | {"eval_every": 3}
    unbroken = run(Stopping, settings, out=tmp_path / "unbroken")
    earlier = run(Stopping, settings, tasks=unbroken.tasks[:2], keep_checkpoint=True)
    stops.append((2, 1))
    with pytest.raises(KeyboardInterrupt):
        run(Stopping, continue_from=earlier.path.parent, checkpoint_minutes=0)
    continued = run(Stopping, continue_from=earlier.path.parent)
    assert (continued.scores, continued.metrics) == (unbroken.scores, unbroken.metrics)
    assert (continued.whole_stages, continued.path.parent.name) == ([3], unbroken.path.parent.name)
    assert contradictions(continued) == []
    with pytest.raises(UserError, match="differs in score_after"):
        run(Stopping, {"score_after": "each"}, continue_from=earlier.path.parent)


def test_the_printed_result_says_what_it_rests_on(corpora, tiny, tmp_path, capsys, monkeypatch):
    sent = []
    monkeypatch.setattr(Trackers, "send", lambda _, values: sent.extend(values))
    flags = ["--strategy", "cpt", "--stream", corpora, "--model", tiny("gpt2"), "--out", tmp_path]
    status, out, _ = call(capsys, "run", *flags, *set_flags(SMALL | LAST))
    assert status == 0 and "all tasks were scored only after the last task" in out
    assert [sent.count(f"perplexity/{name}") for name in ("farm", "sea", "sky", "general")] == [3, 3, 2, 4]


def test_the_rate_is_chosen_as_without_the_setting(tiny, tmp_path):
    for topic in ("farm", "sea", "sky", "town", "general"):
        write_jsonl(tmp_path / f"texts/{topic}.jsonl", [{"text": text} for text in sentences(topic, 60)])
    sizes = {"max_length": 24, "train_size": 4, "eval_size": 2}
    arguments = {"model": tiny("gpt2"), "out": tmp_path / "runs", "quiet": True, "keep_checkpoint": False}
    sparse, full = (
        clbench.run("cpt", tmp_path / "texts", settings=sizes | more, **arguments)
        for more in ({"score_after": [4, 2]}, {})
    )
    assert sparse.rate_trials and sparse.rate_trials == full.rate_trials
    assert sparse.training_loss == full.training_loss and "score_after=2,4" in sparse.command


def test_one_choice_has_one_spelling():
    assert {spelt(value) for value in ("50, 9,50", [9, 50], ("50", "9"))} == {"9,50"}
    assert [spelt(value) for value in (7, " Last", "every:1")] == ["7", "last", "each"]


@pytest.mark.parametrize("value", ["", "0", "-1", "1.5", "1,", "often", "every:0", "2,last", [], None, True])
def test_a_bad_value_is_refused(run_language, value):
    with pytest.raises(UserError, match=r"score_after.*each, last, every:N"):
        run_language("cpt", {"score_after": value})


def test_a_stage_beyond_the_stream_is_refused(run_language):
    with pytest.raises(UserError, match="names task 4, but the run ends with task 3"):
        run_language("cpt", {"score_after": "2,4"})


def test_a_ranked_boards_rows_are_scored_in_full(labelled, tiny, tmp_path):
    runs = [{"seed": seed, "order": ["a", "b"]} for seed in (1, 2)]
    board = {"stream": str(labelled), "model": str(tiny("bert")), "trials": 1, "runs": runs}
    board["settings"] = {"max_length": 24}
    (file := tmp_path / "board.yaml").write_text(json.dumps(board))
    with pytest.raises(UserError, match="scored in full"):
        clbench.submit(file, "finetune", settings=LAST, out=tmp_path, quiet=True)
    file.write_text(json.dumps(board | {"settings": LAST}))
    with pytest.raises(UserError, match="Unknown size 'score_after'"):
        find_board(file)


def test_a_result_cannot_misstate_what_it_rests_on(tmp_path):
    file = classified(tmp_path, "finetune", {"a": "10", "b": "01", "c": "11"})
    stored = json.loads(file.read_text())
    file.write_text(json.dumps(stored | {"whole_stages": [1, 2, 3]}))
    assert contradictions(clbench.load_result(file)) == [
        "whole_stages is [1, 2, 3], but settings.score_after gives null or missing"
    ]
    del stored["scores"][1]["a"]
    for stages, cause in ((None, "do not cover"), ([2, 3], "do not cover"), ([], "do not end with")):
        file.write_text(json.dumps(stored | {"whole_stages": stages}))
        with pytest.raises(UserError, match=cause):
            clbench.load_result(file)
