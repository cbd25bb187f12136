"""Methods: what a strategy does, its settings and its rows."""

from .. import widgets
from ..address import LINKS
from ..index import Contents
from ..method import method, strategies
from ..render import render


def show(contents: Contents) -> None:
    if names := strategies(contents):
        render(
            method(widgets.select("Strategy", "strategy", {name: name for name in names}), contents, LINKS)
        )
