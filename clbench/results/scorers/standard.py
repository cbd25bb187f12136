"""The default scorer, which gives an answer the score that a reader would."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import regex

from clbench.results.scorers.values import is_python_value, same_calls, value_of
from clbench.results.scorers.words import length_in_words, words

_MOST_WORDS_IN_A_LABEL = 3
_TRACE_WORD = r"(?:\w+:)?(?:think|thinking|thought|reasoning)\|?[>\]▷]"
_TRACE_START = regex.compile(rf"\s*[<\[◁]\|?(?:begin_of_)?{_TRACE_WORD}", regex.IGNORECASE)
_TRACE_END = regex.compile(rf"[<\[◁]\|?(?:/|end_of_){_TRACE_WORD}", regex.IGNORECASE)
_CODE_FENCE = regex.compile(r"\A\s*```[\w+-]*\n(.*)```\s*\Z", regex.DOTALL)
_MARKED_RESULT = regex.compile(
    r"\\boxed\{(?P<result>(?:[^{}]++|\{(?&result)\})*+)\}"
    r"|<answer>(?P<tagged>[^<]*+)</answer>|^\#{4}\ *(?P<number>[-$]?\d[\d.,/]*)\s*\Z",
    regex.MULTILINE,
)
_FLAG = regex.compile(r"(?<![\w)\]-])-([A-Za-z]+)")
_UNIT = regex.compile(r"\d ?([A-Za-z]{2,4})\b")
_BLOCK = regex.compile(r":\ *\n[\ \t]+[^-*\d\s]")
"""A block that only its indentation marks, as in Python and YAML. A list in prose is none."""
_WRITTEN_CALL = regex.compile(r"<(?:tool_call|function_?call)>|\[TOOL_CALLS\]")


def score(answer: str, reference: str, calls: Sequence[Any]) -> tuple[bool, float]:
    """Whether the two match exactly, and the F-measure of ROUGE-L.

    A tool call, a marked result, JSON or a number is right or wrong as a whole, so its ROUGE-L is 1 or 0.
    """
    if final := _final(reference):
        answer, reference = _final(answer), final
    if calls:
        matches = same_calls(answer, reference, calls)
    elif written := _WRITTEN_CALL.search(reference):
        end = reference.rfind("</") if "</" in reference else len(reference)
        end = reference.find(">", end) + 1 or len(reference)
        matches = same_calls(answer, reference[written.start() : end], [])
    elif result := _marked_result(reference):
        matches = _same(_marked_result(answer) or answer, result)
    else:
        matches = _same(answer, reference)
        if not (matches or _is_right_or_wrong(reference)):
            return False, _rouge_l()(words(answer), words(reference))
    return matches, float(matches)


def count_right_or_wrong(references: Sequence[str]) -> int:
    """How many can only be right or wrong, or are labels. A label is short, or answers several rows."""
    return sum(
        count
        for text, count in Counter(map(_final, references)).items()
        if count > 1 or _is_right_or_wrong(text) or length_in_words(text) <= _MOST_WORDS_IN_A_LABEL
    )


def _is_right_or_wrong(text: str) -> bool:
    is_value = value_of(text) is not None or is_python_value(text)
    return is_value or bool(_WRITTEN_CALL.search(text) or _marked_result(text))


def _same(answer: str, reference: str) -> bool:
    if (value := value_of(reference)) is not None:
        return value_of(answer) == value
    return words(answer) == words(reference) and _same_spelling(answer, reference)


def _same_spelling(answer: str, reference: str) -> bool:
    """Whether two texts with the same words also agree where letter case or indentation has a meaning."""
    if _FLAG.findall(answer) != _FLAG.findall(reference):
        return False
    # A unit that is all in lower case may stand for any, as in "3 pm", but mW is not MW.
    units = zip(_UNIT.findall(answer), _UNIT.findall(reference), strict=False)
    if any(said != right and not said.islower() and not right.islower() for said, right in units):
        return False
    return not _BLOCK.search(reference) or _depths(answer) == _depths(reference)


def _depths(text: str) -> list[int]:
    """How deeply each line is nested, whatever the width of one level."""
    indents = [len(line) - len(line.lstrip()) for line in text.splitlines() if line.strip()]
    depth_of = {indent: depth for depth, indent in enumerate(sorted(set(indents)))}
    return [depth_of[indent] for indent in indents]


def _final(text: str) -> str:
    """The answer after any reasoning, and out of its code fence. Reasoning that never ends leaves none."""
    is_open, end = _TRACE_START.match(text), _TRACE_END.search(text)
    # Without an opening tag, a closing one counts at the edge of a line, and is only mentioned elsewhere.
    if end and (is_open or "\n" in text[max(end.start() - 1, 0) : end.end() + 1]):
        text = text[end.end() :]
    elif is_open:
        return ""
    return _CODE_FENCE.sub(r"\1", text).strip()


def _marked_result(text: str) -> str:
    """The last result that a worked solution marks, as GSM8K does with #### and LaTeX with a box."""
    found = [
        marked["tagged"] or marked["number"] or marked["result"] for marked in _MARKED_RESULT.finditer(text)
    ]
    return (found[-1] or "").strip() if found else ""


@cache
def _rouge_l() -> Callable[[list[str], list[str]], float]:
    """rouge-score's measure and its English stems, on our words: its own tokenizer keeps only a to z."""
    from rouge_score import rouge_scorer, tokenizers  # Slow to import.

    english = tokenizers.DefaultTokenizer(use_stemmer=True)

    @lru_cache(maxsize=2**16)
    def stem(word: str) -> str:
        return english.tokenize(word)[0] if word.isascii() and word.isalnum() else word

    rouge = rouge_scorer.RougeScorer(
        ["rougeL"], tokenizer=SimpleNamespace(tokenize=lambda of: [*map(stem, of)])
    )
    return lambda said, right: rouge.score(right, said)["rougeL"].fmeasure
