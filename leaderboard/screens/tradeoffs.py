"""Trade-offs: which strategies no other beats on two counts at once."""

from clbench.reporting import captions
from clbench.reporting.pages import blocks
from clbench.reporting.pages.trade_offs import trade_offs

from .. import widgets
from ..index import Contents
from ..render import link_button, render


def show(contents: Contents) -> None:
    board, view, _ = widgets.choose_board(contents)
    cautions = map(blocks.caution, captions.cautions(board, view))
    render([blocks.text(captions.purpose(board), " ", view.meaning), *cautions, *trade_offs(board, view)])
    link_button()
