"""Every page in Chromium, served by the real command."""

import csv
import io
import json
import shutil

import psutil
import pytest
from playwright.sync_api import expect

from clbench.results.store import shipped_results
from made_up import HOSTILE, classified, modelled, submitted

pytestmark = pytest.mark.xdist_group("browser")

FORMULA = "=1+1"
PROBE = {"rows": 2, "metrics": {"acc": {"value": 0.5, "stderr": 0.5, "per_row": [0, 1]}}}


@pytest.fixture(scope="module")
def with_shipped(serve, tmp_path_factory):
    """As after `make run`."""
    home = tmp_path_factory.mktemp("home")
    own = next(file for file in shipped_results() if file.parent.name.startswith("domains-cpt-seed42"))
    shutil.copytree(own.parent, home / "runs" / own.parent.name)
    return serve(home)


@pytest.fixture(scope="module")
def own_only(serve, tmp_path_factory):
    """Awkward names, a broken file, and scores that the tests know."""
    runs, late = (
        tmp_path_factory.mktemp("own"),
        {"finished_at": "2030-01-01T00:00:00+00:00", "stream": HOSTILE},
    )
    for seed, wrong in enumerate((2, 4, 6)):
        hits = {HOSTILE: "0" * wrong + "1" * (50 - wrong), "b": "1" * 50}
        classified(runs, HOSTILE, hits, seed, traits={"stores_examples": True}, **late)
    poor, good = {HOSTILE: "0" * 40 + "1" * 10, "b": "1" * 50}, {HOSTILE: "1" * 50, "b": "1" * 50}
    classified(runs, FORMULA, poor, aware=good, cost={"tokens_processed": 100}, **late)
    classified(runs, "all-data", good, traits={"rereads_tasks": True}, **late)
    probes = {
        "probes": {stage: {"piqa": PROBE} for stage in ("base model", f"after {HOSTILE}")},
        "probe_fingerprints": {"piqa": "0"},
        "data_origins": dict.fromkeys([HOSTILE, "general", "piqa"], "files"),
    }
    modelled(runs, "plain", {HOSTILE: [1.0, 1.0], "general": [6.0, 6.0]}, **probes)
    (runs / "**cut**").mkdir()
    (runs / "**cut**" / "result.json").write_text('{"schema": 1')
    return serve(runs, ".", "--no-shipped")


def column(page, number, table=0):
    """A data frame is a canvas, with a table inside for screen readers."""
    return page.get_by_test_id("stDataFrame").nth(table).locator(f"tbody td:nth-child({number})")


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).click()
    return started.value.path().read_text("utf-8-sig")


def choose(page, label, option):
    page.get_by_role("combobox", name=label, exact=True).click()
    page.get_by_role("option", name=option).first.click()


def drawn(page, count):
    """The charts, once so many have marks."""
    charts = page.get_by_test_id("stVegaLiteChart").filter(has=page.locator("svg .role-mark"))
    expect(charts).to_have_count(count)
    return charts


def test_an_own_run_stands_among_the_shipped_ones(page, with_shipped):
    page.goto(with_shipped.url)
    expect(page.get_by_text("learns government → code → news")).to_be_visible()
    expect(column(page, 2).filter(has_text="(yours)")).to_have_text(["cpt (yours)"])
    assert {"cpt", "anchor"} <= set(column(page, 2).all_text_contents())
    expect(column(page, 1, table=1).filter(has_text="base model")).to_have_count(1)

    choose(page, "Board", "mixed · all-MiniLM")
    expect(page.get_by_text("Measured on local samples")).to_be_visible()
    expect(page.get_by_text("The shipped rows are not repeatable")).to_be_visible()
    page.get_by_role("link", name="Trade-offs").click()
    expect(drawn(page, 3).first).to_contain_text("experts")  # The board is kept from page to page.
    listening = [
        c.laddr.ip for c in psutil.Process(with_shipped.pid).net_connections() if c.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]


def test_papers_on_a_phone_in_the_dark(page, with_shipped):
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{with_shipped.url}/papers")
    expect(page.get_by_text("AvgAcc / FA / FM of 89.2 / 84.6 / 5.4")).to_be_attached()
    expect(page.get_by_role("listitem").filter(has_text="dlepm literal=true:")).to_contain_text(
        "on mixed (local samples)"
    )
    expect(page.get_by_text("The paper's GPU is an A100")).to_be_attached()
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")


def test_a_board_keeps_names_as_text_and_names_a_broken_file(page, own_only):
    page.goto(own_only.url)
    expect(column(page, 2)).to_have_text([HOSTILE, FORMULA])
    assert [list(map(float, column(page, n).all_text_contents())) for n in (1, 3, 5)] == [
        [1, 2],
        [96, 60],
        [3, 1],
    ]
    expect(column(page, 1, table=1)).to_have_text(["all-data"])
    expect(page.get_by_text(f"learns {HOSTILE} → b")).to_be_visible()
    expect(page.get_by_text("**cut**/result.json is not whole")).to_be_visible()
    rows = list(csv.DictReader(io.StringIO(download(page, "CSV"))))
    assert [row["Strategy"] for row in rows] == [HOSTILE, f"'{FORMULA}", "all-data"]
    latex = download(page, "LaTeX")
    assert "\\input" not in latex and "96.0 $\\pm$ 5.0" in latex


