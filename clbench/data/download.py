"""One download over HTTP, with retries, a deadline and a size limit."""

import time
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3
from tqdm import tqdm

from clbench.config.errors import first_line

MOST_BYTES = 2 * 10**9
DEADLINE_SECONDS = 15 * 60
"""For all attempts together, and the waits between them."""
SILENCE_SECONDS = 30
ATTEMPTS = 4

_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_TEMPORARY_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    urllib3.exceptions.ProtocolError,
    urllib3.exceptions.ReadTimeoutError,
)


class DownloadFailed(Exception):
    """Its message is the cause, as a clause."""


def download(url: str, target: Path) -> None:
    """Raises `DownloadFailed` for a fault of the network, and `OSError` if `target` cannot be written."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _fetch(url, target, deadline)
            return
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            if attempt == ATTEMPTS or not _is_temporary(error):
                raise DownloadFailed(_cause(url, error)) from error
            wait = max(2 ** (attempt - 1), _retry_after(error))
            if time.monotonic() + wait >= deadline:
                raise DownloadFailed(
                    f"{_cause(url, error)}; the next attempt, in {wait:,.0f} s, would be past {_deadline()}"
                ) from error
            time.sleep(wait)


def _fetch(url: str, target: Path, deadline: float) -> None:
    with requests.get(url, stream=True, timeout=SILENCE_SECONDS) as response, target.open("wb") as file:
        response.raise_for_status()
        announced = response.raw.length_remaining
        _check_size(announced or 0)
        with tqdm(total=announced, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            # `read1` returns whatever has arrived, so a server that trickles cannot outlast the deadline.
            while chunk := response.raw.read1(2**16, decode_content=True):
                _check_size(file.tell() + len(chunk))
                if time.monotonic() > deadline:
                    raise DownloadFailed(f"it did not finish within {_deadline()}")
                bar.update(file.write(chunk))


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise DownloadFailed(f"it is over the limit of {MOST_BYTES / 10**9:g} GB for a download")


def _deadline() -> str:
    return f"the limit of {DEADLINE_SECONDS / 60:g} minutes for a download"


def _is_temporary(error: Exception) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in _TEMPORARY_STATUSES
    return isinstance(error, _TEMPORARY_ERRORS) and not isinstance(error, requests.exceptions.SSLError)


def _retry_after(error: Exception) -> float:
    """The seconds that the server asks to be left alone for, which it may give as a date."""
    if not isinstance(error, requests.HTTPError) or error.response is None:
        return 0
    try:
        return urllib3.Retry().get_retry_after(error.response.raw) or 0
    except urllib3.exceptions.InvalidHeader:
        return 0


def _cause(url: str, error: Exception) -> str:
    cause = first_line(error).rstrip(".")
    if not requests.utils.get_environ_proxies(url).keys() & {urlsplit(url).scheme, "all"}:
        return cause
    if isinstance(error, requests.exceptions.InvalidURL | urllib3.exceptions.LocationValueError):
        return "the address of your proxy is not valid"  # The error would quote it, with any password.
    return f"the request through your proxy failed ({cause})"
