"""The ranked chart: a line for each row of a board, with its score and the score's interval.

It is HTML and not a drawing, so that its names are links and it fits a screen of any width.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from markupsafe import Markup

from clbench.config.views import Measure, View
from clbench.reporting import families
from clbench.reporting.board import Board
from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Links, link, tag
from clbench.reporting.rows import BoardRow
from clbench.reporting.table import rank_text
from clbench.results.about import PLAIN_TRAINING
from clbench.results.intervals import Estimate


class Axis(NamedTuple):
    """Places scores along a line, with the better ones to the right."""

    worst: float
    best: float

    @classmethod
    def over(cls, values: Iterable[float], measure: Measure) -> "Axis":
        """A score where higher is better runs from 0 to 100. Any other has no bounds, and spans `values`."""
        if measure.higher_is_better:
            return cls(0, 100)
        ordered = sorted(values)
        padding = (ordered[-1] - ordered[0]) / 25 or 1
        return cls(ordered[-1] + padding, ordered[0] - padding)

    def percent(self, value: float) -> float:
        return min(max(100 * (value - self.worst) / (self.best - self.worst), 0), 100)


def ranked_chart(board: Board, view: View, links: Links, ruled_out: Collection[BoardRow] = ()) -> Markup:
    """The ranked rows and the references, in the order of their scores. Those `ruled_out` are faint."""
    scores = {
        place.row: (place.rank, score)
        for place in board.standings(view)
        if (place.rank or place.row.for_reference) and (score := place.row.estimate(view.score, view))
    }
    axis = Axis.over((end for _, score in scores.values() for end in _ends(score)), view.score)
    plain = board.plain_training(view)
    rule = Markup()
    if plain:
        rule = tag("span", class_="rule", style=f"left:{axis.percent(scores[plain][1].mean):.1f}%")
    lines = []
    for row in sorted(scores, key=lambda row: -view.score.sign * scores[row][1].mean):
        (rank, score), about = scores[row], row.about
        low, high = sorted(map(axis.percent, _ends(score)))
        looks = {"faint": row in ruled_out, "reference": row.for_reference, "yours": row.yours}
        name = link(row.name, links.run(board, view, row) if row.entries else None)
        remark = PLAIN_TRAINING if row is plain else about.full_name
        lines.append(
            tag(
                "li",
                tag("span", rank_text(rank) if rank else "ref.", class_="rank"),
                tag("span", name, " ", tag("small", remark) if row.entries else "", class_="name"),
                tag(
                    "span",
                    rule,
                    tag("span", class_="interval", style=f"left:{low:.1f}%;width:{high - low:.1f}%"),
                    tag("span", class_="point", style=f"left:{axis.percent(score.mean):.1f}%"),
                    class_="track",
                ),
                tag("span", row.score_text(view, with_margin=False), class_="score"),
                class_=" ".join(["plain"] * (row is plain) + [look for look in looks if looks[look]]),
                style=f"--family:{families.colour(about.family)}",
                title=f"{about.full_name}: {row.score_text(view)}. {about.idea}",
            )
        )
    titles = {"rank": "Rank", "name": "Method", "track": "better →", "score": view.score.title}
    head = tag("div", *(tag("span", text, class_=look) for look, text in titles.items()), class_="head")
    return tag(
        "div", head, tag("ol", *lines), blocks.legend(row.about.family for row in scores), class_="ranked"
    )


def _ends(score: Estimate) -> tuple[float, float]:
    return score.mean - (score.margin or 0), score.mean + (score.margin or 0)
