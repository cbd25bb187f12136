"""The papers' claims, from `claims.yaml`, with the figures that the shipped results give for each."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict

from clbench.boards.board import Board, boards_of
from clbench.boards.entry import read_entries
from clbench.boards.intervals import Estimate, formatted
from clbench.boards.rows import BoardRow
from clbench.results.store import load_result, shipped_results
from clbench.results.table import number

Boards = Mapping[str, Board]
Finding = Literal["better", "worse", "no different"]
Verdict = Literal["Holds", "Holds in part", "Does not hold", "Cannot tell", "Not measured"]

_POSITIONS = (1, 11, 61)


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Comparison(_Part):
    """A row against the best of some others."""

    board: str
    row: str
    against: list[str]
    measure: Literal["score", "general", "domains"] = "score"
    expect: Finding
    """The finding that the verdict rests on. A test checks it against the shipped results."""

    def _compare(self, boards: Boards) -> tuple[BoardRow, BoardRow, Estimate]:
        board = boards[self.board]
        view, tasks, general = board.views[0], board.run.tasks, board.run.general
        rows = {row.name: row for row in board.rows}
        row, rivals = rows[self.row], [rows[name] for name in self.against]
        means = {rival: found.mean for rival in rivals if (found := rival.estimate(view.score, view))}
        rival = max(means, key=lambda rival: view.score.sign * means[rival])
        shares = {
            "score": board.shares(view),
            "general": dict.fromkeys(general, 1 / max(len(general), 1)),
            "domains": dict.fromkeys(tasks, 1 / len(tasks)),
        }
        return row, rival, board.difference(row, rival, view, shares[self.measure])

    def finding(self, boards: Boards) -> Finding:
        *_, gap = self._compare(boards)
        if not gap.excludes_zero:
            return "no different"
        return "better" if gap.mean * boards[self.board].views[0].score.sign > 0 else "worse"

    def describe(self, boards: Boards) -> str:
        row, rival, gap = self._compare(boards)
        view = boards[self.board].views[0]
        shown = {"score": view.score, "general": view.forgetting, "domains": view.learning}[self.measure]
        ours, theirs = (
            formatted(shown, side.estimate(shown, view), with_margin=False) for side in (row, rival)
        )
        finding = self.finding(boards).replace("no different", "cannot be told apart")
        unit = "points" if view.score.higher_is_better else "bits/byte"
        return (
            f"{_named(self.board, boards)}, {shown.title}: `{row.name}` {ours}, `{rival.name}` {theirs}. "
            f"{finding.capitalize()} ({formatted(view.score, gap)} {unit}; {_runs(row, rival)})."
        )


class Figures(_Part):
    """A row's AvgAcc / FA / FM on several boards."""

    boards: list[str]
    row: str

    def describe(self, boards: Boards) -> str:
        lines = []
        for name in self.boards:
            view, row = boards[name].views[0], {row.name: row for row in boards[name].rows}[self.row]
            fa, fm, avg_acc = (formatted(m, row.estimate(m, view), with_margin=False) for m in view.measures)
            lines.append(f"{avg_acc} / {fa} / {fm} on {_named(name, boards)}")
        return f"`{self.row}`: {', '.join(lines)}."


class Positions(_Part):
    """The base model's loss along a window of general text."""

    positions_on: str

    def describe(self, boards: Boards) -> str:
        *_, general = load_result(boards[self.positions_on].entries[0].path).scores[0].values()
        losses = (f"{number(general.loss_by_position[at - 1])} at token {at}" for at in _POSITIONS)
        board = _named(self.positions_on, boards)
        return f"{board}: the base model's loss on general text is {', '.join(losses)}."


class Claim(_Part):
    claim: str
    reported: str
    evidence: list[Comparison | Figures | Positions] = []
    measured: str = ""
    """A measurement that is in no shipped result, with its source."""
    differs: str = ""
    verdict: Verdict
    because: str = ""

    def findings(self, boards: Boards) -> list[str]:
        lines = []
        for evidence in self.evidence:
            try:
                lines.append(evidence.describe(boards))
            except KeyError as missing:
                lines.append(f"The shipped results for {missing} are missing or cannot be read.")
        return lines + [self.measured] * bool(self.measured)


class Paper(_Part):
    method: str
    source: str
    differs: str
    claims: list[Claim]


class Claims(_Part):
    boards: dict[str, tuple[str, ...]]
    """A name for the board with the most shipped runs on these tasks. Ranked boards have their own."""
    papers: list[Paper]


@cache
def papers() -> tuple[list[Paper], Boards]:
    """Only shipped results count here, so that the verdicts are the same for everyone."""
    claims = Claims.model_validate(yaml.safe_load(Path(__file__).with_name("claims.yaml").read_text("utf-8")))
    shipped = boards_of(read_entries(shipped_results(), shipped=True)[0])
    by_tasks = {tuple(board.run.tasks): board for board in reversed(shipped) if not board.name}
    named = {name: by_tasks[tasks] for name, tasks in claims.boards.items() if tasks in by_tasks}
    return claims.papers, named | {board.name: board for board in shipped if board.name}


def _named(name: str, boards: Boards) -> str:
    """With what makes it weaker evidence than a ranked board."""
    board = boards[name]
    return f"**{name}**" + " (local samples)" * (not board.repeatable) + " (trial run)" * board.is_trial


def _runs(*rows: BoardRow) -> str:
    counts = sorted({len(row.entries) for row in rows})
    return "1 run" if counts == [1] else f"{' and '.join(map(str, counts))} runs"
