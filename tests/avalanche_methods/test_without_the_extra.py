import subprocess
import sys

import pytest

import clbench


def test_nothing_imports_avalanche_unasked():
    code = "import sys; from clbench import *; import clbench.runs.check.report; "
    code += "from clbench.cli.listing import list_all; list_all(); "
    code += "assert not {'avalanche', 'qpsolvers'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert "avalanche:lwf.temperature" in done.stdout


def test_asking_for_it_names_the_install_command(run_labelled, labelled, monkeypatch):
    monkeypatch.setitem(sys.modules, "avalanche", None)
    for ask in (lambda: run_labelled("avalanche:lwf"), lambda: clbench.avalanche_benchmark(labelled)):
        with pytest.raises(clbench.UserError, match=r'not installed.*pip install ".\[avalanche\]"'):
            ask()
