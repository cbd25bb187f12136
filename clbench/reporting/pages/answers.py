"""Some of a generation run's answers, beside their references."""

from clbench.reporting.pages import blocks
from clbench.reporting.pages.blocks import Page
from clbench.results.answers import ANSWERS_FILE, REPEATED_ANSWERS_FILE, AnswerLine, read_lines
from clbench.results.generation import GenerationResult
from clbench.results.schema import Result
from clbench.results.stages import Stage

_ROWS_PER_TASK = 4
_MOST_LETTERS = 400


def sample_answers(result: Result, show_text: bool) -> Page:
    if not isinstance(result, GenerationResult):
        return
    yield blocks.heading("Answers")
    if not show_text:
        yield blocks.small(f"A run keeps them in {ANSWERS_FILE}. --show-text quotes some of them here.")
        return
    chosen = {(task, row): None for task in result.tasks for row in _most_forgotten_rows(result, task)}
    folder = result.path.parent if result.path else None
    is_repeat = folder is not None and (folder / REPEATED_ANSWERS_FILE).is_file()
    file = REPEATED_ANSWERS_FILE if is_repeat else ANSWERS_FILE
    kept = read_lines(folder / file, AnswerLine) if folder else ()
    lines = {(line.task, line.row): line for line in kept if (line.task, line.row) in chosen}
    if not lines:
        reason = " A submitted row keeps those of its first run, unless its data was downloaded."
        yield blocks.small(f"This run's answers were not kept.{reason if result.submission else ''}")
        return
    source = " The answers are from a repeat of this run, whose scores differed." if is_repeat else ""
    yield blocks.small(
        f"These are the rows of each task whose scores fell most after it was trained.{source}"
    )
    for done, task in enumerate(result.tasks, 1):
        stages = list(dict.fromkeys(Stage.after(result.tasks, n).name for n in (0, done, len(result.tasks))))
        rows = [
            [
                shortened((line.messages[-1].get("content") or "") if line.messages else ""),
                shortened("\nor: ".join(line.references)),
                *(shortened(line.answers.get(stage, "-")) for stage in stages),
            ]
            for line in (lines[key] for key in chosen if key[0] == task and key in lines)
        ]
        yield blocks.table_of(task, ["Prompt", "Reference", *stages], rows)


def _most_forgotten_rows(result: GenerationResult, task: str) -> list[int]:
    trained = result.stages.index(Stage.after(result.tasks, result.tasks.index(task) + 1))
    before, after = (result.scores[i][task].samples(result.headlines[task]).values for i in (trained, -1))
    return sorted(range(len(after)), key=lambda row: min(after[row] - before[row], 0))[:_ROWS_PER_TASK]


def shortened(text: str) -> str:
    """Both ends stay, because a prompt often ends in its question."""
    half = _MOST_LETTERS // 2
    return text if len(text) <= _MOST_LETTERS else f"{text[:half]} […] {text[-half:]}"
