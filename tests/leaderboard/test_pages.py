"""Every page in Chromium, served by the real command."""

import json
import re
import shutil

import psutil
import pytest
from delayed_replies import DelayedReplies
from playwright.sync_api import expect
from visitor import PHONE, choose, column, copied, download, drawn, overlapping, records, verdict

from clbench.reporting.measurement import measurement_sentences
from clbench.results.store import shipped_results
from made_up import HOSTILE, classified, modelled, submitted

pytestmark = pytest.mark.xdist_group("browser")

FORMULA = "=1+1"
LONG = "a-strategy-with-a-very-long-name-that-must-be-shown-to-its-end"
GENERAL_NAME = {"rows": 2, "metrics": {"acc": {"value": 0.5, "stderr": 0.5, "per_row": [0, 1]}}}
GUESS = "commonest class"
ROWS = [HOSTILE, FORMULA, "all-data", GUESS]


@pytest.fixture(scope="module")
def with_shipped(serve, tmp_path_factory):
    """As after `make run`."""
    home = tmp_path_factory.mktemp("home")
    own = next(file for file in shipped_results() if file.parent.name.startswith("domains-cpt-seed42"))
    shutil.copytree(own.parent, home / "runs" / own.parent.name)
    return serve(home)


@pytest.fixture(scope="module")
def own_only(serve, tmp_path_factory):
    """Awkward names, a broken file, and scores that the tests know. It opens on the board of `ROWS`."""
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
        "probes": {stage: {"piqa": GENERAL_NAME} for stage in ("base model", f"after {HOSTILE}")},
        "probe_fingerprints": {"piqa": "0"},
        "data_origins": dict.fromkeys([HOSTILE, "general", "piqa"], "files"),
        "curves": {HOSTILE: {"loss": {1: 0.9, 2: 0.3}, "penalty": {1: 0.1, 2: 0.2}, "drift": {2: 7}}},
    }
    modelled(runs, LONG, {HOSTILE: [1.0, 1.0], "general": [6.0, 6.0]}, **probes)

    orders = [(1, {"z": "1100", "a": "1111"}), (1, {"a": "1100", "z": "1100"})]
    traits = {"steers_by_probes": True, "plain_model": False}
    for file in submitted(runs, "ewc", orders, traits=traits) + submitted(runs, "twin", orders):
        content = json.loads(file.read_text())
        del content["matrices"]["routing"]
        for predictions in content["scores"][-1].values():
            predictions["routing"] = None
        file.write_text(json.dumps(content))
    classified(runs, "stray", orders[0][1], rows="same", origin="pinned")

    (runs / "**cut**").mkdir()
    (runs / "**cut**" / "result.json").write_text('{"schema": 1')
    return serve(runs, ".", "--no-shipped")


def test_an_own_run_is_pointed_to_and_stands_among_the_shipped_ones(page, with_shipped):
    page.goto(with_shipped.url)
    page.get_by_text("Your latest run is cpt (yours), seed 42").get_by_role("link", name="domains").click()
    expect(page.get_by_text("learns government → code → news")).to_be_visible()
    expect(page.locator("tr.yours td:nth-child(2)")).to_have_text(["cpt (yours)"])
    assert {"cpt", "anchor", "base model"} <= set(column(page, 2).all_text_contents())

    page.get_by_role("link", name="Trade-offs").click()
    expect(drawn(page, 1)).to_contain_text("cpt (yours)")
    choose(page, "Board", "shift · pythia-14m · ranked")
    expect(drawn(page, 1)).to_contain_text("anchor")
    assert overlapping(drawn(page, 1)) == []
    connections = psutil.Process(with_shipped.pid).net_connections()
    assert {each.laddr.ip for each in connections if each.status == "LISTEN"} == {"127.0.0.1"}

    page.set_viewport_size(PHONE)
    page.wait_for_function("[...document.querySelectorAll('svg.marks')].every(svg => svg.clientWidth < 400)")
    expect(drawn(page, 1)).to_contain_text("cpt (plain")
    assert overlapping(drawn(page, 1)) == []


