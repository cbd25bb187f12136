"""Where the names of a scatter plot's points fit without covering each other."""

from typing import Literal

import pandas as pd

Side = tuple[Literal["left", "right"], int]
"""How a name is aligned, and how many pixels below its point it stands."""

_MOST_LABELLED = 40
# As shares of a plot's width and height, at half a laptop's screen.
_LETTER, _LINE = 0.014, 0.05
_SIDES: tuple[Side, ...] = (("left", -8), ("left", 9), ("right", -8), ("right", 9))


def label_places(points: pd.DataFrame) -> dict[Side, list[int]]:
    """The points' indices by side. Earlier points choose first, and some get no room."""
    across, up = ((v - v.min()) / ((v.max() - v.min()) or 1) for v in (points["x"], points["y"]))
    taken: list[tuple[float, float, float]] = []
    places: dict[Side, list[int]] = {}
    for index, name in points["name"][:_MOST_LABELLED].items():
        width = _LETTER * (min(len(name), 26) + 1)
        for side, down in _SIDES:
            start = across[index] - width * (side == "right")
            end, level = start + width, up[index] + _LINE / 2 * (1 if down < 0 else -1)
            clear = all(
                abs(level - y) >= _LINE * 0.9 or start > stop or end < begin for begin, stop, y in taken
            )
            if clear and start >= -0.04 and end <= 1.04:
                taken.append((start, end, level))
                places.setdefault((side, down), []).append(index)
                break
    return places
