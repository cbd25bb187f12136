import pytest

import clbench
from clbench.config.request import make_request
from clbench.training.trainer import StreamTrainer
from clbench.tuning.trial import trial_score
from helpers import SMALL, SMALL_CHATS, SMALL_LABELLED


@pytest.mark.parametrize(
    ("strategy", "stream", "family", "sizes"),
    [
        ("replay", "corpora", "gpt2", SMALL | {"eval_every": 1}),
        ("dlepm", "labelled", "bert", SMALL_LABELLED | {"dlepm.calibration_steps": 20}),
        ("lora", "chats", "llama", SMALL_CHATS),
    ],
)
def test_a_trial_has_the_whole_runs_score_from_one_stage(
    strategy, stream, family, sizes, tiny, tmp_path, request, monkeypatch
):
    stream, model = request.getfixturevalue(stream), tiny(family)
    settings = sizes | {"lr": 0.01, "eval_split": "validation"}
    whole = clbench.run(strategy, stream, model=model, settings=settings, out=tmp_path, quiet=True)
    stages, tracked = [], StreamTrainer._tracked
    monkeypatch.setattr(StreamTrainer, "_tracked", lambda *both: stages.append(1) or tracked(*both))
    score = trial_score(make_request(strategy, stream, model, settings=settings), tmp_path / "trials")
    assert (score, len(stages)) == (whole.headline_score()[1], 1)
