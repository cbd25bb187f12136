"""Puts the chat checks to whichever model has a chat template."""

from clbench.evaluation.chat_checks.asking import run_checks
from clbench.evaluation.chat_checks.checks import Split
from clbench.evaluation.scoring import Scorable
from clbench.models.chat import is_chat_model
from clbench.results.chat_checks import CheckedAnswer


def chat_answers(subject: Scorable, split: Split = "test", singly: bool = False) -> list[CheckedAnswer]:
    """No answers, unless `subject` is a chat model. `singly` is for one whose answers depend on the batch."""
    if not is_chat_model(subject.model):
        return []
    return run_checks(subject, split, rows_at_once=1) if singly else run_checks(subject, split)