def test_a_link_restores_the_view_and_the_filters(page, own_only):
    page.goto(own_only.url)
    page.get_by_text("task-aware", exact=True).click()
    expect(column(page, 2)).to_have_text([FORMULA, HOSTILE])
    page.get_by_text("Filters", exact=True).click()
    page.get_by_text("stores data", exact=True).filter(visible=True).first.click()
    expect(column(page, 2)).to_have_text([FORMULA])
    page.get_by_role("button", name="Link").click()
    link = page.get_by_test_id("stCode").filter(has_text="without=")
    page.goto(link.inner_text().strip())
    expect(column(page, 2)).to_have_text([FORMULA])
    assert float(column(page, 3).text_content()) == 100

    page.goto(column(page, 14).text_content())
    expect(page.get_by_test_id("stCode")).to_contain_text(f"--strategy {FORMULA}")
    expect(page.get_by_test_id("stMetricValue").first).to_have_text("100.0")


def test_back_restores_the_view_and_a_stale_link_says_so(page, own_only):
    page.goto(own_only.url)
    page.wait_for_url(lambda url: "view=task-agnostic" in url)
    page.get_by_text("task-aware", exact=True).click()
    page.wait_for_url(lambda url: "view=task-aware" in url)
    expect(column(page, 2)).to_have_text([FORMULA, HOSTILE])
    page.go_back()
    expect(column(page, 2)).to_have_text([HOSTILE, FORMULA])
    page.goto(f"{own_only.url}/compare?a=gone")
    expect(page.get_by_text("choice of “A” is not among these results")).to_be_visible()


def test_trade_offs_name_the_front(page, own_only):
    page.goto(f"{own_only.url}/tradeoffs")
    expect(drawn(page, 3).first).to_contain_text(FORMULA)
    fronts = [HOSTILE, f"{FORMULA}, {HOSTILE}", HOSTILE]
    expect(page.get_by_text("On the front:")).to_have_text([f"On the front: {front}" for front in fronts])


def test_a_run_of_each_kind(page, own_only):
    page.goto(f"{own_only.url}/run?seed=2")
    matrix, _, routing, features, _ = drawn(page, 5).all()
    expect(matrix).to_contain_text("88.0")
    expect(routing).to_contain_text("100%")
    expect(features.locator(".role-mark path")).to_have_count(100)
    expect(page.get_by_test_id("stCode")).to_contain_text("--seed 2")

    choose(page, "Board", "tiny-gpt2")
    expect(page.get_by_role("heading", name="Loss by token position")).to_be_visible()
    expect(drawn(page, 4).first).to_contain_text("403.4")
    page.get_by_role("heading", name="Probes").scroll_into_view_if_needed()
    expect(column(page, 2)).to_have_text(["base model", f"after {HOSTILE}"])


def test_compare_goes_task_by_task(page, own_only):
    page.goto(f"{own_only.url}/compare")
    expect(
        page.get_by_text(f"{HOSTILE} is better than {FORMULA}: their FA differs by 36.0 ±")
    ).to_be_visible()
    expect(column(page, 6)).to_have_text([HOSTILE, "cannot tell", HOSTILE])
    drawn(page, 1)
    assert "1 row has one seed" in download(page, "Markdown")
    choose(page, "B", "all-data")
    expect(page.get_by_text("all-data cannot be told apart")).to_be_visible()


def test_a_ranked_board_and_two_runs_with_one_seed(page, serve, tmp_path):
    runs = [(1, {"a": "1100", "b": "1111"}), (1, {"b": "1100", "a": "1100"})]
    for file in submitted(tmp_path, "entered", runs):
        content = json.loads(file.read_text())
        del content["matrices"]["routing"]
        for predictions in content["scores"][-1].values():
            predictions["routing"] = None
        file.write_text(json.dumps(content))
    classified(tmp_path, "stray", runs[0][1], rows="same", origin="pinned")
    url = serve(tmp_path, ".", "--no-shipped").url
    page.goto(url)
    expect(page.get_by_text("Each submitted row had 3 tuning trials")).to_be_visible()
    expect(column(page, 2)).to_have_text(["entered"])
    expect(column(page, 1, table=1)).to_have_text(["stray"])
    assert next(csv.DictReader(io.StringIO(download(page, "CSV"))))["Order SD"] == "17.67767"

    page.goto(f"{url}/run")
    expect(page.get_by_test_id("stMetricValue").first).to_have_text("75.0")
    choose(page, "Seed and order", "1 · b → a")
    expect(page.get_by_test_id("stMetricValue").first).to_have_text("50.0")
    expect(page.get_by_text("no experts or prompts to choose among")).to_be_visible()


def test_with_no_runs_it_says_how_to_make_one_and_then_shows_it(page, serve, tmp_path):
    (tmp_path / "my runs").mkdir()
    page.goto(serve(tmp_path, "my runs", "--no-shipped").url)
    expect(page.get_by_test_id("stCode")).to_contain_text("--stream domains --out 'my runs'")
    classified(tmp_path / "my runs", "first", {"a": "10"})
    page.reload()
    expect(column(page, 2)).to_have_text(["first"])
