"""How an answer is compared with its references."""

from collections.abc import Sequence
from typing import Any, Literal

from clbench.results.scorers import standard, superni

Headline = Literal["exact_match", "rouge_l"]


def score_answer(
    scorer: str, answer: str, references: Sequence[str], calls: Sequence[Any] = ()
) -> tuple[Literal[0, 1], float]:
    """The exact match, and ROUGE-L from 0 to 100, each against the best reference.

    Where the right answer makes `calls` to tools, the references are those as the chat template writes them.
    """
    if scorer == "superni":
        scores = [superni.score(answer, reference) for reference in references]
    else:
        scores = [standard.score(answer, reference, calls) for reference in references]
    return 1 if any(match for match, _ in scores) else 0, round(100 * max(rouge for _, rouge in scores), 4)


def default_headline(scorer: str, references: Sequence[str], calls: int) -> Headline:
    """The score that counts for a task with these references, and that many tool calls besides."""
    if scorer == "superni":
        return "rouge_l"
    right_or_wrong = calls + standard.count_right_or_wrong(references)
    return "exact_match" if 2 * right_or_wrong >= calls + len(references) else "rouge_l"
