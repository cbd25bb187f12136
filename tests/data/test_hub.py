import datasets
import pytest
import transformers

from clbench import UserError
from clbench.data import selection
from clbench.data.hub import HubSplit, hub_refusal
from clbench.data.spec import TaskSpec
from helpers import call, sentences
from stand_in_hub import serving

STREAM = """
tasks:
  - {name: a, hub: lab/plain, revision: refs/convert/parquet, test: test}
  - {name: b, hub: lab/suite, config: second, test: validation, columns: {text: sentence}, labels: {0: Night}}
"""
CARD = b"""---
configs:
- config_name: first
  data_files: [{split: train, path: first/train.parquet}]
- config_name: second
  data_files:
  - {split: train, path: second/train.parquet}
  - {split: validation, path: second/validation.parquet}
---
"""


def write_split(path, column, topics, rows):
    """Grouped by label, with the labels' names in the file, as on the hub."""
    columns = {
        column: [text for topic in topics for text in sentences(topic, 60)[rows]],
        "label": [label for label in range(len(topics)) for _ in range(60)[rows]],
    }
    features = datasets.Features(
        {column: datasets.Value("string"), "label": datasets.ClassLabel(names=topics)}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict(columns, features).to_parquet(path)


@pytest.fixture
def copy(tmp_path):
    """A stream over two data sets, and a local copy of each in a folder of its own."""
    for split, rows in {"train": slice(50), "test": slice(50, 60)}.items():
        write_split(tmp_path / f"one/lab/plain/{split}.parquet", "text", ["farm", "sea"], rows)
        name = split.replace("test", "validation")
        write_split(tmp_path / f"two/lab/suite/second/{name}.parquet", "sentence", ["sky", "town"], rows)
    (tmp_path / "stream.yaml").write_text(STREAM)
    return {"stream": tmp_path / "stream.yaml", "data_dir": [tmp_path / "one", tmp_path / "two"]}


def test_the_hub_and_a_local_copy_give_the_same_run(copy, reach, run_labelled, tmp_path):
    plain = {f"default/{file.name}": file.read_bytes() for file in tmp_path.glob("one/*/*/*.parquet")}
    suite = {f"second/{file.name}": file.read_bytes() for file in tmp_path.glob("two/*/*/*/*.parquet")}
    repositories = {
        ("lab/plain", "main"): {"plain.py": b"raise SystemExit"},
        ("lab/plain", "refs/convert/parquet"): plain,
        ("lab/suite", "main"): suite
        | {"README.md": CARD, "first/train.parquet": plain["default/test.parquet"]},
    }
    with serving(repositories) as address:
        reach(address)
        from_hub = run_labelled("lda", stream=copy["stream"])
    local = run_labelled("lda", **copy, out=tmp_path / "local")
    assert from_hub.classes == local.classes == ["farm", "sea", "night", "town"]
    assert from_hub.data_fingerprint == local.data_fingerprint
    assert from_hub.matrices == local.matrices
    assert (from_hub.data_origins["a"], local.data_origins["a"]) == ("hub", "data-dir")


@pytest.mark.parametrize(
    ("stream", "advice"), [("mixed", ["--data-dir", "topics"]), ("topics", ["all-MiniLM-L6-v2", "--model"])]
)
def test_a_hub_without_the_data_or_model_gives_one_message(reach, capsys, stream, advice):
    with serving({}) as address:
        reach(address)
        status, _, err = call(capsys, "run", "--strategy", "lda", "--stream", stream)
    assert status == 2
    assert all(words in err for words in advice), err


@pytest.mark.parametrize("denial", [(401, "Please log in."), (403, "Your request awaits a review.")])
def test_a_gated_data_set_gives_the_hubs_reason_and_how_to_log_in(reach, denial):
    with serving({("lab/closed", "main"): {"README.md": CARD}}, gated={"lab/closed": denial}) as address:
        reach(address)
        with pytest.raises(UserError, match=f'lab/closed.*"{denial[1]}".*hf auth login'):
            HubSplit(TaskSpec(name="a", hub="lab/closed"), "train", [])
        with pytest.raises(UserError, match="does not serve it"):
            HubSplit(TaskSpec(name="a", hub="lab/absent"), "train", [])


def test_a_gated_model_gives_the_hubs_reason(reach, run_language):
    with serving({}, gated={"lab/closed": (403, "You are not on the list.")}) as address:
        reach(address)
        with pytest.raises(UserError, match=r"lab/closed.*You are not on the list.*hf auth login"):
            run_language("cpt", model="lab/closed")


def test_the_reason_is_found_in_transformers_error(reach):
    with serving({}, gated={"lab/closed": (403, "You are not on the list.")}) as address:
        reach(address)
        with pytest.raises(OSError) as gated:
            transformers.AutoConfig.from_pretrained("lab/closed")
        with pytest.raises(OSError) as absent:
            transformers.AutoConfig.from_pretrained("lab/absent")
    assert '"You are not on the list."' in hub_refusal(gated.value)
    assert hub_refusal(absent.value) is None


def test_a_data_folder_never_falls_back_to_the_hub(copy, run_labelled, monkeypatch):
    monkeypatch.setenv("CLBENCH_DATA_DIR", str(copy["data_dir"][0]))
    with pytest.raises(UserError, match=r"lab/suite/second/train\.parquet is not in the data folder"):
        run_labelled("lda", stream=copy["stream"])


def test_the_hub_is_never_replaced_by_a_folder_of_the_same_name(copy, run_labelled, monkeypatch):
    monkeypatch.chdir(copy["data_dir"][0])
    with pytest.raises(UserError, match="hides the hub's data set"):
        run_labelled("lda", stream=copy["stream"])


def test_the_sample_of_a_large_sorted_split_has_every_class(copy, run_labelled, monkeypatch):
    monkeypatch.setattr(selection, "HUB_SAMPLE", 20)
    result = run_labelled("lda", {"train_size": 10, "eval_size": "all", "eval_split": "validation"}, **copy)
    assert len(result.classes) == 4
    assert result.data["a"].eval_examples <= 4  # A tenth of each class of the 20, not of all 100.
