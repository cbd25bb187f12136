"""A page's choices in its address, so that a link or the browser's Back button restores the view."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import urlencode

import streamlit as st

_LAST_SEEN, _IS_NEW, _CHOSEN = "address.last_seen", "address.is_new", "address.chosen"


@contextmanager
def synced() -> Iterator[None]:
    """Wraps a page. The address is written once, because each write is an entry in the browser's history."""
    state = st.session_state
    current = {key: st.query_params.get_all(key) for key in st.query_params}
    # Streamlit empties the address on the way to another page, but the choices should be kept.
    state[_IS_NEW] = bool(current) and current != state.get(_LAST_SEEN)
    state[_LAST_SEEN], state[_CHOSEN] = current, {}
    yield
    if state[_CHOSEN] != current:
        state[_LAST_SEEN] = state[_CHOSEN]
        st.query_params.from_dict(state[_CHOSEN])


def asked(key: str) -> list[str] | None:
    """The address's values for a choice, or None if the address has not changed since the page wrote it."""
    return st.query_params.get_all(key) if st.session_state[_IS_NEW] else None


def record(key: str, values: Sequence[str]) -> None:
    if values:
        st.session_state[_CHOSEN][key] = list(values)


def link() -> str:
    """The URL of this page, with the choices recorded so far."""
    return f"{st.context.url or ''}?{urlencode(st.session_state[_CHOSEN], doseq=True)}"