def test_the_first_screen_answers_a_newcomer(page, with_shipped):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(with_shipped.url)
    expect(verdict(page)).to_contain_text("Try anchor")
    # On `shift`, general perplexity goes from 84.0 to 90.1 with anchor, and to 125.3 with cpt.
    expect(verdict(page)).to_contain_text("+7% where plain training has +49%, and it learns more")
    assert (
        copied(page, "Copy")
        == "clbench run --strategy anchor --stream my-data --model my-model --set train_size=all"
    )
    lines = page.locator(".ranked li")
    expect(lines.filter(has_text="plain training")).to_contain_text("cpt")
    expect(page.locator(".ranked .reference .name")).to_contain_text(["joint", "base model"])
    for part in (
        page.locator("h1"),
        page.locator(".questions"),
        verdict(page),
        page.locator("pre"),
        lines.last,
    ):
        expect(part).to_be_in_viewport(ratio=1)
    boxes = [point.bounding_box() for point in page.locator(".ranked .point").all()]
    places = [round(box["x"] + box["width"] / 2, 1) for box in boxes]
    assert places == sorted(places, reverse=True) and places[0] > places[-1] + 100

    steps = [
        ("Your task", "Instructions", "experts"),
        ("one plain model", "Yes", "inflora"),
        ("old data", "Yes", "derpp"),
    ]
    for question, answer, method in steps:
        page.get_by_role("group", name=question).get_by_role("link", name=answer).click()
        expect(page.locator("pre")).to_contain_text(f"--strategy {method} ")
    expect(page.locator(".ranked .faint a")).to_have_text(["experts"])
    lines.get_by_role("link", name="finetune").click()
    expect(page.locator("table").first.locator("th")).to_contain_text(["Prompt", "Reference", "after dates"])


def test_a_board_is_in_the_first_screen_and_its_names_stay_put(page, with_shipped):
    page.set_viewport_size({"width": 1100, "height": 800})
    page.goto(f"{with_shipped.url}/boards")
    choose(page, "Board", "mixed-pinned")
    expect(column(page, 2).first).to_have_text("experts")
    expect(column(page, 2).nth(9)).to_be_in_viewport()
    expect(column(page, 4).filter(has_text="Elastic weight consolidation")).to_have_count(1)
    expect(page.get_by_text("The same in every row: Runs 3, Orders 3.")).to_be_attached()
    assert "Runs" not in page.locator("th").all_text_contents()
    page.locator(".board .scroll").evaluate("box => box.scrollTo(9999, 9999)")
    expect(page.get_by_role("link", name="Strategy", exact=True)).to_be_in_viewport()
    expect(column(page, 3).first).not_to_be_in_viewport()


def test_papers_on_a_phone_lead_to_their_runs(page, with_shipped):
    page.set_viewport_size(PHONE)
    page.goto(f"{with_shipped.url}/papers")
    page.get_by_role("link", name="It learns the new domain").click()
    finding = page.get_by_role("listitem").filter(has_text="trial run")
    expect(finding).to_contain_text("perplexity just after training: cacpt 34.0, cpt 32.6. That is +4.3%")
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
    finding.get_by_role("link", name="cacpt").click()
    expect(page.locator("pre")).to_contain_text("--strategy cacpt --stream domains --preset quick --seed 42")
    expect(drawn(page, 5).first).to_contain_text(re.compile("while trained.*afterwards"))
    assert [overlapping(chart) for chart in drawn(page, 5).all()] == [[]] * 5


def test_the_first_page_leads_to_a_method_a_board_and_its_runs(page, own_only):
    page.goto(own_only.url)
    expect(verdict(page)).to_contain_text("Try twin")  # ewc is as good, but it steers by old data.
    page.get_by_role("group", name="old data").get_by_role("link", name="Yes").click()
    verdict(page).get_by_role("link", name="ewc").click()
    expect(page.locator("h1")).to_have_text("Elastic weight consolidation")
    expect(page.locator("pre")).to_contain_text("clbench run --strategy ewc --stream")
    expect(page.get_by_text("ewc.strength").first).to_be_visible()
    expect(page.get_by_text("Tuning trials of ewc on contest")).to_be_visible()

    page.get_by_role("link", name="contest").click()
    expect(verdict(page)).to_contain_text("ranks first of 2, but no row is clearly better than another")
    expect(page.get_by_text("Each submitted row had 3 tuning trials")).to_be_visible()
    expect(column(page, 2)).to_have_text(["ewc", "twin", "stray", GUESS])
    assert copied(page, "Copy") == "clbench submit --board FILE --strategy mine.py:Mine"
    assert records(download(page, "CSV")[1])[0]["Order SD"] == "17.67767"

    page.get_by_role("link", name="ewc", exact=True).click()
    expect(page.locator(".metrics dd").first).to_have_text("50.0")
    choose(page, "Seed and order", "1 · z → a")
    expect(page.locator(".metrics dd").first).to_have_text("75.0")

    page.get_by_role("link", name="Trade-offs").click()
    chart = drawn(page, 1)
    expect(page.get_by_text("beats on both axes: ewc, twin.")).to_be_visible()
    expect(chart).to_contain_text("stray (not ranked)")  # It has the best score, but only the easier order.
    for name in ("ewc", "twin"):
        chart.get_by_text(name, exact=True).hover()
        expect(page.locator("#vg-tooltip-element")).to_contain_text(name)


