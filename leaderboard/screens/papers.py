"""Papers: each claim beside what clbench measured."""

from collections import Counter

import streamlit as st

from ..claims import Boards, Claim, Verdict, papers
from ..index import Contents

_COLOURS: dict[Verdict, str] = {
    "Holds": "green",
    "Holds in part": "orange",
    "Does not hold": "red",
    "Cannot tell": "gray",
    "Not measured": "gray",
}


def show(_: Contents) -> None:
    st.markdown(
        "What two papers claim, beside the shipped results. Our models and budgets are far smaller, so a "
        "verdict says whether a claim carries over to them. **Reported numbers never enter a ranking.** "
        "A ± is half the 95% interval of a paired difference, taken as a single comparison. "
        "Nobody else can repeat evidence from local samples, which are not distributed."
    )
    all_papers, boards = papers()
    for paper in all_papers:
        st.subheader(paper.method, anchor=False)
        tally = Counter(claim.verdict for claim in paper.claims)
        st.markdown(" ".join(f":{_COLOURS[v]}-badge[{v}: {tally[v]}]" for v in _COLOURS if v in tally))
        st.markdown(f"{paper.source}\n\n**How the settings differ.** {paper.differs}")
        for claim in paper.claims:
            _claim(claim, boards)


def _claim(claim: Claim, boards: Boards) -> None:
    with st.container(border=True):
        st.markdown(f":{_COLOURS[claim.verdict]}-badge[{claim.verdict}] **{claim.claim}** {claim.because}")
        reported, measured = st.columns([2, 3], gap="medium")
        reported.caption("The paper reports")
        reported.markdown(claim.reported)
        measured.caption("We measured")
        measured.markdown("\n".join(f"- {line}" for line in claim.findings(boards)) or "Nothing.")
        if claim.differs:
            st.caption(f"Settings: {claim.differs}")
