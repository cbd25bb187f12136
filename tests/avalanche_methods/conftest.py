from importlib.util import find_spec

import pytest

from clbench.runs.avalanche.base import require_avalanche


@pytest.fixture
def avalanche():
    """Imported here, not while tests are collected, which would cost every worker many seconds."""
    if not find_spec("avalanche"):
        pytest.skip("the avalanche extra is not installed")
    require_avalanche()
    import avalanche

    return avalanche
