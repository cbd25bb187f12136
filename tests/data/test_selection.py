import hashlib
import tracemalloc
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import UserError
from clbench.config.kinds import CLASSIFICATION, LANGUAGE_MODELLING
from clbench.config.settings import RunSettings
from clbench.data.class_split import split_by_class
from clbench.data.labels import Labeller
from clbench.data.rows import Row
from clbench.data.selection import fingerprint, select, select_together
from clbench.data.sources import Source
from clbench.data.spec import TaskSpec
from clbench.data.streams import find_stream
from helpers import write_jsonl


def settings(**changes):
    preset = {key: value for key, value in LANGUAGE_MODELLING.presets["quick"].items() if key != "model"}
    return RunSettings(**preset | {"train_size": "all", "eval_size": "all"} | changes)


def source_of(train, test=None, name="task"):
    return Source(name, "files", lambda _: train, test and (lambda _: test), frozenset(Row._fields))


def choose(train, test=None, notes=None, **changes):
    kind = CLASSIFICATION if train[0].label else LANGUAGE_MODELLING
    return select(source_of(train, test), settings(**changes), kind, [] if notes is None else notes)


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


@given(
    st.lists(st.integers(0, 50), min_size=2, max_size=3),
    st.sampled_from([3, 15, "all"]),
    st.sampled_from(["test", "validation"]),
)
def test_tasks_lose_just_the_training_rows_that_others_score(starts, cap, split):
    rows = [[Row(f"text {i}", label=f"{t}/{i % 3}") for i in range(n, n + 40)] for t, n in enumerate(starts)]
    sizes, notes = {"train_size": cap, "eval_size": 4, "eval_split": split}, []
    sources = [source_of(task) for task in rows]
    together, _ = select_together(sources, [], settings(**sizes), CLASSIFICATION, notes)
    scored = {row.text for task in together for row in task.eval}
    for chosen, task in zip(together, rows, strict=True):
        alone = choose(task, **sizes)
        leaked = scored & set(texts(alone.train))
        assert list(chosen.eval) == list(alone.eval)
        assert not scored & set(texts(chosen.train))
        assert set(texts(alone.train)) - set(texts(chosen.train)) == leaked
        assert cap == "all" or len(chosen.train) == cap
        assert leaked or fingerprint([chosen]) == fingerprint([alone])
    assert any("scored elsewhere" in note for note in notes) == any(task.left_out for task in together)


def test_neither_a_task_nor_replayed_general_text_holds_what_the_other_scores():
    law_test, probe_test, notes = numbered(7, start=100), numbered(5, start=200), []
    shouted = [Row(row.text.upper()) for row in probe_test]
    law = source_of(shouted + law_test[:1] + numbered(1), law_test, "law")
    general = source_of(law_test, probe_test, "general")
    (task,), (probe,) = select_together([law], [general], settings(), LANGUAGE_MODELLING, notes)
    assert (texts(task.train), texts(probe.train)) == (texts(numbered(1)), [])
    # One row of each had been withheld for validation.
    assert notes[1:] == [
        "Task 'law': texts that are scored elsewhere were left out of training, 4 in 'general'.",
        "The general text 'general': texts that are scored elsewhere were left out of training, 6 in 'law'.",
    ]


def test_a_probe_is_not_validated_on_texts_that_a_task_trains_on():
    general = source_of(numbered(200), numbered(5, start=900), "general")
    _, (alone,) = select_together([], [general], settings(), LANGUAGE_MODELLING, [])
    withheld = list(alone.validation(200))
    law = source_of(withheld[:8], numbered(5, start=800), "law")
    (task,), (probe,) = select_together([law], [general], settings(), LANGUAGE_MODELLING, [])
    assert len(task.train) > 0
    assert set(probe.validation(200)) == set(withheld) - set(task.train)


