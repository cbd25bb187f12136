"""Folders as people lay them out give the tasks that were meant, or a message with the cause."""

import gzip
import json
import re
import subprocess
import sys

import datasets
import pytest

from clbench import UserError
from clbench.data.rows import Row
from clbench.data.streams import find_stream


def lay_out(root, files, lines=12):
    for file in files.split(", "):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        rows = [f"{file} {n}" for n in range(lines)]
        text = "\n".join(json.dumps({"text": row}) if "json" in file else row for row in rows)
        content = ("text\n" * file.endswith(".csv") + text).encode()
        (root / file).write_bytes(gzip.compress(content) if file.endswith(".gz") else content)
    return str(root)


def described(stream):
    return "; ".join(
        f"{task.name}{'*' * (task.documents == 'files')} = {' '.join(task.train)}"
        + f" | {' '.join(task.test)}" * bool(task.test)
        for task in stream.spec.tasks
    )


SHARDS = [f"law-0000{n}-of-00003.jsonl" for n in range(3)]

# The files, and then each task's training | test files. A star marks a document per file.
LAYOUTS = {
    **{
        f"train.csv, {test}": f"mine = train.csv | {test}"
        for test in (
            "test_data.csv",
            "eval.csv",
            "heldout.csv",
            "test (1).csv",
            "TestSet.csv",
            "held-out.csv",
        )
    },
    "training_data.csv, testing_data.csv": "mine = training_data.csv | testing_data.csv",
    "data.csv, test.csv": "data = data.csv | test.csv",
    "train.csv, test.csv, test (1).csv, eval.csv": "mine = train.csv | test.csv",
    "train_law.csv, test_law.csv, train_news.csv": (
        "law = train_law.csv | test_law.csv; train_news = train_news.csv"
    ),
    "law.jsonl, law_test.jsonl, news.jsonl": "law = law.jsonl | law_test.jsonl; news = news.jsonl",
    "n_train_19.csv, n_test_19.csv, n_train_20.csv, n_test_20.csv": (
        "n_19 = n_train_19.csv | n_test_19.csv; n_20 = n_train_20.csv | n_test_20.csv"
    ),
    "train1.csv, test1.csv, train2.csv, test2.csv": (
        "mine_1 = train1.csv | test1.csv; mine_2 = train2.csv | test2.csv"
    ),
    "a_train_19.csv, a_test_19.csv": "a = a_train_19.csv | a_test_19.csv",
    "train-1.csv, train-2.csv, test.csv": "mine = train-1.csv train-2.csv | test.csv",
    "train-000.csv, train-001.csv, test-000.csv, test-001.csv": (
        "mine = train-000.csv train-001.csv | test-000.csv test-001.csv"
    ),
    ", ".join(SHARDS): f"law = {' '.join(SHARDS)}",
    "shard_000.csv, shard_001.csv": "shard = shard_000.csv shard_001.csv",
    "train_10k.csv, test_1k.csv": "mine = train_10k.csv | test_1k.csv",
    "train.txt, test.txt, test (1).txt": "mine = train.txt | test.txt",
    "a/x-1-of-2.csv, a/x-2-of-2.csv": "a = a/x-1-of-2.csv a/x-2-of-2.csv",
    "train/a.csv, train/b.csv, test/c.csv": "mine = train/a.csv train/b.csv | test/c.csv",
    "train/train.csv, test/test.csv": "mine = train/train.csv | test/test.csv",
    "train/a.txt, train/b.txt, test/a.txt": "a = train/a.txt | test/a.txt; b = train/b.txt",
    "a/train/x.csv, a/val/x.csv": "a = a/train/x.csv | a/val/x.csv",
    "a/train.csv, a_test/x.csv": "a = a/train.csv | a_test/x.csv",
    "a/train.csv, a/all.csv, a/eval.csv": "a = a/train.csv | a/eval.csv",
    "dev/train.csv, ops/train.csv": "dev = dev/train.csv; ops = ops/train.csv",
    "development.csv, strength_training.csv": (
        "development = development.csv; strength_training = strength_training.csv"
    ),
    "license.jsonl, notice.csv, LICENSE.txt, README.md": "license = license.jsonl; notice = notice.csv",
    "a.csv, a.xlsx, a.csv.gz, budget.xlsx, notes.md, b.jsonl.gz": "a = a.csv; b = b.jsonl.gz",
    "train/a.txt, train/b.txt, test/d.txt": "mine* = train/a.txt train/b.txt | test/d.txt",
    "lawtrain.csv, lawtest.csv, news.csv, testnews.csv": (
        "law = lawtrain.csv | lawtest.csv; news = news.csv | testnews.csv"
    ),
    "law/data/train.csv, law/data/test.csv, law/README.md": "law = law/data/train.csv | law/data/test.csv",
    "a/en/train/0.csv, a/en/test/0.csv": "a = a/en/train/0.csv | a/en/test/0.csv",
    "a/x/law.csv, a/x/law_test.csv": "a = a/x/law.csv | a/x/law_test.csv",
    "a/training/x.csv, a/testing/x.csv, a/b.md, a/c.md, a/d.md": "a = a/training/x.csv | a/testing/x.csv",
    "a/x.csv, a/more/test.csv": "a = a/x.csv | a/more/test.csv",
    "a/law.txt, a/law_test.txt, a/law_val.txt": "a = a/law.txt | a/law_test.txt",
    "a/x.txt, a/y.txt, a/test.txt": "a = a/x.txt a/y.txt | a/test.txt",
    "a/x.md, a/dev.md, a/night_train.md": "a* = a/dev.md a/night_train.md a/x.md",
    "a/x/b.md, a/x/c.md, a/x/d.md, a/training/e.md": "a* = a/training/e.md a/x/b.md a/x/c.md a/x/d.md",
    "a.txt, b.txt, c.txt": "a = a.txt; b = b.txt; c = c.txt",
    "a.csv, x.md, y.md, z.md": "a = a.csv",
    "a/train.txt, a/test.txt, a/notes.txt": "a = a/train.txt | a/test.txt",
    "law/a.txt, law/b.txt, law/c.txt, news/all.txt": (
        "law* = law/a.txt law/b.txt law/c.txt; news = news/all.txt"
    ),
    "law/a.md, law/b.txt, law/x/c.md, law/test/d.md": "law* = law/a.md law/b.txt law/x/c.md | law/test/d.md",
    "index.md, api/testing.md, guide/x/b.md, general.txt": (
        "mine* = api/testing.md guide/x/b.md index.md; general = general.txt"
    ),
}


