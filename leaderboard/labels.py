"""Where the names of a scatter plot's points fit without covering each other, or another point."""

from typing import Literal, NamedTuple

import pandas as pd

Side = tuple[Literal["left", "right"], int]
"""How a name is aligned, and how many pixels below its point it stands."""

_MOST_LABELLED = 40
# A letter's width and a pixel's height, as fractions of a plot that fills half a laptop's screen.
_LETTER, _PIXEL = 0.014, 0.003
_LINE = 13 * _PIXEL
_SIDES: tuple[Side, ...] = tuple((side, down) for down in (0, -11, 12) for side in ("left", "right"))


class _Box(NamedTuple):
    start: float
    end: float
    level: float

    def covers(self, other: "_Box", height: float) -> bool:
        return abs(self.level - other.level) < height and self.start <= other.end and other.start <= self.end


def label_places(points: pd.DataFrame) -> dict[Side, list[int]]:
    """The points' indices by side. Earlier points choose first, and some get no room."""
    across, up = ((v - v.min()) / ((v.max() - v.min()) or 1) for v in (points["x"], points["y"]))
    dots = [_Box(x - _LETTER / 2, x + _LETTER / 2, y) for x, y in zip(across, up, strict=True)]
    names: list[_Box] = []
    places: dict[Side, list[int]] = {}
    for index, name in points["name"][:_MOST_LABELLED].items():
        width = _LETTER * min(len(name), 26)
        for side, down in _SIDES:
            start = across[index] + (_LETTER if side == "left" else -_LETTER - width)
            box = _Box(start, start + width, up[index] - down * _PIXEL)
            on_a_dot = any(box.covers(dot, 0.7 * _LINE) for dot in dots)
            on_a_name = any(box.covers(other, _LINE) for other in names)
            if not (on_a_dot or on_a_name) and box.start >= -0.04 and box.end <= 1.04:
                names.append(box)
                places.setdefault((side, down), []).append(index)
                break
    return places
