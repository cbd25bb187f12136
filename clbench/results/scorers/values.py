"""Reads the answers that are right or wrong as a whole: numbers, JSON and tool calls."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Context, Decimal
from typing import Any

from clbench.results.scorers.words import words

_NUMBER = re.compile(r"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?|\.\d+)")
_MARKER = r"<[^<>]*>|\[/?[A-Z_]+\]"
_OPENING_OF_CALLS = re.compile(rf"{_MARKER}|\w*\W")
_END_OF_CALLS = re.compile(rf"(?:{_MARKER}|.)\Z")
_PIECE_OF_A_CALL = re.compile(r"-?[\w.]+|\S")
_MANY_DIGITS = Context(prec=1000)
_UNREADABLE = (ValueError, TypeError, SyntaxError, ArithmeticError, RecursionError, MemoryError)


def _number(text: str) -> tuple[str, Decimal]:
    """Tagged, because Python holds True equal to 1, and JSON does not."""
    return "number", Decimal(text).normalize(_MANY_DIGITS)


def _object(value: dict[str, Any]) -> dict[str, Any]:
    """With its keys in order. The id of a tool call is arbitrary, so no model can be expected to give it."""
    return {key: value[key] for key in sorted(value) if key != "id" or "arguments" not in value}


_JSON = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=str, object_hook=_object)


def value_of(text: str) -> Any:
    """The object, list or number that the whole text spells, or None."""
    if not text.startswith(("{", "[")):
        number = " ".join(words(text.removeprefix("+")))
        return Decimal(number) if _NUMBER.fullmatch(number) else None
    with suppress(*_UNREADABLE):
        return _JSON.decode(text)
    return None


def is_python_value(text: str) -> bool:
    """Whether it is a dictionary or list as Python prints it, which is no JSON but just as exact."""
    with suppress(*_UNREADABLE):
        return text.startswith(("{", "[")) and isinstance(ast.literal_eval(text), dict | list)
    return False


def same_calls(answer: str, reference: str, calls: Sequence[Any]) -> bool:
    """Whether `answer` makes the calls that `reference` spells, whatever it says before and after them.

    Each chat template has its own notation, so the names in `calls` show where a call or an argument begins.
    """
    opening, end = _OPENING_OF_CALLS.match(reference), _END_OF_CALLS.search(reference)
    if not (opening and end and opening[0] in answer):
        return answer == reference
    written = answer[answer.index(opening[0]) : answer.rfind(end[0]) + len(end[0])]
    said, right = _pieces(written), _pieces(reference)
    functions = [call["function"] for call in calls]
    return sorted(said) == sorted(right) and _by_call(said, functions) == _by_call(right, functions)


def _pieces(text: str) -> list[str]:
    """Its words and symbols, with each JSON object as one piece in a fixed spelling. Letter case counts."""
    pieces, end = [], 0
    for found in _PIECE_OF_A_CALL.finditer(text):
        if found.start() >= end:
            pieces.append(found[0])
            if found[0] == "{":
                with suppress(*_UNREADABLE):
                    value, end = _JSON.raw_decode(text, found.start())
                    pieces[-1] = repr(value)
    return pieces


def _by_call(pieces: list[str], functions: Sequence[Any]) -> list[list[list[str]]]:
    """The calls and their arguments in a fixed order, without the words of the notation."""
    names = {_PIECE_OF_A_CALL.findall(str(function["name"]))[0] for function in functions}
    keys = {key for function in functions for key in function["arguments"]}
    meaningful = set(re.findall(r"-?[\w.]+", json.dumps(functions, ensure_ascii=False).lower()))
    calls: list[list[list[str]]] = [[[]]]
    for piece in pieces:
        is_object = piece.startswith("{") and len(piece) > 1
        if piece in names or (is_object and "'name':" in piece):
            calls.append([[piece]])
        elif piece in keys:
            calls[-1].append([piece])
        elif is_object or piece.lower() in meaningful or not functions:
            calls[-1][-1].append(piece)
    return sorted(map(sorted, calls))
