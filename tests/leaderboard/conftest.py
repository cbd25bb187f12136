import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
from playwright.sync_api import expect, sync_playwright

import clbench

# The server dies if anything in it imports torch.
WITHOUT_TORCH = """
import os, sys
sys.addaudithook(lambda event, details: event == "import" and details[0] == "torch" and os._exit(1))
from clbench.cli import main
main()
"""
QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
OWN_ADDRESSES = ("http://127.0.0.1:", "file:", "data:", "blob:")

expect.set_options(timeout=30_000)


@contextmanager
def _serving(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [sys.executable, "-c", WITHOUT_TORCH, "leaderboard", f"--port={port}", "--no-browser", *arguments]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                assert server.poll() is None
                time.sleep(0.1)
            server.url = f"http://127.0.0.1:{port}"
            yield server
        finally:
            server.kill()  # A server that is asked to stop waits for its pages, and so may never end.


@pytest.fixture(scope="module")
def serve():
    """serve(folder, *arguments) starts `clbench leaderboard` in that folder."""
    with ExitStack() as servers:
        yield lambda *arguments: servers.enter_context(_serving(*arguments))


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails its test if the page runs a name as script, shows an exception or calls another host."""
    clipboard = ["clipboard-read", "clipboard-write"]
    page, faults = browser.new_page(viewport={"width": 1600, "height": 1400}, permissions=clipboard), []
    page.set_default_timeout(30_000)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(OWN_ADDRESSES) or faults.append(request.url))
    yield page
    faults += page.get_by_test_id("stException").all_inner_texts()
    page.close()
    assert faults == []


@pytest.fixture(scope="session")
def measurement(tiny, corpora, tmp_path_factory):
    """Of a tiny model against another with the same tokenizer."""
    return clbench.measure(
        tiny("gpt2"),
        tiny("gpt2", initializer_range=0.5),
        tiny("gpt2", initializer_range=0.3),
        stream=corpora,
        settings={"max_length": 24, "eval_size": 8},
        budget="3%",
        out=tmp_path_factory.mktemp("measurements"),
        quiet=True,
    )
