"""Pages about made-up people, with questions on them. They are generated here, so no model has seen them.

Each value is one common word. Within a task all values of a fact are equally frequent, so a model that has
not tied a value to a name is at chance.
"""

import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import cycle
from typing import NamedTuple, TypeVar

from clbench.data.questions import Question
from clbench.data.rows import Row

MOST_WORDINGS = 6
_CORRECTED_EVERY = 3
"""Each task but the first corrects one earlier fact for this many of its own people."""

T = TypeVar("T")


class _Attribute(NamedTuple):
    values: str
    wordings: tuple[str, ...]
    """The last two are never trained. They give the perplexity on validation rows and on test rows."""
    questions: dict[str, str]
    """By their split."""


_ATTRIBUTES = (
    _Attribute(
        "Berlin Boston Cairo Chicago Dublin London Madrid Moscow Paris Rome Sydney Tokyo",
        (
            "{name} lives in {value}.",
            "The home of {name} is {value}.",
            "{name} is a resident of {value}.",
            "You can find {name} in {value}.",
            "{name} has settled in {value}.",
            "Letters to {name} go to {value}.",
            "{name} has an address in {value}.",
            "{name} keeps a house in {value}.",
        ),
        {"validation": "What is the home city of {name}?", "test": "In which city is {name} based?"},
    ),
    _Attribute(
        "chef dentist doctor farmer judge lawyer nurse painter pilot soldier teacher writer",
        (
            "{name} works as a {value}.",
            "By trade, {name} is a {value}.",
            "{name} earns a living as a {value}.",
            "The occupation of {name} is {value}.",
            "{name} is employed as a {value}.",
            "{name} has a career as a {value}.",
            "{name} spends the week as a {value}.",
            "{name} gets paid to be a {value}.",
        ),
        {"validation": "What job does {name} have?", "test": "What is the profession of {name}?"},
    ),
    _Attribute(
        "cat dog duck frog goat horse lizard mouse pig rabbit snake turtle",
        (
            "{name} has a pet {value}.",
            "At home, {name} keeps a {value}.",
            "{name} looks after a {value}.",
            "The companion of {name} is a {value}.",
            "Every morning, {name} feeds a {value}.",
            "{name} has adopted a {value}.",
            "{name} takes care of a tame {value}.",
            "{name} shares the garden with a {value}.",
        ),
        {"validation": "What kind of pet belongs to {name}?", "test": "Which animal does {name} own?"},
    ),
)
_OPENINGS = "Bal Cor Dav El Fen Gar Hal Is Jor Kel Lor Mar Nev Or Pel Quin Ros Sel Tor Ul Val Wen Yor Zan"
_FIRST_ENDINGS = "a an en ia ic in is o on us"
_LAST_ENDINGS = "bach by dale feld gate holm ley mont ov sen stad wick"


class FactTask(NamedTuple):
    pages: dict[str, list[Row]]
    """By their split."""
    questions: list[Question]


class _Fact(NamedTuple):
    name: str
    attribute: _Attribute
    value: str


@cache
def fact_tasks(tasks: int, people: int, wordings: int, seed: int) -> list[FactTask]:
    """The first tasks of a longer stream are those of a shorter one, and `wordings` changes no fact."""
    rng = random.Random(f"facts {seed}")
    names, made = _names(rng), []
    uncorrected: list[_Fact] = []
    for number in range(tasks):
        values = [cycle(_shuffled(attribute.values.split(), rng)) for attribute in _ATTRIBUTES]
        pages = [
            [_Fact(name, attribute, next(of)) for attribute, of in zip(_ATTRIBUTES, values, strict=True)]
            for _, name in zip(range(people), names, strict=False)
        ]
        corrections = []
        for _ in range(max(1, people // _CORRECTED_EVERY) if uncorrected else 0):
            old = uncorrected.pop(int(rng.random() * len(uncorrected)))
            others = [value for value in old.attribute.values.split() if value != old.value]
            corrections.append([old._replace(value=_drawn(others, rng))])
        uncorrected += [fact for page in pages for fact in page]
        made.append(_task(pages + corrections, wordings, f"facts {seed} task {number}"))
    return made


def _task(pages: list[list[_Fact]], wordings: int, seed: str) -> FactTask:
    def in_wording(number: int) -> list[Row]:
        rng = random.Random(f"{seed} wording {number}")
        return [Row(_text(_shuffled(facts, rng), number), title=facts[0].name) for facts in pages]

    train = [row for number in range(wordings) for row in in_wording(number)]
    questions = [
        Question(text.format(name=name), tuple(attribute.values.split()), value, _text(facts, 0), split)
        for facts in pages
        for name, attribute, value in facts
        for split, text in attribute.questions.items()
    ]
    return FactTask({"train": train, "validation": in_wording(-2), "test": in_wording(-1)}, questions)


def _text(facts: Sequence[_Fact], wording: int) -> str:
    return " ".join(of.attribute.wordings[wording].format(name=of.name, value=of.value) for of in facts)


def _names(rng: random.Random) -> Iterator[str]:
    """No name comes twice. There are 69,000."""
    given = set()
    while True:
        first, last = (
            _drawn(_OPENINGS.split(), rng) + _drawn(endings.split(), rng)
            for endings in (_FIRST_ENDINGS, _LAST_ENDINGS)
        )
        if (first, last) not in given:
            given.add((first, last))
            yield f"{first} {last}"


def _drawn(items: Sequence[T], rng: random.Random) -> T:
    """Of the generator's methods, only `random` is the same in every Python."""
    return items[int(rng.random() * len(items))]


def _shuffled(items: Sequence[T], rng: random.Random) -> list[T]:
    return sorted(items, key=lambda _: rng.random())