@pytest.mark.parametrize("files", LAYOUTS)
def test_a_layout_gives_its_tasks(tmp_path, files):
    assert described(find_stream(lay_out(tmp_path / "mine", files), [])) == LAYOUTS[files]


REFUSED = {
    "law.csv, news.csv, test.csv": "test.csv looks like a test split",
    "law.csv, driving_test.csv": "driving_test.csv looks like a test split",
    "a/train_sft-0-of-1.csv, a/train_gen-0-of-1.csv": "both look like the training split",
    "a/train.csv, a/train_old.csv": "both look like the training split",
    "a/train.csv, a/test.csv, a/old/train.csv, a/old/test.csv": "both look like the training split",
    "law_train.csv, lwa_test.csv": "lwa_test.csv looks like a test split",
    "train.csv, test.csv, test_hard.csv": "test_hard.csv looks like a test split",
    "law.csv, law_test_v2.csv": "law_test_v2.csv looks like a test split",
    "1-law.csv, 2-news.csv, law_test.csv": "law_test.csv looks like a test split",
    "law.csv, news.csv, evaluation/law.csv": "evaluation looks like a test split",
    ", ".join([*SHARDS, "law-00000-of-00003 (1).jsonl"]): "Remove the stale ones",
    "law/train.csv, test/x.csv": "test looks like a test split",
    "train.csv, heldout.csv, test_data.csv": "both look like the test split",
    ", ".join(SHARDS[::2]): "2 of the 3 shards of 'law': number 1 is missing",
    ", ".join([*SHARDS, "law-00000-of-00002.jsonl"]): "more than one export",
    ", ".join([*SHARDS, "law-00003-of-00003.jsonl"]): "more than 3 shards",
    "a/train-00000-of-00002.csv": "number 1 is missing",
}


@pytest.mark.parametrize("files", REFUSED)
def test_an_unclear_layout_is_refused(tmp_path, files):
    with pytest.raises(UserError, match=REFUSED[files]):
        find_stream(lay_out(tmp_path / "mine", files), [])


@pytest.mark.parametrize("files", [files for files, cause in REFUSED.items() if "look" in cause])
def test_the_stream_file_in_a_refusal_can_be_pasted_and_trains_on_no_test_file(tmp_path, files):
    with pytest.raises(UserError) as refusal:
        find_stream(lay_out(tmp_path, files), [])
    (tmp_path / "stream.yaml").write_text(str(refusal.value).partition("\n\n")[2])
    sources = find_stream(str(tmp_path / "stream.yaml"), []).open(None, [], [])
    trained = {row.text.split()[0] for source in sources for row in source.train(None)}
    assert trained == {file for file in files.split(", ") if not re.search("test|eval|heldout", file)}


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ("train.csv, mytest.csv", "mytest.csv is trained. If it is a test split"),
        ("law.csv, notice.txt", "notice.txt was not used"),
        ("a.txt, b.txt, c.txt", "move them into a subfolder"),
        ("a.md, b.md, c.md", "each of its 3 files is one document"),
    ],
)
def test_a_doubtful_layout_is_pointed_out(tmp_path, files, note):
    notes = []
    find_stream(lay_out(tmp_path / "mine", files), notes)
    assert note in "\n".join(notes)


