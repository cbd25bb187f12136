import re

from helpers import ROOT


def test_the_guides_strategy_runs_and_holds_the_model_back(run_language, tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/strategies.md").read_text("utf-8"), re.DOTALL)[1]
    (tmp_path / "tether.py").write_text(code)
    plain, tethered = run_language("cpt"), run_language(f"{tmp_path}/tether.py:Tether")
    assert tethered.matrices["perplexity"][1][0] > plain.matrices["perplexity"][1][0]
