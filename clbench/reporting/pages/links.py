"""Where one page points to another. A report stands alone, so by default there is nowhere."""

from clbench.config.views import View
from clbench.reporting.board import Board
from clbench.reporting.rows import BoardRow


class Links:
    def board(self, board: Board) -> str | None:
        return None

    def run(self, board: Board, view: View, row: BoardRow, number: int = 0) -> str | None:
        """`number` counts along the row's entries."""
        return None

    def strategy(self, name: str) -> str | None:
        return None

    def sorted_by(self, order: str) -> str | None:
        """The page at hand in another order; see `tables.in_order`."""
        return None