def test_a_pattern_may_pick_shards_but_not_miss_one(tmp_path):
    lay_out(tmp_path, ", ".join(SHARDS))
    (tmp_path / "a.yaml").write_text("tasks: [{name: a, train: 'law-0000[01]*'}]")
    (source,) = find_stream(str(tmp_path / "a.yaml"), []).open(None, [], [])
    assert len(list(source.train(None))) == 24
    (tmp_path / SHARDS[1]).unlink()
    with pytest.raises(UserError, match="number 1 is missing"):
        find_stream(str(tmp_path / "a.yaml"), []).open(None, [], [])


@pytest.mark.parametrize("test", ["x/val/b.csv", "x/test/en/b.csv", "x/mytest.csv"])
def test_a_pattern_that_takes_in_a_test_file_is_pointed_out(tmp_path, test):
    lay_out(tmp_path, f"x/a.csv, {test}")
    (tmp_path / "a.yaml").write_text("tasks: [{name: a, train: 'x/**/*.csv'}]")
    find_stream(str(tmp_path / "a.yaml"), []).open(None, [], notes := [])
    assert f"looks like a test split: {tmp_path / test}" in notes[0]


@pytest.mark.parametrize("columns", [["text"], ["prompt", "answer"]])
def test_a_column_that_marks_test_rows_is_pointed_out(tmp_path, columns):
    rows = datasets.Dataset.from_list([dict.fromkeys(columns, "a") | {"split": "test"}])
    rows.to_parquet(tmp_path / "a.parquet")
    find_stream(str(tmp_path), []).open(None, [], notes := [])
    assert "the column 'split' was not used" in notes[0]


@pytest.mark.parametrize(("count", "body"), [(3, "A wrong.\nIt harms."), (10, "\n\n".join("abcdefghijkl"))])
def test_a_flat_folder_of_short_files_or_of_prose_is_documents(tmp_path, count, body):
    for number in range(count):
        (tmp_path / f"{number}.txt").write_text(f"# Case {number}\n{body}\n", encoding="utf-16")
    (source,) = find_stream(str(tmp_path), []).open(None, [], [])
    assert list(source.train(None)) == [Row(body, f"Case {number}") for number in range(count)]


def test_general_names_are_probes(tmp_path):
    files = "general.csv, general_test.csv, General-code/train.csv, generals.csv"
    tasks = find_stream(lay_out(tmp_path, files), []).spec.tasks
    assert {task.name: task.is_general_text for task in tasks} == {
        "general": True,
        "General-code": True,
        "generals": False,
    }


def test_what_datasets_saved_to_disk_is_read(tmp_path):
    rows = datasets.Dataset.from_dict({"text": list("abcd"), "label": [0, 1, 1, 0]})
    rows = rows.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    rows.save_to_disk(tmp_path / "one", num_shards=2)
    (tmp_path / "one" / "cache-1.arrow").write_bytes(b"")
    splits = {"train": rows, "test": rows.select([1]), "unsupervised": rows}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "splits")
    expected = [
        Row(text, label=label) for text, label in zip("abcd", ["no", "yes", "yes", "no"], strict=True)
    ]
    together = find_stream(str(tmp_path), []).open(None, [], [])
    alone = [find_stream(str(tmp_path / name), []).open(None, [], []) for name in ("one", "splits")]
    for one, split in (together, alone[0] + alone[1]):
        assert (one.name, list(one.train(None)), one.test) == ("one", expected, None)
        assert (list(split.train(None)), list(split.test(None))) == (expected, expected[1:2])


def test_a_pair_in_one_split_alone_is_refused(tmp_path):
    (tmp_path / "train.csv").write_text("text,pair,label\na,b,c")
    (tmp_path / "test.csv").write_text("text,label\na,c")
    with pytest.raises(UserError, match=r"test.csv has no 'pair' column, but .*train.csv has"):
        find_stream(str(tmp_path), []).open(None, [], [])


FAULTS_WITHOUT_TORCH = """
import sys
from clbench import cli

for command in ("run", "sweep"):
    for stream in ("a.pdf", "a.csv", "mixed"):
        sys.argv = ["clbench", command, "--strategy", "naive", "--stream", "./" + stream]
        try:
            cli.main()
        except SystemExit as stop:
            print(stop.code, "torch" in sys.modules, "datasets" in sys.modules)
"""


def test_a_faulty_file_is_reported_before_torch_is_imported(tmp_path):
    lay_out(tmp_path, "a.pdf, mixed/a.csv")
    (tmp_path / "a.csv").write_text("body\na")
    (tmp_path / "mixed" / "b.csv").write_text("text,label\na,b")
    done = subprocess.run(
        [sys.executable, "-c", FAULTS_WITHOUT_TORCH], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["2 False False"] * 6
    for cause in ("not in a format", "no 'text' column", "no label column"):
        assert " ".join(done.stderr.split()).count(cause) == 2