def test_a_board_keeps_names_as_text_and_a_download_follows_the_filter(page, own_only):
    page.goto(f"{own_only.url}/boards")
    expect(column(page, 2)).to_have_text(ROWS)
    expect(column(page, 1)).to_have_text(["1", "2", "ref.", "ref."])
    expect(column(page, 3)).to_have_text(["96.0 ± 5.0", "60.0", "100.0", "50.0"])
    expect(page.get_by_text(f"learns {HOSTILE} → b")).to_be_visible()
    expect(page.get_by_text("**cut**/result.json is not whole")).to_be_visible()
    pasted = [line.split("\t")[1] for line in copied(page, "Copy table").splitlines()]
    assert pasted == ["Strategy", HOSTILE, f"'{FORMULA}", "all-data", GUESS]

    for typed, found in {"1+1": f"'{FORMULA}", "all-d": "all-data"}.items():
        page.get_by_role("textbox", name="Strategy").fill(typed)
        expect(page.get_by_text(f"Showing 1 of 4 rows: named {typed}.")).to_be_visible()
        name, text = download(page, "CSV")
        assert [row["Strategy"] for row in records(text)] == [found]
        assert name.endswith(f"-task-agnostic-named-{typed}.csv")

    choose(page, "Board", "tiny-gpt2")
    expect(column(page, 2)).to_have_text([LONG, "base model"])
    expect(page.get_by_role("textbox", name="Strategy")).to_have_value("")


def test_a_link_and_a_download_keep_view_filter_and_order(page, own_only):
    page.goto(f"{own_only.url}/boards")
    page.get_by_text("task-aware", exact=True).click()
    expect(column(page, 2)).to_have_text([FORMULA, HOSTILE, "all-data", GUESS])
    expect(page.get_by_text("The strategy is told the task")).to_be_visible()
    choose(page, "Hide rows marked", "stores data")
    page.keyboard.press("Escape")
    expect(column(page, 2)).to_have_text([FORMULA, "all-data", GUESS])
    page.get_by_role("link", name="Strategy", exact=True).click()
    page.get_by_text("Sorted by Strategy, ascending").wait_for()
    page.get_by_role("link", name="Strategy", exact=True).click()
    expect(column(page, 2)).to_have_text([GUESS, "all-data", FORMULA])
    name, text = download(page, "Markdown")
    assert name.endswith("-task-aware-without-stores-data-by-strategy-descending.md")
    assert text.index("| all-data") < text.index(f"| {FORMULA}") and "onerror=alert(1)\\> \\*" in text
    page.goto(copied(page, "Copy link"))
    expect(column(page, 2)).to_have_text([GUESS, "all-data", FORMULA])
    expect(column(page, 3)).to_have_text(["100.0"] * 3)


def test_one_press_of_back_undoes_one_step(page, own_only):
    page.goto(f"{own_only.url}/boards")
    page.get_by_text("task-aware", exact=True).click()
    page.wait_for_url(lambda url: "view=task-aware" in url)
    expect(column(page, 2)).to_have_text([FORMULA, HOSTILE, "all-data", GUESS])
    page.get_by_role("link", name=FORMULA, exact=True).click()
    expect(page.locator("pre")).to_contain_text(f"--strategy {FORMULA}")
    expect(page.locator(".metrics dd").first).to_have_text("100.0")
    assert len(page.context.pages) == 1
    page.go_back()
    expect(column(page, 2)).to_have_text([FORMULA, HOSTILE, "all-data", GUESS])
    page.go_back()
    expect(column(page, 2)).to_have_text(ROWS)


