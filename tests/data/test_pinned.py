"""Files by address and hash, against a server on this machine; and rows out of nested JSON or lines."""

import hashlib
import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from clbench import UserError
from clbench.data import download
from clbench.data.rows import Row
from clbench.data.streams import find_stream
from clbench.reporting.board import boards_of
from clbench.reporting.entry import read_entry
from helpers import SHARED_DATA, SMALL, Bench, call, needs_real_data, sentences, write_jsonl

BODY = "".join(
    json.dumps({"text": t, "label": k}) + "\n" for k in ("farm", "sea") for t in sentences(k, 40)
).encode()
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def server(monkeypatch):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(404 if "absent" in self.path else 200)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write(BODY[:100] if "broken" in self.path else BODY)

        def log_message(self, *_): ...

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", asked
        running.shutdown()


def stream_file(folder, *tasks, **keys):
    (folder / "stream.yaml").write_text(
        json.dumps({"tasks": [{"name": "a"} | task for task in tasks], **keys})
    )
    return folder / "stream.yaml"


def rows(folder, task, data_dirs=()):
    (source,) = find_stream(str(stream_file(folder, task)), []).open(None, data_dirs, [])
    return list(source.train(None))


def test_a_file_is_fetched_once_and_shares_a_board_with_its_local_copy(server, tmp_path, run_labelled):
    address, asked = server
    stream = stream_file(
        tmp_path, {"train": {"url": f"{address}/lab/my%20data.jsonl", "sha256": SHA256.upper()}}
    )
    (tmp_path / "copy/lab").mkdir(parents=True)
    (tmp_path / "copy/lab/my data.jsonl").write_bytes(BODY)
    local = run_labelled("lda", stream=stream, seed=0, data_dir=tmp_path / "copy")
    assert asked == []
    fetched = [run_labelled("lda", stream=stream, seed=seed) for seed in (1, 2)]
    (board,) = boards_of(read_entry(result.path) for result in (local, *fetched))
    assert (len(asked), len(board.rows[0].entries), local.data_origins) == (1, 3, {"a": "pinned"})


@pytest.mark.parametrize(
    ("name", "sha256", "cause"),
    [
        ("absent", SHA256, "404"),
        ("broken", SHA256, "Cannot fetch"),
        ("whole", "0" * 64, "not the file that the stream pins"),
    ],
)
def test_a_failed_download_gives_one_message_and_leaves_nothing(
    server, tmp_path, monkeypatch, name, sha256, cause
):
    monkeypatch.setattr(download, "ATTEMPTS", 1)
    with pytest.raises(UserError, match=cause):
        rows(tmp_path, {"train": {"url": f"{server[0]}/{name}.jsonl", "sha256": sha256}})
    assert not [path for path in Path(os.environ["CLBENCH_CACHE_DIR"]).rglob("*") if path.is_file()]


def test_a_damaged_copy_is_fetched_again_but_never_in_place_of_a_data_folder(server, tmp_path):
    address, asked = server
    task = {"train": {"url": f"{address}/a.jsonl", "sha256": SHA256}}
    first = rows(tmp_path, task)
    next(Path(os.environ["CLBENCH_CACHE_DIR"]).rglob("a.jsonl")).write_bytes(BODY[:-80])
    assert (rows(tmp_path, task), len(asked)) == (first, 2)
    with pytest.raises(UserError, match=r"a\.jsonl is not in the data folder"):
        rows(tmp_path, task, [tmp_path])
    (tmp_path / "a.jsonl").write_bytes(BODY + b"\n")
    with pytest.raises(UserError, match="not the file that the stream pins"):
        rows(tmp_path, task, [tmp_path])
    assert len(asked) == 2


