"""The engineer's path, with the commands taken from the guide itself."""

import re
import shlex
from pathlib import Path

import pytest

import clbench
from helpers import ROOT, call, sentences, set_flags


def test_from_markdown_files_to_a_model_and_its_report(tiny, tmp_path, monkeypatch, capsys, trials_per_call):
    monkeypatch.chdir(tmp_path)
    trials_per_call(1)
    Path("my-texts/billing").mkdir(parents=True)
    for number, text in enumerate(sentences("farm", 40, 25)):
        Path("my-texts", "billing" if number % 2 else "", f"{number}.md").write_text(
            f"# Page {number}\n\n{text}\n"
        )
    guide = (ROOT / "docs/protecting.md").read_text("utf-8").replace("\\\n", "")
    lines = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).splitlines()
    small, printed = set_flags({"max_length": 16, "eval_size": 4, "micro_batch_size": 32}), {}
    for line in lines:
        _, name, *words = shlex.split(line.replace("distilbert/distilgpt2", tiny("gpt2").as_posix()))
        words = [str(*Path().glob(word)) if "*" in word else word for word in words]
        status, printed[name], error = call(
            capsys, name, *words, *small * (name in ("advise", "run", "measure"))
        )
        assert status == 0, error
    assert list(printed) == ["advise", "run", "export", "measure", "report"]
    for part in (
        "Frontier",
        "The best plain training",
        "clbench run --strategy cpt+budget --stream my-texts",
    ):
        assert part in printed["advise"]
    run, measured = (clbench.load_result(*Path(out).iterdir()) for out in ("runs", "measurements"))
    assert measured.metrics.domain_ppl == pytest.approx(run.metrics.domain_ppl, rel=1e-5)
    assert measured.metrics.domain_ppl < measured.metrics.base_domain_ppl
    page = Path("report.html").read_text("utf-8")
    assert "Train with cpt+budget" in page and "my-model is better on my-texts" in page