def test_choices_reach_the_next_page_before_the_server_has_answered_them(page, own_only):
    replies = DelayedReplies(page)
    page.goto(f"{own_only.url}/boards")
    expect(column(page, 2)).to_have_text(ROWS)
    with replies.held():
        page.get_by_text("task-aware", exact=True).click()
        # Streamlit drops a choice if the change of page reaches it in the same instant.
        replies.wait_for("view=task-aware")
        choose(page, "Board", "contest")
        replies.wait_for("twin")
        page.get_by_role("link", name="Compare").click()
    expect(verdict(page)).to_contain_text("cannot be told apart")
    expect(page.get_by_role("combobox", name="Board")).to_have_value(re.compile("contest"))
    expect(page.get_by_role("radio", name="task-aware")).to_be_checked()
    page.wait_for_url(lambda url: "/compare?board=" in url and "view=task-aware" in url)


def test_a_run_of_each_kind_and_a_board_of_one_row(page, own_only):
    page.goto(f"{own_only.url}/run?seed=2")
    matrix, _, _, routing, features = drawn(page, 5).all()
    expect(matrix).to_contain_text("88.0")
    expect(routing).to_contain_text("100%")
    expect(features.locator(".role-mark path")).to_have_count(100)
    assert "--seed 2" in copied(page, "Copy")

    choose(page, "Board", "tiny-gpt2")
    expect(verdict(page)).to_contain_text(
        "domains fell by 98.2%, and perplexity on general text rose by 171.8%"
    )
    titles = ["Learned, then forgotten", "Training loss", "Penalty", "Logged: drift", "Loss by", "Probes"]
    expect(page.locator("h3")).to_contain_text(titles)
    expect(drawn(page, 7).nth(1)).to_contain_text("403.4")

    page.get_by_role("link", name="Trade-offs").click()
    choose(page, "Chart", "Score against tokens")
    chart = drawn(page, 1)
    expect(chart).to_contain_text("Tokens")
    expect(chart).to_contain_text(LONG)
    for axis in chart.locator(".role-axis-label").all():
        ticks = axis.locator("text").all_text_contents()
        assert len(set(ticks)) == len(ticks) > 1

    label = chart.locator(".role-mark text").first
    for scheme, is_bright in {"dark": True, "light": False}.items():
        page.emulate_media(color_scheme=scheme)
        expect(label).to_have_css("fill", re.compile(r"rgb\(2\d\d," if is_bright else r"rgb\(\d\d?,"))


def test_compare_goes_task_by_task_and_a_stale_link_says_so(page, own_only):
    page.goto(f"{own_only.url}/compare?a=gone")
    expect(page.get_by_text("choice of “A” is not among these results")).to_be_visible()
    expect(verdict(page)).to_contain_text(f"{HOSTILE} is better than {FORMULA}: their FA differs by 36.0 ±")
    expect(column(page, 1)).to_have_text([HOSTILE, "b", "all (FA)"])
    expect(column(page, 5)).to_have_text([HOSTILE, "cannot tell", HOSTILE])
    drawn(page, 1)
    assert "1 row has one seed" in download(page, "Markdown")[1]
    choose(page, "B", "all-data")
    expect(verdict(page)).to_contain_text("all-data cannot be told apart")


def test_real_results_that_finish_while_the_app_is_open(page, serve, tmp_path, run_chats, measurement):
    page.goto(serve(tmp_path, "--no-shipped").url)
    expect(page.get_by_text("No ranked board has a row here")).to_be_visible()
    expect(page.locator("pre")).to_have_text("clbench run --strategy cacpt --stream domains")
    run_chats("finetune", tasks="sea,farm")
    shutil.copytree(measurement.path.parent, tmp_path / "measurements" / "first")
    page.reload()
    page.get_by_role("link", name="finetune lr=0.01, seed 42").click()
    expect(verdict(page)).to_contain_text("With finetune lr=0.01 on")
    expect(page.locator("table").first.locator("th")).to_have_text(
        ["Prompt", "Reference", "base model", "after sea", "after farm"]
    )
    expect(column(page, 2)).to_have_text(["ship"] * 4)
    ticks = page.locator("svg.marks .role-axis-label").first.locator("text")
    expect(ticks.nth(1)).to_be_attached()  # Even where every score is zero.
    page.get_by_text("The latest on your model").get_by_role("link").last.click()
    expect(verdict(page)).to_have_text(measurement_sentences(measurement)[0])
    expect(column(page, 2)).to_have_text(["over", "over"])
    first = measurement.stages[1].name
    choose(page, "Checkpoint", f"{first} (over)")
    expect(page.get_by_role("heading", name=f"{first} against the base model")).to_be_visible()
