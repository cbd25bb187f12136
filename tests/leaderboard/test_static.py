"""Reports and exported pages, opened as files in Chromium, and a downloaded table in TeX."""

import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect
from visitor import PHONE, column, copied, download, drawn, overlapping, records, verdict

import clbench
from clbench.reporting.measurement import measurement_sentences
from clbench.results.advice import Advice, Choice, Point, Trial, save_advice
from clbench.results.baseline import changes
from helpers import call
from made_up import HOSTILE, classified, modelled, submitted

pytestmark = pytest.mark.xdist_group("browser")

SCRIPT = "</script></style></title><script>alert(1)</script>\x01"
RIGHT, HALF = "1" * 40, "10" * 20


def open_report(page, tmp_path, *runs):
    page.context.set_offline(True)
    page.goto(clbench.report(*runs, output=tmp_path / "out" / "report.html").as_uri())


def advice(folder, recommends):
    run = clbench.load_result(
        modelled(folder.parent / "scored", "cpt", {"a": [1.0, 1.1], "general": [5.0, 5.05]})
    )
    points = [Point(scale=s, domain_ppl=100 - 40 * s, general_rise=0.04 * s) for s in (0.5, 1)]
    trials = [
        Trial(strategy="cpt", settings={"lr": 0.1}, state="stopped", seconds=1, stopped_rise=2.5),
        Trial(
            strategy=HOSTILE, settings={}, state="finished", seconds=2, points=points, limit=0.02, scale=0.5
        ),
    ]
    choice = Choice(
        trial=1,
        strategy=HOSTILE,
        settings={},
        command="clbench run --strategy mine+budget",
        scale=0.5,
        domain_ppl=81,
        base_domain_ppl=100,
        general_ppl=51,
        base_general_ppl=50,
        changes=changes(run),
    )
    content = Advice(
        **run.model_dump(include={"kind", "stream", "model", "tasks", "general", "data_fingerprint"}),
        budget=0.03,
        command="clbench advise --budget 3%",
        strategies=[HOSTILE],
        plain_strategy="cpt",
        trial_size=None,
        base_domain_ppl=100,
        recommended=choice if recommends else None,
        trials=trials if recommends else trials[:1],
        notes=[],
        versions={},
        hardware={},
    )
    folder.mkdir()
    save_advice(content, folder)
    return folder


def test_a_runs_report_keeps_names_as_text_and_prints(page, tmp_path):
    run = modelled(tmp_path, HOSTILE, {SCRIPT: [1.0, 1.0], "general": [6.0, 6.0]}, stream=SCRIPT)
    open_report(page, tmp_path, clbench.load_result(run))
    expect(verdict(page)).to_contain_text(
        f"With {HOSTILE} on {SCRIPT}, perplexity on the domains fell by 98.2%"
    )
    assert page.locator("script").count() == 1 and page.locator("img").count() == 0
    assert [overlapping(chart) for chart in drawn(page, 5).all()] == [[]] * 5
    assert copied(page, "Copy") == clbench.load_result(run).command
    for medium, size in {"screen": PHONE, "print": {"width": 700, "height": 1000}}.items():
        page.emulate_media(media=medium)
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        boxes = [chart.bounding_box() for chart in drawn(page, 5).all()]
        assert max(box["x"] + box["width"] for box in boxes) <= size["width"]
    expect(page.get_by_role("button")).to_have_count(0)


def test_a_comparisons_report_and_its_table_in_tex(page, tmp_path):
    for seed in (1, 2):
        classified(tmp_path / "runs", HOSTILE, {"z": RIGHT, "a": RIGHT}, seed)
        classified(tmp_path / "runs", "[b]_50%&é", {"z": HALF, "a": RIGHT}, seed)
    open_report(page, tmp_path, tmp_path / "runs")
    expect(verdict(page).first).to_have_text(f"{HOSTILE} (FA 100.0 ± 0.0) ranks first of 2.")
    expect(column(page, 1, table=1)).to_have_text(["z", "a", "all (FA)"])
    assert [row["FA"] for row in records(download(page, "CSV", "link")[1])] == ["100.0", "75.0", "50.0"]
    latex = download(page, "LaTeX", "link")[1]
    if not shutil.which("pdflatex"):
        pytest.skip("TeX is not installed")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{latex}\\end{{document}}", "utf-8")
    words = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "paper.tex"]
    compiled = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0 and "Overfull" not in compiled.stdout, compiled.stdout


