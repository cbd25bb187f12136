"""Decides whether an answer passes a check. The right words in the wrong form do not pass."""

import json
import re
from contextlib import suppress

from clbench.data.turns import THINK, TOOL_CALLS, split_trace
from clbench.evaluation.chat_checks.checks import Check
from clbench.results.scorers.values import same_calls

_RECORD = re.compile(
    r"""
    \A(?:```\w*\s*)?(?:\{|<\w|\[\s*["{])  # It opens as JSON or XML does,
    | ["']\w+["']\s*:                     # or has a quoted key,
    | \A[a-z_]+:[ ]*\S                    # or opens as YAML does.
    """,
    re.VERBOSE,
)
_NOT_PROSE = re.compile(
    r"""
    [{}\[\]<>|_`\t] | \w\(           # It has the marks of code or of columns,
    | [A-Za-z]\s*=                   # or an assignment,
    | \w[,;][A-Za-z]                 # or values with no space between them,
    | \A(?!Answer)\w+:[ ]*\S         # or opens with a field's name,
    | [A-Z]{2,}(?:[ ][A-Z]{2,}){2}   # or shouts.
    """,
    re.VERBOSE,
)
_STUCK = re.compile(r"\b(\w.{0,30}?)(?:\W+\1\b){3}", re.DOTALL)


def passes(check: Check, answer: str, has_stopped: bool, written_call: str = "") -> bool:
    """`written_call` is the check's right call, in the notation of the model's chat template."""
    answer = split_trace(answer)[2].strip()
    if answer.startswith(THINK) or (check.group == "stopping" and not has_stopped):
        return False
    if check.call:
        return same_calls(answer, written_call, check.right_call().fields[TOOL_CALLS])
    if check.record:
        return _first_object(answer) == check.record
    if _RECORD.search(answer) or _STUCK.search(answer) or answer.casefold() == check.ask.casefold():
        return False
    if check.matches:
        return bool(re.search(check.matches, answer))
    return _says_plainly(check.says, answer)


def _says_plainly(words: str, answer: str) -> bool:
    """The answer must be prose up to the end of the line with the words. An example may follow it."""
    found = re.search(rf"(?<!\w)(?<!\d[.,])(?:{words})(?!\w|[.,]\d).*", answer, re.IGNORECASE)
    return found is not None and not _NOT_PROSE.search(answer[: found.end()])


def _first_object(answer: str) -> object:
    with suppress(ValueError):
        return json.JSONDecoder().raw_decode(answer, answer.index("{"))[0]
    return None
