import csv
import io
import os
import re
import subprocess
import sys
from functools import partial
from operator import itemgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from clbench.reporting.table import Table
from clbench.reporting.typeset import as_csv, as_latex, as_markdown
from clbench.results.store import shipped_results
from helpers import call
from made_up import HOSTILE, classified, modelled

NAMES = st.text("ab1 _*`[]()<>|\\&#$%{}~^=+-@;:,\"'!./", min_size=1).map(str.strip).filter(bool)


@pytest.fixture
def compare(tmp_path, capsys):
    classified(tmp_path, "good", {"a": "1" * 18 + "00", "b": "1" * 20})
    classified(
        tmp_path, "poor", {"a": "1" * 4 + "0" * 16, "b": "1" * 19 + "0"}, aware={"a": "1" * 20, "b": "1" * 20}
    )
    return partial(call, capsys, "compare", tmp_path)


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_every_format_has_the_same_ranks_and_scores(compare):
    columns = itemgetter("Rank", "Best rank", "Worst rank", "Strategy", "FA")
    assert list(map(columns, records(compare("--format", "CSV")[1]))) == [
        ("1", "1", "1", "good", "95.0"),
        ("2", "2", "2", "poor", "57.5"),
        ("ref.", "", "", "commonest class", "50.0"),
    ]
    for form, gap in {"terminal": " +", "markdown": r" \| ", "latex": " & "}.items():
        status, out, _ = compare("--format", form)
        assert status == 0 and re.search(gap.join(["2", "poor", "57.5", "1", "80.0"]), out)
        assert "Measured on local files" in out


def test_a_table_is_utf8_in_any_locale(compare, tmp_path):
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "clbench", "compare", tmp_path, "--format", "csv"]
    assert "FA ±95%" in subprocess.check_output(command, env=ascii_only, encoding="utf-8")


def test_the_other_view(compare):
    rows = records(compare("--format", "csv", "--view", "task-aware")[1])
    assert [(r["Strategy"], r["FA"]) for r in rows] == [
        ("poor", "100.0"),
        ("good", "95.0"),
        ("commonest class", "100.0"),
    ]


def test_a_pair_goes_task_by_task(compare):
    rows = records(compare("--pair", "poor", "good", "--format", "csv")[1])
    assert [(r["Task"], float(r["A − B"]), r["Better"]) for r in rows] == [
        ("a", -70, "good"),
        ("b", -5, "cannot tell"),
        ("all (FA)", -37.5, "good"),
    ]
    status, _, err = compare("--pair", "good", "por")
    assert status == 2 and "Did you mean 'poor'?" in err
    assert "two different rows" in compare("--pair", "good", "good")[2]


def test_an_empty_folder_is_named_and_the_rest_is_printed(compare, tmp_path):
    (tmp_path / "empty").mkdir()
    status, out, err = compare(tmp_path / "empty", "--format", "csv")
    assert (status, len(records(out))) == (2, 3) and "empty holds no finished run" in err


def test_the_best_two_rows_of_a_board_are_compared_by_example(compare, tmp_path):
    classified(tmp_path, "on-other-rows", {"a": "10", "b": "11"})
    out = compare()[1]
    assert re.findall(r"A is (\S+), B is (\S+)\.", out) == [("good", "poor")]
    assert re.findall(r"(\S+%) +(\S+%)", out) == [("0.0%", "70.0%"), ("0.0%", "5.0%"), ("0.0%", "37.5%")]


def test_a_higher_loss_is_worse_and_a_tie_counts_for_neither_row(tmp_path, capsys):
    for name, losses in {"one": [1.0, 2.0, 3.0, 4.0], "other": [0.5, 0.5, 3.0, 5.0]}.items():
        modelled(tmp_path, name, {"a": losses, "general": [3.0] * 4})
    out = call(capsys, "compare", tmp_path, "--pair", "one", "other")[1]
    assert re.findall(r"(\S+%) +(\S+%)", out) == [("50.0%", "25.0%"), ("0.0%", "0.0%"), ("25.0%", "12.5%")]


def test_both_kinds_get_a_board_and_a_broken_file_is_named(compare, tmp_path):
    modelled(tmp_path / "deeper", "plain", {"a": [1.0, 2.0], "general": [3.0, 4.0]})
    (broken := classified(tmp_path, "broken", {"a": "1"})).write_text("{")
    status, out, err = compare("--format", "csv")
    assert [(r["Strategy"], bool(r["FA"]), bool(r["Bits/byte"])) for r in records(out)] == [
        ("good", True, False),
        ("poor", True, False),
        ("commonest class", True, False),
        ("plain", False, True),
        ("base model", False, True),
    ]
    assert status == 2 and str(broken) in err


def test_an_own_run_joins_its_shipped_board_alone(capsys):
    own = next(file for file in shipped_results() if file.parent.name.startswith("domains-cpt-seed42"))
    rows = records(call(capsys, "compare", own, "--shipped", "--format", "csv")[1])
    assert {"cpt", "cpt (yours)", "anchor"} <= {r["Strategy"] for r in rows}
    assert {r["Board"] for r in rows} == {"domains · distilgpt2"}


def table(name):
    return Table(name, ["Strategy"], [[name]], values={"Strategy": [name]})


@given(NAMES | st.just(HOSTILE))
def test_a_name_stays_text_in_markdown(name):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    *_, cell, note = (t for t in parser.parse(as_markdown(table(name), f"A {name}")) if t.children)
    for token, text in ((cell, name), (note, f"A {name}")):
        assert [(child.type, child.content) for child in token.children] == [("text", text)]


@given(NAMES | st.just(HOSTILE))
def test_a_name_brings_no_command_or_special_character_into_latex(name):
    line = as_latex(table(name), "").split("\\midrule\n")[1].split(" \\\\\n")[0]
    harmless = r"\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\\[&%$#_{}]|\{[\[\]*]\}"
    rest, replaced = re.subn(harmless, "?", line)
    assert not set(rest) & set("\\{}$&#^_~%[]") and len(rest) == len(name) >= replaced


@given(NAMES | st.sampled_from(["=1+1", "\t=1", "a;=1", "\r@x"]), st.sampled_from(",;"))
def test_no_cell_of_a_csv_starts_like_a_formula(name, separator):
    text = as_csv([table(name)])
    cells = [cell for line in csv.reader(io.StringIO(text), delimiter=separator) for cell in line]
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)
    assert not name.isprintable() or records(text)[0]["Strategy"].replace("'", "") == name.replace("'", "")
