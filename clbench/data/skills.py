"""Short made-up tasks with one right answer. They are generated here, so no model has been trained on them.

No instruction gives its task's rule away, which leaves a model nothing but the examples to learn it from.
"""

import random
from collections.abc import Callable, Sequence
from functools import cache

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
_JOBS = ["actor", "chef", "doctor", "driver", "farmer", "judge", "lawyer", "nurse", "pilot", "poet", "singer"]
_THINGS = {
    "north": ["cat", "dog", "horse", "bear", "mouse", "sheep"],
    "south": ["apple", "bread", "cheese", "soup", "cake", "lemon"],
    "west": ["chair", "table", "lamp", "door", "clock", "mirror"],
}
_CIPHER = {"red": "fish", "blue": "stone", "green": "moon", "black": "river", "white": "gold", "pink": "tree"}

Pick = Callable[[Sequence], str]


def _dates(pick: Pick) -> tuple[str, str]:
    day, month, year = pick(range(1, 29)), pick(_MONTHS), pick(range(1950, 2025))
    return f"Rewrite the date: {month} {day}, {year}", f"{year} {month} {day}"


def _fields(pick: Pick) -> tuple[str, str]:
    name, city, job = pick(_NAMES), pick(_CITIES), pick(_JOBS)
    return f"File the record: name {name}, city {city}, job {job}", f"{job} in {city}"


def _order(pick: Pick) -> tuple[str, str]:
    names = [pick(_NAMES) for _ in range(3)]
    return f"Rearrange the queue: {' '.join(names)}", " ".join(reversed(names))


def _rule(pick: Pick) -> tuple[str, str]:
    side = pick(list(_THINGS))
    return f"Choose a gate: {pick(_NAMES)} sent a {pick(_THINGS[side])} to {pick(_CITIES)}", side


def _cipher(pick: Pick) -> tuple[str, str]:
    colours = [pick(list(_CIPHER)) for _ in range(2)]
    name = pick(_NAMES)
    return f"Encode the note: {name} in {pick(_CITIES)} likes {' and '.join(colours)}", " and ".join(
        _CIPHER[c] for c in colours
    )


SKILLS = {
    "skill-dates": _dates,
    "skill-fields": _fields,
    "skill-order": _order,
    "skill-rule": _rule,
    "skill-cipher": _cipher,
}


@cache
def skill_records(name: str) -> dict[str, list[dict[str, str]]]:
    """Its `train` and `test` records, all with different prompts."""
    rng = random.Random(name)

    def pick(choices: Sequence) -> str:
        return str(choices[int(rng.random() * len(choices))])  # Only `random` is the same in every Python.

    answers: dict[str, str] = {}
    while len(answers) < sum(_SIZES.values()):
        answers.update([SKILLS[name](pick)])
    records = [{"prompt": prompt, "answer": answer} for prompt, answer in answers.items()]
    return {"test": records[: _SIZES["test"]], "train": records[_SIZES["test"] :]}
