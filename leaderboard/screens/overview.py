"""Which method?: the strategies against all ranked boards."""

from ..address import LINKS
from ..index import Contents
from ..overview import overview
from ..render import render


def show(contents: Contents) -> None:
    render(overview(contents, LINKS))
