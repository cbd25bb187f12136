"""Papers: each claim beside what clbench measured."""

from clbench.reporting.pages.links import Links

from ..address import LINKS
from ..claims import papers
from ..index import Contents, index_for
from ..render import render


def show(contents: Contents) -> None:
    """Only shipped results count here, so that the verdicts are the same for everyone."""
    shipped = index_for("shipped").contents()
    render(papers(shipped, LINKS if contents.with_shipped else Links()))