@pytest.mark.parametrize(
    ("name", "content", "file", "keys"),
    [
        (
            "a.json",
            '{"val": [], "train": [["007", "x"], ["b c", "y"]]}',
            {"rows": "train[*].{text: [0], label: [1]}"},
            {},
        ),
        (
            "a.json",
            '{"1": {"T": ["007"], "Label": "x"}, "2": {"T": ["b", "c"], "Label": "y"}}',
            {"rows": "*.{text: join(' ', T), label: Label}"},
            {},
        ),
        (
            "a.jsonl",
            '{"d": {"text": "007", "label": "x"}}\n{"d": [{"text": "b c", "label": "y"}]}',
            {"rows": "d"},
            {},
        ),
        (
            "a.train",
            "X:k 007\r\n\r\nY:m b c  \r\n",
            {"format": "TXT"},
            {"pattern": r"(?P<Label>\w):\w (?P<text>.+)"},
        ),
        ("a.csv", "text,label\nQ: 007,x\nQ: b c,y", {}, {"pattern": "Q: (?P<text>.+)"}),
    ],
)
def test_rows_out_of_nested_json_and_out_of_lines(tmp_path, name, content, file, keys):
    (tmp_path / name).write_bytes(content.encode())
    assert rows(tmp_path, {"train": {"path": name} | file} | keys) == [
        Row("007", label="x"),
        Row("b c", label="y"),
    ]


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"train": {"url": "https://example.org/a.json"}}, "`url` and `sha256`"),
        ({"train": {"url": "file:///etc/a.json", "sha256": SHA256}}, "url"),
        ({"train": {"url": "https://example.org/%2e%2e/a.json", "sha256": SHA256}}, "may not contain"),
        ({"train": {"path": "a.json", "rows": "train[["}}, "not a JMESPath"),
        ({"train": {"path": "a.json", "rows": "trian"}}, "finds nothing"),
        ({"train": {"path": "a.json", "rows": "join(' ', train)"}}, "`rows` fails"),
        ({"train": {"path": "a.json", "format": "txt", "rows": "train"}}, "out of JSON"),
        (
            {"train": "a.json", "pattern": "(?P<label>.) (?P<text>.+)"},
            "record 2: `pattern` does not match 'none'",
        ),
        ({"train": "a.json", "pattern": "(.) (.+)"}, "names no column"),
        ({"train": "a.json", "pattern": "(?P<text>"}, "not a regular expression"),
    ],
)
def test_faults_are_named(tmp_path, task, cause):
    (tmp_path / "a.json").write_text('{"train": [{"text": "1 one"}, {"text": "none"}]}')
    with pytest.raises(UserError, match=cause):
        rows(tmp_path, task, [tmp_path])


def test_only_the_pool_is_replayed_and_it_is_never_scored(tmp_path, corpora, tiny):
    def bench(topic):
        write_jsonl(tmp_path / "pool.jsonl", [{"text": text} for text in sentences(topic, 40)])
        tasks = [{"name": name, "train": str(corpora / f"{name}.jsonl")} for name in ("farm", "general")]
        return Bench(
            "replay",
            stream_file(tmp_path, *tasks, {"role": "replay", "train": "pool.jsonl"}),
            tiny("gpt2"),
            **SMALL,
        )

    town = bench("town")
    replayed = {
        word
        for window in town.kind.general_text()
        for word in town.model.tokenizer.decode(window.tokens, skip_special_tokens=True).split()
    }
    assert replayed == {word for text in sentences("town", 40) for word in text.split()}
    assert list(town.plan.data.sizes) == ["farm", "general"]
    assert town.plan.data.fingerprint != bench("forest").plan.data.fingerprint


def test_the_list_gives_credit_and_terms(capsys):
    assert any("Urbizu" in line and "CC BY-NC-SA" in line for line in call(capsys, "list")[1].splitlines())


@needs_real_data
@pytest.mark.parametrize(
    ("stream", "task", "count", "first"),
    [
        ("shift", "biomedicine", 1000, "Programmed cell death (PCD) is"),
        ("mixed-pinned", "sst2", 6920, "a stirring , funny"),
        ("mixed-pinned", "ag-news", 4000, "Intel Seen Readying New Wi-Fi Chips (Reuters) R"),
        ("mixed-pinned", "trec", 5452, "How did serfdom"),
        ("glue-pinned", "mnli", 3000, "You are not being rude."),
        ("clinc150-pinned", "clinc-1", 1500, ""),
    ],
)
def test_the_built_in_streams_read_their_files(stream, task, count, first):
    (source,) = find_stream(stream, []).open([task], [SHARED_DATA / "pinned"], [])
    found = list(source.train(None))
    assert (len(found), found[0].text[: len(first)], source.origin) == (count, first, "pinned")
