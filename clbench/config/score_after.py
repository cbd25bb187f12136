"""The setting `score_after`, which chooses the stages at which every task is scored."""

import re
from typing import Any

EACH, LAST = "each", "last"
_EVERY = "every:"
_COUNT = "[1-9][0-9]{0,8}"


def spelt(value: Any) -> str:
    """One spelling for each choice, because the text decides a run's folder and board."""
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    words = [str(part).strip().lower() for part in parts]
    if words and all(re.fullmatch(_COUNT, word) for word in words):
        return ",".join(sorted(set(words), key=int))
    text = ",".join(words)
    if not re.fullmatch(f"{EACH}|{LAST}|{_EVERY}{_COUNT}", text):
        raise ValueError("it takes each, last, every:N, or counts of tasks from 1 up, such as 10,50")
    return EACH if text == f"{_EVERY}1" else text


def whole_stages(score_after: str, tasks: int) -> list[int] | None:
    """The counts of trained tasks after which all of a run's `tasks` are scored; None for each."""
    if score_after == EACH:
        return None
    if score_after == LAST:
        return [tasks]
    if score_after.startswith(_EVERY):
        step = int(score_after.removeprefix(_EVERY))
        return [*range(step, tasks, step), tasks]
    return sorted({*map(int, score_after.split(",")), tasks})
