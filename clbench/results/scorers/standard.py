"""The default scorer, which gives an answer the score that a reader would."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

from clbench.results.scorers.words import length_in_words, words

_MOST_WORDS_IN_A_LABEL = 3
_TRACE_TAGS = "think|thinking|thought|reasoning"
_TRACE_START = re.compile(rf"\s*(?:<(?:{_TRACE_TAGS})>|\[THINK\])")
_TRACE_END = re.compile(rf"</(?:{_TRACE_TAGS})>|\[/THINK\]")
_CODE_FENCE = re.compile(r"\A\s*```[\w+-]*\n(.*)```\s*\Z", re.DOTALL)
_NUMBER = re.compile(r"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)")
_OPENING_OF_A_CALL = re.compile(r"<[^<>]*>|\[[A-Z_]+\]|\w*\W")


def _tagged_number(text: str) -> tuple[str, Decimal]:
    """Python holds True equal to 1, which JSON does not."""
    return "number", Decimal(text)


def _without_call_id(value: dict[str, Any]) -> dict[str, Any]:
    """The id of a tool call is arbitrary, so no model can be expected to give it."""
    return {key: item for key, item in value.items() if key != "id" or "arguments" not in value}


_JSON = json.JSONDecoder(
    parse_int=_tagged_number, parse_float=_tagged_number, parse_constant=str, object_hook=_without_call_id
)
_NOT_JSON = (ValueError, ArithmeticError, RecursionError)


def score(answer: str, reference: str, is_call: bool) -> tuple[bool, float]:
    """Whether the two match exactly, and the F-measure of ROUGE-L.

    A tool call, JSON or a number is right or wrong as a whole, so its ROUGE-L is 1 or 0.
    """
    if _final(reference):
        answer, reference = _final(answer), _final(reference)
    if is_call and (opening := _OPENING_OF_A_CALL.match(reference)):
        # A model may say something before it makes its calls.
        _, start, rest = answer.partition(opening[0])
        matches = _parts(start + rest) == _parts(reference)
    elif (value := _value(reference)) is not None:
        matches = _value(answer) == value
    else:
        said, right = words(answer), words(reference)
        return said == right, 1.0 if said == right else _rouge_l()(said, right)
    return matches, float(matches)


def count_right_or_wrong(references: Sequence[str]) -> int:
    """How many are JSON, numbers or labels. A label is short, or is the answer to several rows."""
    finals = Counter(map(_final, references))
    return sum(
        count
        for text, count in finals.items()
        if count > 1 or _value(text) is not None or length_in_words(text) <= _MOST_WORDS_IN_A_LABEL
    )


def _final(text: str) -> str:
    """The answer after any reasoning, and out of its code fence. Reasoning that never ends leaves none."""
    rest = _TRACE_END.split(text)[-1]
    return "" if _TRACE_START.match(rest) else _CODE_FENCE.sub(r"\1", rest).strip()


def _value(text: str) -> Any:
    """The object, list or number that the whole text spells, if it does."""
    try:
        if text.startswith(("{", "[")):
            return _JSON.decode(text)
        number = " ".join(words(text.removeprefix("+")))
        return Decimal(number) if _NUMBER.fullmatch(number) else None
    except _NOT_JSON:
        return None


def _parts(text: str) -> list[Any]:
    """Tool calls as their JSON values and the words and symbols between those. Letter case counts."""
    parts, end = [], 0
    for piece in re.finditer(r"[\w.]+|\S", text):
        if piece.start() < end:
            continue
        part: Any = piece[0]
        if part == "{":
            try:
                part, end = _JSON.raw_decode(text, piece.start())
            except _NOT_JSON:
                part = "{"
        parts.append(part)
    return parts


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
