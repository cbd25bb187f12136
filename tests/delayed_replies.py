"""A connection to the app on which the server's replies can be held back."""

import time
from contextlib import contextmanager


class DelayedReplies:
    def __init__(self, page):
        self.page, self.waiting = page, None
        page.route_web_socket("**/_stcore/stream", self._connect)

    def _connect(self, browser):
        self.browser = browser
        browser.connect_to_server().on_message(self._pass_on)

    def _pass_on(self, reply):
        if self.waiting is None:
            self.browser.send(reply)
        else:
            self.waiting.append(reply)

    @contextmanager
    def held(self):
        self.waiting = []
        yield
        while self.waiting:
            self.browser.send(self.waiting.pop(0))
        self.waiting = None

    def wait_for(self, text):
        deadline = time.monotonic() + 30
        while not any(text.encode() in reply for reply in self.waiting):
            assert time.monotonic() < deadline, f"The server sent nothing with '{text}'."
            self.page.wait_for_timeout(20)
