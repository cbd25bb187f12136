"""Commands replace no file of the user's, and show and share none of the user's text unasked."""

import os
import shutil
from pathlib import Path

import pytest

import clbench
from clbench.reporting.pages import document
from clbench.results.answers import read_answers
from clbench.results.store import save_result
from clbench.results.submission import Submission, TuningTrial
from clbench.results.worst import read_worst
from helpers import call, set_flags
from made_up import classified, submitted

HITS = {"a": "1111", "b": "1010"}
# How every page of version 0.1.0 begins.
RELEASED_PAGE = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="viewport" '
    'content="width=device-width, initial-scale=1"><meta http-equiv="Content-Security-Policy" '
    'content="default-src &#39;none&#39;; img-src data:; style-src &#39;unsafe-inline&#39;; '
    'script-src &#39;sha256-x&#39;"><link rel="icon" href="data:,"><title>clbench: old</title>'
)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture(autouse=True)
def undrawn_charts(monkeypatch):
    """Drawing takes most of a page's time. A chart's data stands in for it."""
    monkeypatch.setattr(document, "_svg", lambda chart: chart.to_json(validate=False))


def is_private(path):
    return not path.stat().st_mode & 0o077


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def export(capsys, runs, site, *flags):
    return call(capsys, "leaderboard", runs, "--no-shipped", "--export", site, *flags)


@pytest.mark.parametrize(
    "content",
    ["<h1>My thesis</h1>", "<!doctype html>\n<title>clbench: my notes</title>", f"Mine: {RELEASED_PAGE}"],
)
def test_a_report_replaces_no_page_of_the_users(capsys, tmp_path, content):
    run, thesis, link = classified(tmp_path, "mine", HITS), tmp_path / "thesis.html", tmp_path / "link.html"
    thesis.write_text(content)
    link.symlink_to(thesis)
    for output in (thesis, link):
        status, _, error = call(capsys, "report", run, "--output", output)
        assert (status, "clbench did not write it" in error, output.read_text()) == (2, True, content)


@pytest.mark.parametrize("content", ["", RELEASED_PAGE, RELEASED_PAGE.replace("\n", "\r\n")])
def test_a_report_replaces_its_own_pages(tmp_path, content):
    output = tmp_path / "report.html"
    output.write_text(content)
    for name in ("first", "second"):
        assert (
            f"With {name} on" in clbench.report(classified(tmp_path, name, HITS), output=output).read_text()
        )


def test_a_site_loses_the_pages_of_rows_that_left_it_and_nothing_else(capsys, tmp_path):
    runs, site = tmp_path / "runs", tmp_path / "site"
    submitted(runs / "public", "ewc", [(1, HITS), (2, HITS)])
    own = submitted(runs / "own", "secret+größe", [(1, HITS), (2, HITS)])
    export(capsys, runs / "public", site)
    clbench.report(own[0], output=site / "report.html")
    (site / "run-notes-abc123.html").write_text("Mine.")
    before = contents(site)
    export(capsys, runs, site)
    assert len(contents(site).keys() - before.keys()) == 3  # Two views of the row, and its method.
    assert export(capsys, runs / "public", site)[0] == 0
    assert contents(site).keys() == before.keys()
    assert [name for name, text in contents(site).items() if "secret" in text] == ["report.html"]

    next(site.glob("method-*")).write_text("Mine too.")
    before = contents(site)
    status, _, error = export(capsys, runs, site)
    assert (status, "clbench did not write it" in error, contents(site)) == (2, True, before)


def test_answers_stay_out_of_pages_and_away_from_other_users(run_chats, capsys, tmp_path):
    result = run_chats("replay", tasks="farm", keep_checkpoint=True)
    folder = result.path.parent
    stored = [folder / "answers.jsonl", folder / "checkpoint/state.json", *folder.rglob("*.safetensors")]
    cached = list(Path(os.environ["CLBENCH_CACHE_DIR"]).rglob("*"))
    assert cached and [path for path in stored + cached if not is_private(path)] == []
    assert not is_private(result.path)

    result.submission = Submission(board="own", row="replay", trials=[TuningTrial(settings={}, score=1)])
    save_result(result, folder)
    prompt = next(read_answers(folder)).messages[-1]["content"]
    pages = tmp_path / "pages"
    for flags, quoting in ((["--show-text"], ["report", "run"]), ([], [])):
        assert export(capsys, folder, pages, *flags)[0] == 0
        assert call(capsys, "report", folder, "--output", pages / "report-1.html", *flags)[0] == 0
        files = sorted(pages.iterdir())
        found = [file for file in files if prompt in file.read_text() or "cow barn" in file.read_text()]
        assert [file.name.partition("-")[0] for file in found] == quoting
        assert list(filter(is_private, files)) == found


def test_labels_stay_out_of_a_report(tmp_path):
    run = classified(tmp_path, "mine", HITS, notes=["These labels have one row each: ['Jo Bloggs']."])
    for show_text in (False, True):
        page = clbench.report(run, output=tmp_path / "report.html", show_text=show_text).read_text()
        assert ("a yes" in page, "Jo Bloggs" in page) == (show_text, show_text)


def test_a_measurement_shows_texts_only_when_asked(capsys, monkeypatch, tiny, corpora, tmp_path):
    monkeypatch.setenv("COLUMNS", "300")
    stream = shutil.copytree(corpora, tmp_path / "texts", ignore=shutil.ignore_patterns("farm*", "sky*"))
    words = ["measure", tiny("gpt2"), tiny("gpt2", initializer_range=0.5), "--stream", stream]
    words += ["--out", tmp_path / "out", *set_flags({"max_length": 24, "eval_size": 4})]
    printed = {
        flags: call(capsys, *words, *flags.split())[1:]
        for flags in ("", "--json", "--show-text", "--json --show-text")
    }
    (folder,) = (tmp_path / "out").iterdir()
    openings = [" ".join(worst.text.split()[:4]) for worst in read_worst(folder)]

    def quotes(output):
        return any(opening in output for opening in openings)

    assert {flags: tuple(map(quotes, outputs)) for flags, outputs in printed.items()} == {
        "": (False, False),
        "--json": (False, False),
        "--show-text": (True, False),
        "--json --show-text": (False, True),
    }
    assert is_private(folder / "worst.jsonl")
    for show_text in (False, True):
        page = clbench.report(folder, output=tmp_path / "report.html", show_text=show_text)
        assert quotes(page.read_text()) == show_text