def test_a_measurements_report(page, tmp_path, measurement):
    open_report(page, tmp_path, measurement)
    expect(verdict(page)).to_have_text(measurement_sentences(measurement)[0])
    expect(page.locator(".caution")).to_contain_text("OVER the budget of 3%")
    expect(drawn(page, 3).last).to_contain_text("farm")
    expect(page.get_by_role("heading", name="The texts that got worst")).to_be_visible()
    expect(page.locator("pre")).to_have_text(measurement.command)


def test_the_report_of_advice_with_and_without_a_recommendation(page, tmp_path):
    open_report(page, tmp_path, advice(tmp_path / "some", True), advice(tmp_path / "none", False))
    expect(verdict(page)).to_contain_text(
        [f"Train with {HOSTILE}: on test rows", "Nothing that was tried learns"]
    )
    expect(drawn(page, 2).first).to_contain_text("recommended")
    assert copied(page, "Copy") == "clbench run --strategy mine+budget"
    expect(column(page, 6, table=2)).to_have_text(["+250.0%", "+2.00%"])


def test_exported_pages_lead_from_the_verdict_to_a_run(page, capsys, tmp_path):
    submitted(tmp_path / "runs", "ewc", [(seed, {"a": RIGHT, "b": RIGHT}) for seed in (1, 2)])
    aware = {"a": "1110" * 10, "b": RIGHT}
    submitted(tmp_path / "runs", "../up", [(seed, {"a": HALF, "b": RIGHT}) for seed in (1, 2)], aware=aware)
    site = tmp_path / "site"
    assert call(capsys, "leaderboard", tmp_path / "runs", "--no-shipped", "--export", site)[0] == 0
    linked = {name for file in site.iterdir() for name in re.findall(r'href="([^":]+)"', file.read_text())}
    assert linked == {file.name for file in site.iterdir()}
    page.goto((site / "index.html").as_uri())
    page.get_by_role("group", name="old data").get_by_role("link", name="Yes").click()
    expect(page.locator("[aria-current]")).to_have_text(["Classification", "Yes", "No"])
    expect(verdict(page)).to_contain_text("Try ewc")
    for view, score in enumerate(["75.0", "87.5"]):
        page.get_by_role("link", name="contest", exact=True).first.click()
        page.get_by_role("link", name="../up", exact=True).nth(view).click()
        expect(verdict(page)).to_contain_text(f"ends at {score} of 100")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["report", "missing"], "missing does not exist"),
        (["report", "empty"], "empty holds no finished run"),
        (["report", "runs", "--output", "runs"], "ends in .html"),
        (["report", "runs", "--output", "advice.json/a.html"], "advice.json"),
        (["report", "advice.json"], "is not clbench's advice"),
        (["report", "changed.json"], "contradicts itself"),
        (["leaderboard", "runs", "--no-shipped", "--export", "site"], "No ranked board has a row"),
    ],
)
def test_what_cannot_be_written_is_one_line_and_no_file(capsys, monkeypatch, tmp_path, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "advice.json").write_text("{}")
    content = json.loads(classified(tmp_path / "runs", "mine", {"a": HALF, "b": RIGHT}).read_text())
    content["metrics"]["fm"] = 0
    (tmp_path / "changed.json").write_text(json.dumps(content))
    status, _, err = call(capsys, *words)
    assert status == 2 and cause in err and len(err.splitlines()) == 1
    assert list(tmp_path.rglob("*.html")) == []