def test_tasks_that_ask_different_things_of_the_same_texts_lose_nothing():
    def task(name, classes):
        rows = [Row(f"text {i}", label=f"{name} {i % classes}") for i in range(60)]
        return source_of(rows[:50], rows[50:], name)

    tasks, notes = [task("mood", 2), task("topic", 3)], []
    together, _ = select_together(tasks, [], settings(), CLASSIFICATION, notes)
    assert fingerprint(together) == fingerprint(select(t, settings(), CLASSIFICATION, []) for t in tasks)
    assert notes == []


def test_a_task_that_is_anothers_test_split_is_refused():
    tasks = [
        source_of(numbered(20), numbered(5, start=50), "a"),
        source_of(numbered(9, "b"), numbered(20), "b"),
    ]
    with pytest.raises(UserError, match=r"'a': every training text is scored elsewhere.*18 in 'b'"):
        select_together(tasks, [], settings(), LANGUAGE_MODELLING, [])


@pytest.mark.parametrize("other", ["0.50", ".500", "0,50", "+0.5", "5e-1"])
def test_spellings_of_one_number_are_one_class(other):
    notes, rest = [], numbered(20, "0.25")
    rows = numbered(20, "0.5") + rest
    mixed = [row._replace(label=other) for row in rows[:10]] + rows[10:]
    assert {row.label for row in choose(mixed, notes=notes).train} == {"0.25", "0.5"}
    assert texts(choose(mixed).train) == texts(choose(rows).train)
    assert len(notes) == 1 and "one class" in notes[0]
    parts = split_by_class(source_of(rows, numbered(2, other) + rest[:2]), ["a", "b"])
    assert (
        sorted((len(list(part.train(None))), len(list(part.test(None)))) for part in parts) == [(20, 2)] * 2
    )


def test_a_label_keeps_its_only_spelling_and_codes_stay_apart():
    labels = {"0.50", "7", "007", "1" * 30, "1" * 29 + "2"}
    assert {row.label for row in choose([row for c in labels for row in numbered(5, c)]).train} == labels


def test_a_stream_file_names_a_number_in_any_spelling_and_can_keep_two_apart():
    labels = {"0.5": "half", "3.1": "old", "3.10": "new"}
    labeller = Labeller(TaskSpec(name="a", train="a.csv", labels=labels, skip=["0.2"]))
    assert [labeller.name(cell, []) for cell in ("0.50", "3.1", "3.10", "0.20")] == [
        "half",
        "old",
        "new",
        None,
    ]
    assert labeller.unused() == []


def test_classes_beyond_a_cap_are_counted():
    rows, notes = [row for label in range(1000) for row in numbered(3, f"class {label}")], []
    chosen = choose(rows, notes=notes, train_size=900, eval_size=400)
    assert [len({row.label for row in split}) for split in (chosen.train, chosen.eval)] == [900, 400]
    assert notes == [
        "Task 'task': with train_size=900, 100 of its 1000 classes are not trained.",
        "Task 'task': with eval_size=400, 600 of its 1000 classes are not scored.",
    ]


@pytest.mark.parametrize(
    "later",
    [numbered(10, "a"), numbered(30, "a")[::-1], [row._replace(label="b") for row in numbered(30, "a")]],
    ids=["shrunk", "reordered", "relabelled"],
)
def test_data_that_changes_between_two_readings_is_refused(later):
    versions = [numbered(30, "a")]
    source = Source("task", "files", lambda _: versions.pop() if versions else later, None, frozenset())
    with pytest.raises(UserError, match="changed while it was being read"):
        select(source, settings(), CLASSIFICATION, [])


@given(st.text(" \n\x1c\xa0aΣßİ", max_size=12), st.text(" b", max_size=3), st.sampled_from([1, 8000]))
def test_the_key_is_the_hash_of_the_words_however_long_the_text(text, pair, repeats):
    words = " ".join(f"{text * repeats}\0{pair}".casefold().split())
    assert Row(text * repeats, pair=pair).key() == int(hashlib.sha256(words.encode()).hexdigest()[:16], 16)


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
