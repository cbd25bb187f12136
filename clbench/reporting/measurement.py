"""What `clbench measure` found, in tables and sentences."""

from more_itertools import map_reduce

from clbench.reporting.table import Table, number, percent
from clbench.results.budget import Standing
from clbench.results.change import BITS_PER_BYTE, Change
from clbench.results.chat_checks import lost_answers
from clbench.results.measured import MeasuredResult
from clbench.results.worst import WORST_FILE, WorstText, read_worst

CHANGE_COLUMNS = ("before", "after", "change", "95% interval", "verdict")
SHOWN_TEXTS = 3
"""How many of the worst texts are quoted from each task or general text."""
_SHOWN_CHARACTERS = 70
_SHOWN_ANSWERS = 5


def change_cells(change: Change) -> list[str]:
    """A cell for each of `CHANGE_COLUMNS`."""
    decimals = _decimals(change)
    interval = " to ".join(_signed(change, end) for end in change.interval) if change.interval else "-"
    before, after = number(change.before, decimals), number(change.after, decimals)
    return [before, after, _signed(change, change.change), interval, change.verdict]


def _decimals(change: Change) -> int:
    if change.role == "checks":
        return 0
    return 3 if change.role == "probe" or change.quantity == BITS_PER_BYTE else 1


def _signed(change: Change, amount: float) -> str:
    return percent(amount) if change.relative else f"{amount:+z,.{_decimals(change)}f}"


def measurement_tables(result: MeasuredResult) -> list[Table]:
    """An overview if there are several checkpoints, and then the main one in full."""
    tables = [overview_table(result)] if len(result.checkpoints) > 1 else []
    tables.append(checkpoint_table(result, result.main_checkpoint))
    if lost := lost_answers_table(result, result.main_checkpoint):
        tables.append(lost)
    return tables


