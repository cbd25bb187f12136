import tracemalloc
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import UserError
from clbench.data.rows import Row
from clbench.data.selection import fingerprint, select
from clbench.data.sources import Source
from clbench.data.streams import find_stream
from clbench.protocol.kinds import CLASSIFICATION, LANGUAGE_MODELLING
from clbench.protocol.settings import RunSettings
from helpers import write_jsonl


def settings(**changes):
    preset = {key: value for key, value in LANGUAGE_MODELLING.presets["quick"].items() if key != "model"}
    return RunSettings(**preset | {"train_size": "all", "eval_size": "all"} | changes)


def choose(train, test=None, notes=None, **changes):
    kind = CLASSIFICATION if train[0].label else LANGUAGE_MODELLING
    source = Source("task", "files", lambda _: train, test and (lambda _: test), frozenset(kind.columns))
    return select(source, settings(**changes), kind, [] if notes is None else notes)


def texts(rows):
    return [row.text for row in rows]


def numbered(count, label="", start=0):
    return [Row(f"text {label} {i}", label=label) for i in range(start, start + count)]


@given(st.lists(st.integers(0, 40), min_size=5).filter(lambda numbers: len(set(numbers)) > 2), st.randoms())
def test_splits_share_no_text_and_lose_none_in_any_row_order(numbers, random):
    rows = [Row(f"text {number}") for number in numbers]
    chosen, tuning = choose(rows), choose(rows, eval_split="validation")
    assert texts(chosen.train) == texts(tuning.train)
    assert sorted(texts([*chosen.train, *chosen.eval, *tuning.eval])) == sorted(set(texts(rows)))
    random.shuffle(rows)
    assert fingerprint([choose(rows)]) == fingerprint([chosen])


def test_repeats_in_another_case_are_kept_once_and_disputed_texts_not_at_all():
    rows, notes = numbered(30, "a"), []
    repeats = [row._replace(text=f" {row.text.upper()}") for row in rows]
    chosen = choose(rows + repeats + [row._replace(label="b") for row in rows[:10]], notes=notes)
    assert {*chosen.train, *chosen.eval} < set(rows[10:])
    assert "30 whose text has conflicting labels, 20 that repeat" in notes[0]


def test_supplied_splits_that_overlap_are_reported_and_parted():
    notes = []
    chosen = choose(numbered(20), numbered(5, start=17), notes)
    assert len(chosen.eval) == 5
    assert not set(chosen.train) & set(chosen.eval)
    assert "overlap in 3 texts" in notes[0]


def test_a_cap_on_a_sorted_file_takes_every_class_in_proportion():
    chosen = choose(numbered(50, "negative") + numbered(50, "positive"), train_size=20)
    assert Counter(row.label for row in chosen.train) == {"negative": 10, "positive": 10}
    chosen = choose(numbered(300, "common") + numbered(100, "less") + numbered(1, "rare"), train_size=21)
    assert Counter(row.label for row in chosen.train) == {"common": 15, "less": 5, "rare": 1}


def test_a_larger_cap_only_adds_rows():
    small, large = (choose(numbered(100), train_size=size) for size in (10, 30))
    assert texts(small.train) == texts(large.train)[:10]
    assert texts(small.eval) == texts(large.eval)


def test_hidden_labels_are_dropped_with_a_count():
    notes = []
    chosen = choose(numbered(10, "0"), numbered(3, "-1") + numbered(2, "1"), notes)
    assert len(chosen.eval) == 2
    assert "3 without a label" in notes[0]
    with pytest.raises(UserError, match=r"test split is empty.*3 without a label"):
        choose(numbered(10, "0"), numbered(3, "-1"))


def test_a_total_row_is_pointed_out():
    notes = []
    choose([*numbered(10, "0"), *numbered(10, "1"), Row("Total", label="10")], notes=notes)
    assert notes == [
        "Task 'task', train split: these labels have one row each, as a typo or a total would: ['10']."
    ]


def test_the_fingerprint_follows_the_content():
    rows = numbered(10)
    retitled = [row._replace(title="new") for row in rows]
    assert len({fingerprint([choose(version)]) for version in (rows, rows[1:], retitled)}) == 3


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("cap", [10, "all"])
def test_a_corpus_is_never_held_in_memory(tmp_path, suffix, cap):
    rows = [{"text": f"{i} " + "x" * 5000} for i in range(4000)]
    path = tmp_path / f"big{suffix}"
    write_jsonl(path, rows) if suffix == ".jsonl" else pq.write_table(pa.Table.from_pylist(rows), path)
    tracemalloc.start()
    (source,) = find_stream(str(path), []).open(None, [], [])
    chosen = select(source, settings(train_size=cap), LANGUAGE_MODELLING, [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(chosen.train) == (10 if cap == 10 else 3240)
    assert peak < 5e6  # The text is 20 MB.
