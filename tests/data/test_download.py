"""Pinned downloads from a server on this machine that misbehaves. The clock is a stand-in."""

import gzip
import hashlib
import os
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread
from types import SimpleNamespace

import pytest

from clbench import UserError
from clbench.data import download
from clbench.data.pinned import pinned_file

BODY = b'{"text": "cow barn"}\n' * 100
SHA256 = hashlib.sha256(BODY).hexdigest()
WHOLE = (200, {"Content-Length": len(BODY)}, BODY)


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept)))
    return slept


@pytest.fixture
def serve(monkeypatch, waits):
    """serve(*replies) gives the server's address. A fourth item in a reply keeps the connection open."""
    replies, ended = [], Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body, *stays_open = replies.pop(0) if len(replies) > 1 else replies[0]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)
            if stays_open:
                ended.wait()

        def log_message(self, *_): ...

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield lambda *given: replies.extend(given) or f"http://127.0.0.1:{server.server_port}"
        ended.set()
        server.shutdown()


def fetch(address):
    return pinned_file(f"{address}/a.jsonl", SHA256, [])


def refusal(address):
    with pytest.raises(UserError) as raised:
        fetch(address)
    assert not [path for path in Path(os.environ["CLBENCH_CACHE_DIR"]).rglob("*") if path.is_file()]
    assert "--data-dir" in str(raised.value) and "SHA-256" not in str(raised.value)
    return str(raised.value)


def test_it_waits_as_long_as_the_server_asks_and_starts_a_broken_download_again(serve, waits):
    in_a_minute = formatdate(time.time() + 60, usegmt=True)
    address = serve(
        (429, {"Retry-After": 7}, b""),
        (503, {"Retry-After": in_a_minute}, b""),
        (200, {"Content-Length": len(BODY)}, BODY[:50]),
        WHOLE,
    )
    path = fetch(address)
    assert (path.read_bytes(), path.stat().st_mode & 0o077) == (BODY, 0)
    assert waits == [7, pytest.approx(45, abs=15), 4]


@pytest.mark.parametrize(
    ("reply", "cause", "expected_waits"),
    [
        ((404, {}, b""), "404", []),
        ((503, {"Retry-After": "soon"}, b""), "503", [1, 2, 4]),
        ((429, {"Retry-After": 500}, b""), "limit of 15 minutes", [500]),
        ((200, {"Content-Length": 10**12}, b""), "limit of 2 GB", []),
        ((200, {}, b"\n<!DOCTYPE html><title>Blocked</title>"), "proxy", []),
    ],
)
def test_a_failure_is_named(serve, waits, reply, cause, expected_waits):
    assert (cause in refusal(serve(reply)), waits) == (True, expected_waits)


@pytest.mark.parametrize("reply", [(200, {}, BODY), (200, {"Content-Encoding": "gzip"}, gzip.compress(BODY))])
def test_the_size_limit_is_on_what_is_written(serve, monkeypatch, reply):
    address = serve(reply)
    monkeypatch.setattr(download, "MOST_BYTES", len(BODY) - 1)
    assert "over the limit" in refusal(address)
    monkeypatch.setattr(download, "MOST_BYTES", len(BODY))
    assert fetch(address).read_bytes() == BODY


def test_a_server_that_trickles_meets_the_deadline(serve, monkeypatch):
    address = serve((200, {"Content-Length": len(BODY)}, BODY[:1], "stays open"))
    monkeypatch.setattr(download.time, "monotonic", iter([0, 901]).__next__)
    assert "did not finish within the limit of 15 minutes" in refusal(address)


def test_a_server_that_falls_silent_is_asked_again(serve, monkeypatch):
    monkeypatch.setattr(download, "SILENCE_SECONDS", 0.3)
    address = serve((200, {"Content-Length": len(BODY)}, BODY[:1], "stays open"), WHOLE)
    assert fetch(address).read_bytes() == BODY


@pytest.mark.parametrize("proxy", ["{address}", "http://", "http://me:hunter/2@127.0.0.1:port"])
def test_a_fault_of_the_proxy_is_not_a_wrong_hash(serve, monkeypatch, proxy):
    address = serve((407, {}, b""))
    monkeypatch.setenv("http_proxy", proxy.format(address=address))
    message = refusal(address)
    assert "your proxy" in message and "hunter" not in message
