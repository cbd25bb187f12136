"""The scorer of Super-NaturalInstructions, which papers report. It ignores signs and all other symbols."""

import re
import string
import unicodedata
from functools import cache
from types import SimpleNamespace
from typing import Any

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_ANY_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")


def score(answer: str, reference: str) -> tuple[bool, float]:
    """Whether the two match exactly, and the F-measure of ROUGE-L."""
    words = _words(reference)
    # A reference that is nothing but punctuation must be matched as it stands.
    matches = _words(answer) == words if words else answer.split() == reference.split()
    return matches, _rouge(_is_latin(reference)).score(reference, answer)["rougeL"].fmeasure


def _words(text: str) -> list[str]:
    kept = (c for c in text.casefold() if c not in string.punctuation and unicodedata.category(c)[0] != "P")
    return unicodedata.normalize("NFC", "".join(kept)).split()


def _is_latin(text: str) -> bool:
    letters = [character.isascii() for character in text if character.isalpha()]
    return 2 * sum(letters) >= len(letters)


@cache
def _rouge(latin: bool) -> Any:
    """rouge-score's own tokenizer keeps only a to z and digits, so answers in another script would get 0."""
    from rouge_score import rouge_scorer, tokenizers  # Slow to import.

    any_script = SimpleNamespace(tokenize=lambda text: _ANY_WORD.findall(" ".join(_words(text))))
    return rouge_scorer.RougeScorer(
        ["rougeL"], tokenizer=tokenizers.DefaultTokenizer(True) if latin else any_script
    )
