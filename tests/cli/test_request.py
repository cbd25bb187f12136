"""A request, printed as a command and read back from a result."""

from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from clbench.config.request import Request
from clbench.results.store import load_result, stored_request
from helpers import ROOT

TEXT = st.text("ab '\"$\\/é=", min_size=1).filter(str.strip)
NAMES = st.lists(TEXT, min_size=1, max_size=3)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.builds(
        Request,
        strategies=NAMES,
        stream=TEXT,
        model=st.none() | TEXT,
        seed=st.integers(0, 9),
        tasks=st.none() | NAMES,
        data_dirs=NAMES,
        settings=st.dictionaries(st.sampled_from(["lr", "a.b"]), TEXT),
        probes=NAMES,
    )
)
def test_a_request_is_read_back_from_its_command(asked):
    assert stored_request(SimpleNamespace(command=asked.command())) == asked


def test_the_commands_of_earlier_releases_are_printed_as_they_were_stored():
    results = [load_result(file) for file in (ROOT / "tests/release").rglob("result.json")]
    runs = [result for result in results if result.is_run and "--continue-from" not in result.command]
    assert runs and [stored_request(run).command() for run in runs] == [run.command for run in runs]