def lost_answers_table(result: MeasuredResult, checkpoint: str) -> Table | None:
    """A few of the chat checks that the base model passes and `checkpoint` fails, if there are any."""
    base, later = (result.chat_checks.get(name, []) for name in (result.stages[0].name, checkpoint))
    lost = lost_answers(base, later)
    rows = [
        [_opening(text, _SHOWN_CHARACTERS // 2) for text in (old.question, old.answer, new.answer)]
        for old, new in lost[:_SHOWN_ANSWERS]
    ]
    title = f"{len(rows)} of the {len(lost)} chat answers that {checkpoint} lost"
    return Table(title, ["question", "before", "after"], rows, label_columns=3) if rows else None


def standing_in_budget(result: MeasuredResult) -> dict[str, str]:
    """By checkpoint: "keep", "within" or "over". It is empty if there is no budget."""
    if result.budget is None:
        return {}
    words = {stage.name: "within" for stage in result.stages[1:]} | dict.fromkeys(result.over_budget, "over")
    return words | {result.to_keep: "keep"} if result.to_keep else words


def overview_table(result: MeasuredResult) -> Table:
    stages = [stage.name for stage in result.stages[1:]]
    columns: dict[tuple[str, str], dict[str, str]] = {}
    if standing := standing_in_budget(result):
        columns["", "budget"] = standing
    for change in result.changes:
        verdict = "?" if change.verdict == "cannot tell" else change.verdict
        cell = f"{_signed(change, change.change)} {verdict}"
        columns.setdefault((change.role, change.name), {})[change.stage] = cell
    return Table(
        "Change from the base model (?: cannot tell)",
        ["", *(name for _, name in columns)],
        [[stage, *(cells.get(stage, "-") for cells in columns.values())] for stage in stages],
        {(row, 1) for row, stage in enumerate(stages) if standing.get(stage) in ("keep", "over")},
    )


def checkpoint_table(result: MeasuredResult, checkpoint: str) -> Table:
    found, header = result.changes_at(checkpoint), ["", "", *CHANGE_COLUMNS]
    rows = [[change.name, change.quantity, *change_cells(change)] for change in found]
    if any(change.lost is not None for change in found):
        header += ["lost", "gained"]
        for row, change in zip(rows, found, strict=True):
            row += [number(change.lost, 0), number(change.gained, 0)]
    worse = {(row, header.index("verdict")) for row, of in enumerate(found) if of.verdict == "worse"}
    return Table(f"{checkpoint} against the base model", header, rows, worse)


def checkpoint_sentence(result: MeasuredResult, checkpoint: str) -> str:
    found = result.changes_at(checkpoint)
    # The general texts together are named only where they show what none of them shows alone.
    alone = {change.verdict for change in found if change.role == "general"}
    found = [change for change in found if change.role != "overall" or change.verdict not in alone]
    parts = [
        f"{words} {', '.join(names)}"
        for verdict, words in (("better", "better on"), ("worse", "worse on"))
        if (names := [change.name for change in found if change.verdict == verdict])
    ]
    return (
        f"{checkpoint} is {'; and '.join(parts) or 'neither clearly better nor clearly worse on anything'}."
    )


def measurement_sentences(result: MeasuredResult) -> list[str]:
    """The outcome in words: what to keep and its verdicts, any changed tokenizer, and the budget."""
    lines = [checkpoint_sentence(result, result.main_checkpoint)]
    if len(result.checkpoints) > 1:
        lines[0] = f"{_what_to_keep(result)} {lines[0]}"
    if result.other_tokenizer:
        lines.append(
            f"The tokenizer of {', '.join(result.other_tokenizer)} is not the base model's, so texts are "
            f"compared in {BITS_PER_BYTE}. Any perplexity is per token of the base model."
        )
    if result.budget is not None and result.general:
        standings, over = result.standings(), result.over_budget
        most = max(over or standings, key=lambda stage: standings[stage].rise)
        count = f" {len(over)} of {len(standings)} checkpoints are over." if len(over) > 1 else ""
        verdict = f"{'OVER' if over else 'Within'} the budget of {100 * result.budget:g}%"
        lines.append(f"{verdict}: at {most}, {standing_words(standings[most])}.{count}")
    return lines


def standing_words(standing: Standing) -> str:
    """What a budget limits, as part of a sentence."""
    words = f"the perplexity of {standing.worst_text} changes by {percent(standing.rise)}"
    if len(standing.rises) > 1:
        words += f", the worst of {len(standing.rises)} general texts"
    if standing.lost_answers:
        words += f", and answers are clearly lost in {', '.join(standing.lost_answers)}"
    return words


def _what_to_keep(result: MeasuredResult) -> str:
    if result.budget is None:
        return "To have a checkpoint chosen, measure with a limit on forgetting, such as --budget 3%."
    if len(result.over_budget) == len(result.checkpoints):
        return "Keep none of these checkpoints, because each is over the budget."
    if not result.to_keep:
        return "Keep none of these checkpoints, because those within the budget have not learned your tasks."
    reason = "does best on your tasks" if result.tasks_to_learn else "is the latest"
    return f"Keep {result.to_keep}, which {reason} among the checkpoints within the budget."


def own_worst_table(result: MeasuredResult) -> Table | None:
    """Quotes the user's texts that got worst under the main checkpoint, if any did. `result` is stored."""
    assert result.path is not None
    checkpoint = result.main_checkpoint
    own = (
        text
        for text in read_worst(result.path.parent)
        if text.stage == checkpoint and result.data_origins[text.name] != "embedded"
    )
    by_name = map_reduce(own, lambda text: text.name)
    shown = [text for texts in by_name.values() for text in texts[:SHOWN_TEXTS]]
    if not shown:
        return None
    title = f"Your texts that got worst under {checkpoint} (more in {WORST_FILE})"
    return Table(title, ["", "", "before", "after", "text"], list(map(_worst_cells, shown)))


def _worst_cells(worst: WorstText) -> list[str]:
    shown = _opening(titled_text(worst), _SHOWN_CHARACTERS)
    if worst.answers:
        shown = "{} [{} → {}]".format(*(_opening(text, 30) for text in (worst.text, *worst.answers)))
    return [worst.name, worst.quantity, *before_and_after(worst), shown]


def titled_text(worst: WorstText) -> str:
    return ": ".join(filter(None, (worst.title, worst.text)))


def before_and_after(worst: WorstText) -> list[str]:
    return [
        number(score, 3 if worst.quantity == BITS_PER_BYTE else 1) for score in (worst.before, worst.after)
    ]


def _opening(text: str, most: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
