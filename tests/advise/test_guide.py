"""The engineer's path, with the commands taken from the guide itself."""

import re
import shlex
from pathlib import Path

import pytest

import clbench
from helpers import ROOT, call, sentences, set_flags


def write_pages(folder, topic):
    Path(folder, "billing").mkdir(parents=True)
    for number, text in enumerate(sentences(topic, 20, 6)):
        Path(folder, "billing" if number % 2 else "", f"{number}.md").write_text(f"# {number}\n\n{text}\n")


def test_from_markdown_files_to_a_model_and_its_report(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_pages("my-texts", "farm")
    write_pages("next-month", "sea")
    guide = (ROOT / "docs/protecting.md").read_text("utf-8").replace("\\\n", "")
    lines = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).splitlines()
    small = set_flags({"max_length": 16, "eval_size": 4, "micro_batch_size": 64})
    for line in lines:
        if "my-chat" in line:  # These are the same commands, and the chat checks would take too long.
            continue
        _, name, *words = shlex.split(line.replace("distilbert/distilgpt2", tiny("gpt2").as_posix()))
        words = [str(*Path().glob(word)) if "*" in word else word for word in words]
        if name in ("run", "measure") and "--continue-from" not in words:
            words += small
        status, out, error = call(capsys, name, *words)
        assert status == 0, out + error
    first, final, later = (
        clbench.load_result(*Path().glob(run)) for run in ("runs/my-*", "final/my-*", "runs/next-*")
    )
    measured = [clbench.load_result(folder).metrics for folder in Path("measurements").iterdir()]
    assert sorted(each.domain_ppl for each in measured) == pytest.approx(
        sorted(run.metrics.domain_ppl for run in (first, final)), rel=1e-5
    )
    assert first.metrics.domain_ppl < first.metrics.base_domain_ppl
    assert final.data["my-texts"].train_tokens > first.data["my-texts"].train_tokens
    assert (later.tasks, later.resumed_from_task) == (["my-texts", "next-month"], 1)
    assert "my-model is better on my-texts" in Path("report.html").read_text("utf-8")
