"""Questions about a task's documents, and which of them a run asks."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from clbench.data.rows import Row

_VALIDATION_EVERY = 4
_FEWEST_TO_SPLIT = 8

Role = Literal["plain", "new", "stale"]
"""Where tasks answer one question differently, the last one's answer is `new` and any other is `stale`."""


class Question(NamedTuple):
    text: str
    choices: tuple[str, ...]
    """Empty if the answer is to be written."""
    answer: str
    passage: str = ""
    """The document that answers it. Only the open-book reference reads this."""
    split: str = ""
    """`test` or `validation`, if its file says which."""
    role: Role = "plain"

    def key(self) -> int:
        """The same wherever it is asked, and whichever answer is right there."""
        return Row(self.text, pair="\0".join(sorted(self.choices))).key()


def choose_questions(
    by_task: Mapping[str, Sequence[Question]], trained: Sequence[str], split: str, most: int | None
) -> dict[str, list[Question]]:
    """Up to `most` questions of each task from that `split`, with their roles, in a fixed order.

    `trained` names the tasks in the order of their training. The other names are of general texts.
    """
    latest: dict[int, tuple[str, str]] = {}
    corrected = set()
    for task in trained:
        for question in by_task[task]:
            key, answer = question.key(), question.answer.casefold()
            earlier_task, earlier_answer = latest.get(key, (task, answer))
            if earlier_task != task and earlier_answer != answer:
                corrected.add(key)
            latest[key] = task, answer

    def with_role(question: Question) -> Question:
        if (key := question.key()) not in corrected:
            return question
        return question._replace(role="new" if question.answer.casefold() == latest[key][1] else "stale")

    # The split goes by a question's text, so that no task tunes on a question that another is tested on.
    keys = (question.key() for of in by_task.values() if len(of) >= _FEWEST_TO_SPLIT for question in of)
    withheld = {key for key in keys if key % _VALIDATION_EVERY == 0}

    def split_of(question: Question) -> str:
        return question.split or ("validation" if question.key() in withheld else "test")

    chosen = {}
    for task, questions in by_task.items():
        of_split = (question for question in questions if split_of(question) == split)
        first = sorted(of_split, key=lambda question: (question.key(), question))[:most]
        chosen[task] = list(map(with_role, first)) if task in trained else first
    return chosen
