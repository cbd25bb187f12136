"""Places names beside the dots of a scatter plot, so that no name covers a dot or another name."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

# These are in pixels. A letter's width errs on the wide side, because the font is the reader's.
LINE_HEIGHT, GAP = 14, 9
_LETTER_WIDTH, _DOT_RADIUS = 6.8, 5


class Label(NamedTuple):
    text: str
    across: float
    """Its dot's place, as a share of the plot's width."""
    down: float
    """Its dot's distance from the top, in pixels."""
    reach: int
    """How many lines above or below its dot it may stand."""


class Spot(NamedTuple):
    side: int
    """1 to the right of the dot, and -1 to its left."""
    lower: float
    """How many pixels below the dot its middle is."""


def spots(
    labels: Sequence[Label], dots: Sequence[tuple[float, float]], widths: Sequence[int], height: int
) -> list[Spot | None]:
    """For each label in turn, the nearest spot that is free in plots of all the `widths`, if there is one.

    `dots` has the `across` and `down` of every dot, with or without a label.
    """
    plots = np.array(widths, float)
    # A box is its left, right, top and bottom edges, in each of the plots.
    taken = np.array([_box(x * plots, y, 2 * _DOT_RADIUS, 2 * _DOT_RADIUS) for x, y in dots])
    found: list[Spot | None] = []
    for label in labels:
        lines = label.text.split("\n")
        wide, high = _LETTER_WIDTH * max(map(len, lines)), LINE_HEIGHT * len(lines)
        half_lines = sorted(range(-2 * label.reach, 2 * label.reach + 1), key=abs)
        found.append(None)
        for step, side in product(half_lines, (1, -1)):
            spot = Spot(side, step * LINE_HEIGHT / 2)
            box = _box(label.across * plots + side * (GAP + wide / 2), label.down + spot.lower, wide, high)
            left, right, top, bottom = box
            outside = (left < 0) | (right > plots) | (top < 0) | (bottom > height)
            apart = (
                (taken[:, 1] <= left)
                | (right <= taken[:, 0])
                | (taken[:, 3] <= top)
                | (bottom <= taken[:, 2])
            )
            if apart.all() and not outside.any():
                found[-1], taken = spot, np.concatenate([taken, [box]])
                break
    return found


def _box(x: np.ndarray, y: float, width: float, height: float) -> np.ndarray:
    level = np.full_like(x, y)
    return np.array([x - width / 2, x + width / 2, level - height / 2, level + height / 2])
