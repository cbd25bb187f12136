"""The papers' claims, from `claims.yaml`, each with the verdict that follows from its evidence."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import yaml
from markupsafe import Markup
from pydantic import TypeAdapter

from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Page, joined, link, tag
from clbench.reporting.pages.board import Links

from .equal_learning import EqualLearning
from .evidence import Comparison, Finding, Level, Part, Positions, Recorded
from .index import Contents
from .method import from_markdown

_LOOKS = {"Holds": "for", "Holds in part": "mixed", "Mixed": "mixed", "Does not hold": "against"}
_INTRODUCTION = (
    "What two papers claim, beside the shipped results. Our models and budgets are far smaller, so a verdict "
    "says whether a claim carries over to them. Reported numbers never enter a ranking. Ranked boards and "
    "studies with three seeds decide a verdict where they have the rows; otherwise it is provisional. A ± is "
    "half the 95% interval of a paired difference, taken as a single comparison."
)


class Claim(Part):
    claim: str
    reported: str
    evidence: tuple[Comparison | EqualLearning | Level | Positions | Recorded, ...] = ()
    differs: str = ""

    def findings(self, shipped: Contents, links: Links) -> list[Finding]:
        """What each of the `shipped` boards shows about the claim. Findings that decide come first."""
        found = []
        for evidence in self.evidence:
            if isinstance(evidence, Recorded):
                found.append(evidence.finding())
                continue
            for board in (board for board in shipped.boards.values() if board.on_test_data):
                name = shipped.titles[board.key]
                title = link(f"{name} · trial run" if board.is_trial else name, links.board(board))
                found += [
                    each._replace(text=title + ", " + each.text) for each in evidence.findings(board, links)
                ]
        return sorted(found, key=lambda finding: not finding.decides)


class Paper(Part):
    method: str
    source: str
    differs: str
    claims: list[Claim]


def read_papers() -> list[Paper]:
    content = yaml.safe_load(Path(__file__).with_name("claims.yaml").read_text("utf-8"))
    return TypeAdapter(list[Paper]).validate_python(content)


def verdict(findings: Sequence[Finding]) -> tuple[str, bool]:
    """The verdict, and whether it is provisional."""
    ranked = [finding for finding in findings if finding.decides]
    sides = {finding.side for finding in ranked or findings}
    if "for" in sides:
        word = "Mixed" if "against" in sides else "Holds in part" if "undecided" in sides else "Holds"
    else:
        word = "Does not hold" if "against" in sides else "Cannot tell" if sides else "Not measured"
    return word, bool(findings) and not ranked


def papers(shipped: Contents, links: Links) -> Page:
    yield tag("h1", "Papers")
    yield blocks.text(_INTRODUCTION)
    for paper in read_papers():
        findings = [claim.findings(shipped, links) for claim in paper.claims]
        tally = Counter(map(verdict, findings))
        yield blocks.heading(paper.method)
        yield blocks.text(joined(" ", (_badge(*each, f": {count}") for each, count in tally.most_common())))
        yield from_markdown(f"{paper.source}\n\n**How the settings differ.** {paper.differs}")
        yield from map(_card, paper.claims, findings)


def _card(claim: Claim, findings: Sequence[Finding]) -> Markup:
    parts = [
        blocks.text(_badge(*verdict(findings)), " ", tag("strong", from_markdown(claim.claim, inline=True))),
        blocks.text("The paper reports: ", from_markdown(claim.reported, inline=True)),
    ]
    ranked, others = ([each for each in findings if each.decides == wanted] for wanted in (True, False))
    unranked = "Other evidence, which does not count towards the verdict:"
    if not ranked:
        unranked = "No ranked board or study with three seeds decides this, so this evidence is provisional:"
    for title, group in (("Evidence that decides:", ranked), (unranked, others)):
        if group:
            lines = (tag("span", each.side, class_=f"badge {each.side}") + " " + each.text for each in group)
            parts += [blocks.small(title), blocks.bullets(lines)]
    if not findings:
        parts.append(blocks.small("No shipped result tests this."))
    if claim.differs:
        parts.append(blocks.small(from_markdown(claim.differs, inline=True)))
    return tag("article", *parts)


def _badge(word: str, provisional: bool, ending: str = "") -> Markup:
    label = f"{word} (provisional)" if provisional else word
    return tag("span", label, ending, class_=f"badge {_LOOKS.get(word, '')}")
