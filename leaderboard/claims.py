"""The papers' claims, from `claims.yaml`, each with the verdict that follows from its evidence."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from markupsafe import Markup
from pydantic import TypeAdapter

from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Links, Page, link, tag

from .equal_learning import EqualLearning
from .evidence import Answers, Comparison, Finding, Level, Part, Positions, Recorded
from .index import Contents
from .method import from_markdown

_LOOKS = {"Holds": "for", "Holds in part": "mixed", "Mixed": "mixed", "Does not hold": "against"}
_INTRODUCTION = (
    "Our models and budgets are far smaller than the papers', so a verdict says whether a claim carries over "
    "to them. Intervals are paired, at 95%."
)


class Claim(Part):
    claim: str
    reported: str
    evidence: tuple[Answers | Comparison | EqualLearning | Level | Positions | Recorded, ...] = ()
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
    judged = [(paper, [claim.findings(shipped, links) for claim in paper.claims]) for paper in read_papers()]
    lines = [
        [paper.method, link(claim.claim, f"#{paper.method}-{number}"), _badge(*verdict(findings[number]))]
        for paper, findings in judged
        for number, claim in enumerate(paper.claims)
    ]
    yield blocks.table_of("Do the papers' claims hold here?", ["Paper", "Claim", "Verdict"], lines)
    yield blocks.small(_INTRODUCTION)
    for paper, findings in judged:
        yield blocks.heading(paper.method)
        yield from_markdown(paper.source)
        yield blocks.details("How our settings differ from the paper's", from_markdown(paper.differs))
        for number, claim in enumerate(paper.claims):
            summary = tag("summary", _badge(*verdict(findings[number])), " ", claim.claim)
            yield tag("details", summary, _card(claim, findings[number]), id=f"{paper.method}-{number}")


def _card(claim: Claim, findings: Sequence[Finding]) -> Markup:
    parts = [blocks.text("The paper reports: ", from_markdown(claim.reported, inline=True))]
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


def _badge(word: str, provisional: bool) -> Markup:
    label = f"{word} (provisional)" if provisional else word
    return tag("span", label, class_=f"badge {_LOOKS.get(word, '')}")
