"""Short made-up tasks with one right answer. They are generated here, so no model has been trained on them.

No instruction gives its task's rule away, which leaves a model nothing but the examples to learn it from.
All tasks ask about notes of one form, because tasks that look different hardly make a model forget.
"""

import random
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

_SIZES = {"test": 200, "train": 800}
_MONTHS = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]
_NAMES = ["Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry", "Julia", "Kevin", "Laura"]
_CITIES = ["Berlin", "Boston", "Dublin", "London", "Madrid", "Miami", "Paris", "Rome", "Sydney", "Tokyo"]
_GATES = {
    **dict.fromkeys(["cat", "dog", "horse", "bear", "mouse", "sheep"], "north"),
    **dict.fromkeys(["hat", "coat", "shirt", "dress", "shoe", "scarf"], "south"),
    **dict.fromkeys(["chair", "table", "lamp", "door", "clock", "mirror"], "west"),
}
_CIPHER = {"red": "fish", "blue": "stone", "green": "moon", "black": "river"}


class _Note(NamedTuple):
    first: str
    second: str
    third: str
    colour: str
    trim: str
    thing: str
    city: str
    month: str
    day: int
    year: int

    def __str__(self) -> str:
        return "{} {} {} took a {} and {} {} to {} on {} {} {}".format(*self)


_CHOICES: list[Sequence] = [_NAMES, _NAMES, _NAMES, list(_CIPHER), list(_CIPHER), list(_GATES), _CITIES]
_CHOICES += [_MONTHS, range(1, 29), range(1990, 2020)]

SKILLS: dict[str, tuple[str, Callable[[_Note], str]]] = {
    "skill-dates": ("Stamp it", lambda note: f"{note.year} {note.month} {note.day}"),
    "skill-fields": ("File it", lambda note: f"{note.thing} in {note.city}"),
    "skill-order": ("Turn it", lambda note: f"{note.third} {note.second} {note.first}"),
    "skill-rule": ("Route it", lambda note: _GATES[note.thing]),
    "skill-cipher": ("Code it", lambda note: f"{_CIPHER[note.colour]} and {_CIPHER[note.trim]}"),
}
"""Each task's instruction, and its answer to a note."""


@cache
def skill_records(name: str) -> dict[str, list[dict[str, str]]]:
    """Its `train` and `test` records, all with different prompts."""
    rng, (instruction, answer) = random.Random(name), SKILLS[name]
    notes: dict[_Note, None] = {}
    while len(notes) < sum(_SIZES.values()):
        # Only `random` is the same in every Python.
        notes[_Note(*(choices[int(rng.random() * len(choices))] for choices in _CHOICES))] = None
    records = [{"prompt": f"{instruction}: {note}", "answer": answer(note)} for note in notes]
    return {"test": records[: _SIZES["test"]], "train": records[_SIZES["test"] :]}
