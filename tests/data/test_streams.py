import pytest

from clbench import UserError
from clbench.data import embedded
from clbench.data.streams import built_in_streams, find_stream
from helpers import SHARED_DATA, needs_real_data, write_jsonl


def folder_with(root, *files):
    for file in files:
        write_jsonl(root / file, [{"text": file}])
    return str(root)


def stream_file(folder, text):
    (folder / "mine.yaml").write_text(text)
    return find_stream(str(folder / "mine.yaml"), [])


def test_subfolders_and_files_are_tasks_in_name_order(tmp_path):
    notes = []
    files = ["t10.jsonl", "T2/train-1.jsonl", "T2/train-2.jsonl", "T2/Test.jsonl", "t1.jsonl", "README.txt"]
    stream = find_stream(folder_with(tmp_path, *files, ".hidden.jsonl", "~$t1.csv", "x.pdf"), notes)
    assert stream.spec.task_names() == ["t1", "T2", "t10"]
    (source,) = stream.open(["t2"], [], notes)
    assert [row.text for row in source.train(None)] == ["T2/train-1.jsonl", "T2/train-2.jsonl"]
    assert [row.text for row in source.test(None)] == ["T2/Test.jsonl"]
    assert len(notes) == 2 and "x.pdf was not used" in notes[0]


def test_a_test_file_never_becomes_a_task(tmp_path):
    files = ["train.txt", "test.txt", "general.txt", "law_train.txt", "law_test.txt"]
    tasks = find_stream(folder_with(tmp_path / "news", *files), []).spec.tasks
    assert [(task.name, task.train, task.test) for task in tasks] == [
        ("general", ["general.txt"], []),
        ("law", ["law_train.txt"], ["law_test.txt"]),
        ("news", ["train.txt"], ["test.txt"]),
    ]


def test_patterns_reach_any_depth_with_either_slash(tmp_path):
    folder_with(tmp_path, "d/a.jsonl", "d/e/f/b.jsonl")
    (source,) = stream_file(tmp_path, "tasks: [{name: a, train: d\\**\\*.jsonl}]").open(None, [], [])
    assert [row.text for row in source.train(None)] == ["d/a.jsonl", "d/e/f/b.jsonl"]


def test_a_folder_of_splits_is_one_task(tmp_path):
    (task,) = find_stream(folder_with(tmp_path / "law", "train.jsonl", "dev.jsonl"), []).spec.tasks
    assert (task.name, task.train, task.test) == ("law", ["train.jsonl"], ["dev.jsonl"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "holds no subfolder and no file"),
        (["a/test.jsonl"], "no training file has the same name"),
        (["a/train.jsonl", "a/train.json"], "several formats"),
        (["a.jsonl", "A.json"], "several formats"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        find_stream(folder_with(tmp_path, *files), [])


def test_yaml_values_stay_as_typed(tmp_path):
    text = "Version: 1.10\nTasks:\n- &a {Name: no, train: a.csv}\n- {<<: *a, name:\u00a0007}"
    text += "\n- {<<: *a, name: 2024-01-01}"
    spec = stream_file(tmp_path, text).spec
    assert (spec.name, spec.version, spec.task_names()) == ("mine", "1.10", ["no", "007", "2024-01-01"])


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("tasks: [{name: a, trian: a.csv}]", "Did you mean 'train'"),
        ("tasks: [{name: a}]", "needs one of"),
        ("tasks:\n\t- name: a", "line 2.*not tabs"),
        ("tasks: []\ntasks: []", "line 2: 'tasks' is repeated"),
        ("schema: 2\ntasks: []", "has schema 2"),
        ("tasks: [{name: a, train: a, encoding: elvish}]", "not a known text encoding"),
        ("tasks: [{name: a, embedded: wikipedia}]\npresets: {quik: {}}", "Did you mean 'quick'"),
        ("tasks: !!python/object/apply:os.getcwd []", "invalid YAML"),
        (ALIAS_BOMB, "over the limit"),
        ("[" * 5000, "over the limit"),
    ],
    ids=range(11),
)
def test_a_faulty_stream_file_is_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        stream_file(tmp_path, text)


def labels_by_task(stream, notes=None):
    sources = stream.open(None, [], [] if notes is None else notes)
    return {source.name: [row.label for row in source.train(None)] for source in sources}


def test_labels_are_renamed_and_filtered(tmp_path):
    labels = ["Pos.", " ｐos", 1.0, "1e+00", "neg", "spam"]
    write_jsonl(tmp_path / "a.jsonl", [{"text": "t", "label": label} for label in labels])
    notes = []
    stream = stream_file(
        tmp_path,
        "tasks:\n- {name: a, train: a.jsonl, labels: {1: pos, ngative: neg}, skip: spam}\n"
        "- {name: b, train: a.jsonl, only: [1, Spam]}",
    )
    assert labels_by_task(stream, notes) == {
        "a": ["pos", "pos", "pos", "pos", "neg"],
        "b": ["1", "1", "spam"],
    }
    assert notes == ["Task 'a': no training row has the label ngative."]


def test_one_file_splits_into_tasks_by_class(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": f"t{i}", "label": i % 5} for i in range(20)])
    tasks = labels_by_task(stream_file(tmp_path, "tasks: [{name: a, train: a.jsonl, split_by_class: 2}]"))
    assert {name: len(set(labels)) for name, labels in tasks.items()} == {"a-1": 3, "a-2": 2}
    assert sorted(tasks["a-1"] + tasks["a-2"]) == sorted("01234" * 4)
    with pytest.raises(UserError, match="5 classes, too few for 6 tasks"):
        labels_by_task(stream_file(tmp_path, "tasks: [{name: a, train: a.jsonl, split_by_class: 6}]"))


@pytest.mark.parametrize("name", embedded.CORPORA)
def test_embedded_text_has_its_hash_and_two_splits(name):
    splits = embedded.load_embedded(name)
    assert len(splits["train"]) > 200 and len(splits["test"]) > 50


def test_embedded_text_from_the_cache_is_the_same(monkeypatch, tmp_path):
    monkeypatch.setenv("CLBENCH_CACHE_DIR", str(tmp_path))
    first = embedded.load_embedded.__wrapped__("lee-news")
    monkeypatch.setitem(embedded.CORPORA, "lee-news", (None, *embedded.CORPORA["lee-news"][1:]))
    assert embedded.load_embedded.__wrapped__("lee-news") == first == embedded.load_embedded("lee-news")


def test_changed_embedded_text_is_refused(monkeypatch):
    build, package, expected = embedded.CORPORA["lee-news"]
    monkeypatch.setitem(embedded.CORPORA, "edited", (lambda root: list(build(root))[1:], package, expected))
    with pytest.raises(UserError, match=f"not {expected}. Reinstall"):
        embedded.load_embedded("edited")


@needs_real_data
@pytest.mark.parametrize(
    ("name", "classes"),
    {
        "mixed": 12,
        "sentiment": 2,
        "nli": 3,
        "glue": 11,
        "five-datasets": 32,
        "banking77": 77,
        "clinc150": 150,
    }.items(),
)
def test_hub_streams_have_their_classes(name, classes):
    sources = find_stream(name, []).open(None, [SHARED_DATA / "hub"], [])
    for split in ("train", "test"):
        labels = {row.label for source in sources for row in getattr(source, split)(None)} - {"-1"}
        assert len({name for label in labels for name in label.split("\n")}) == classes


def test_built_in_streams_are_named_after_their_files():
    assert [find_stream(name, []).spec.name for name in built_in_streams()] == list(built_in_streams())
