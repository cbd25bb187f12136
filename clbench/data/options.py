"""The options of a multiple-choice question, which belong in its prompt."""

import re
from collections.abc import Iterable, Mapping
from string import ascii_uppercase
from typing import Any

from clbench.config.errors import UserError
from clbench.data.messages import Unusable, first_filled, parsed, text_of

LISTS = ("choices", "options")
_LABEL_OF_COLUMN = {
    **{letter.lower(): letter for letter in ascii_uppercase},
    **{
        f"{word}{gap}{label}".lower(): label
        for word in ("option", "choice", "answer", "op")
        for gap in ("", "_", " ", "-")
        for label in (*ascii_uppercase, *"0123456789")
        if not (word == "answer" and label.isdigit())  # Numbered answers are more often all right.
    },
}
COLUMNS = frozenset((*LISTS, *_LABEL_OF_COLUMN))
_PLACE = re.compile(r"(\d{1,3})(?:\.0)?")

Options = dict[str, str]
"""Each option's text by its label."""


def option_columns(columns: Iterable[str]) -> dict[str, str]:
    """The columns by their labels, if these run from A, 0 or 1 on. A lone `x` or `a` is no option."""
    found = {_LABEL_OF_COLUMN[name]: name for name in columns if name in _LABEL_OF_COLUMN}
    for labels in (ascii_uppercase, "0123456789", "123456789"):
        count = next((n for n, label in enumerate(labels) if label not in found), len(labels))
        if count >= 2:
            return {label: found[label] for label in labels[:count]}
    return {}


def options_of(record: Mapping[str, Any]) -> Options:
    """From a column for each option, or from one column that holds a list or a mapping of them."""
    if columns := option_columns(record):
        return {label: text for label, name in columns.items() if (text := text_of(record[name]))}
    cell = first_filled(record, LISTS)
    value = parsed(cell)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        value = dict(zip(value.get("label") or ascii_uppercase, value["text"], strict=False))
    if isinstance(value, list):
        if len(value) > len(ascii_uppercase):
            raise Unusable(f"over {len(ascii_uppercase)} options")
        value = _labelled(value)
    if isinstance(value, dict):
        return {str(label): text_of(text) for label, text in value.items() if text is not None}
    return {"": text_of(cell)} if cell else {}


def _labelled(options: list[Any]) -> dict[str, Any]:
    """A letter that opens an option is its label only if all have theirs, because "E. coli" is a name."""
    lettered = list(zip(ascii_uppercase, options, strict=False))
    if all(isinstance(option, dict) and "text" in option for option in options):
        return {str(option.get("label", letter)): option["text"] for letter, option in lettered}
    own = [re.fullmatch(rf"\(?{letter}[.):]\s+(.*)", text_of(option), re.S) for letter, option in lettered]
    if all(own):
        return {letter: found[1] for letter, found in zip(ascii_uppercase, own, strict=False) if found}
    return dict(lettered)


def with_options(question: str, options: Options) -> str:
    """The question and then a line for each option, unless the question lists them already."""
    if not question or all(_is_listed(label, text, question) for label, text in options.items()):
        return question
    lines = (f"{label}. {text}" if label else text for label, text in options.items())
    return f"{question}\n\n" + "\n".join(lines)


def _is_listed(label: str, text: str, question: str) -> bool:
    return any(f"{label}{mark} {text}" in question for mark in ".):")


def first_place(table: str, questions: Iterable[tuple[Options, str]]) -> int | None:
    """Whether a table's numeric answers count the options from 0 or from 1; None if they count nothing."""
    places, is_text, is_label, beyond_last = set(), True, True, False
    for options, answer in questions:
        if len(options) > 1 and (number := _PLACE.fullmatch(answer)):
            if int(number[1]) > len(options):
                return None
            places.add(int(number[1]))
            is_text &= answer in options.values()
            is_label &= number[1] in options
            beyond_last |= int(number[1]) == len(options)
    if is_text or is_label:
        return None
    if (0 in places) == beyond_last:
        raise UserError(
            f"{table}: its answers are numbers, and it is unclear whether they count the options from 0 or "
            "from 1. Give each answer as its option's letter or text."
        )
    return int(beyond_last)


def as_label(answer: str, options: Options, first: int | None) -> str:
    if first is None or len(options) < 2 or not (number := _PLACE.fullmatch(answer)):
        return answer
    return list(options)[int(number[1]) - first]
