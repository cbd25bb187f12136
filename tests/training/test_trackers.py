"""What trackers are sent, with stand-ins for the clients of MLflow and wandb."""

import posixpath
import re
import sys
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from clbench import UserError
from clbench.training import trackers
from clbench.training.trackers import mlflow_name, trackers_for


@pytest.fixture
def client(monkeypatch):
    """Stands for both libraries, beneath accelerate's own trackers."""
    client = mock.MagicMock()
    client.utils.validation.MAX_PARAM_VAL_LENGTH = 6000
    client.utils.validation.MAX_PARAMS_TAGS_PER_BATCH = 100
    for name in ("mlflow", "wandb"):
        monkeypatch.setitem(sys.modules, name, client)
    monkeypatch.setattr(trackers.tracking, "get_available_trackers", lambda: ["mlflow", "wandb"])
    return client


@given(st.text(min_size=1) | st.text("a./+", min_size=1))
@example("a" * 300)
@example("a" * 239 + "/.b")
def test_any_name_becomes_one_that_mlflow_takes(name):
    """MLflow's rule: its characters, at most 250 of them, and a relative path in its normal form."""
    sent = mlflow_name(name)
    assert re.fullmatch(r"[/\w.\- ]{1,250}", sent)
    assert posixpath.normpath(sent) == sent != "." and not sent.startswith(("..", "/"))


def test_tasks_keep_separate_curves_under_mlflow(client, tmp_path):
    values = {f"perplexity/{task}": 1.0 for task in ("c++", "c##", "c__", "größe 2.0")}
    with trackers_for(["mlflow"], tmp_path, {}) as started:
        started.send(values)
    sent = list(client.log_metrics.call_args.args[0])
    assert len(sent) == 4 and sent[2:] == list(values)[2:] and not set("+#") & set("".join(sent))


def test_a_tracker_that_fails_costs_nothing_and_the_others_go_on(client, run_language, capsys):
    for method in (client.log_params, client.log_metrics, client.end_run):
        method.side_effect = ConnectionError("The server is down.")
    result = run_language("cpt", tasks="farm", log_to="mlflow,wandb")
    sent = [call.args[0] for call in client.init().log.call_args_list]
    assert [values["loss"] for values in sent if "loss" in values] == pytest.approx(
        result.training_loss["farm"], abs=1e-3
    )
    assert client.log_metrics.call_count == 2
    assert capsys.readouterr().err.count("The server is down.") == 1
    client.init().finish.assert_called_once_with(exit_code=0)


@pytest.mark.parametrize("error", [UserError, KeyboardInterrupt])
def test_a_run_that_fails_is_not_shown_as_finished(client, tmp_path, error):
    with pytest.raises(error), trackers_for(["mlflow", "wandb"], tmp_path, {}):
        raise error
    client.end_run.assert_called_once_with("FAILED")
    client.init().finish.assert_called_once_with(exit_code=1)


def test_only_the_first_process_opens_a_run(client, tmp_path, monkeypatch):
    second = trackers.Processes()
    second.rank = 1
    monkeypatch.setattr(trackers, "Processes", lambda: second)
    with trackers_for(["mlflow", "wandb"], tmp_path, {}) as started:
        started.send({"loss": 1.0})
    assert client.mock_calls == []
