"""`clbench mcqa`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def mcqa(
    corpus: Annotated[str, Argument(metavar="CORPUS", help="A data file, or a stream as `run` takes it.")],
    model: Annotated[str, Option(metavar="HUB_ID|DIR", help="The instruct model that writes them.")],
    out: Annotated[Path, Option(metavar="FILE.jsonl", help="A new file.")] = Path("questions.jsonl"),
    task: Annotated[str | None, Option(metavar="NAME", help="Which task, if there are several.")] = None,
    count: Annotated[int, Option(min=1, max=100_000, metavar="N", help="Questions to write.")] = 100,
    seed: Annotated[int, Option(help="Changes the false answers and their order.")] = 42,
    data_dir: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Read hub data sets from here; may be repeated.")
    ] = None,
) -> None:
    """Have a local model write four-choice questions on a corpus's training documents."""
    from clbench.reporting.terminal import show
    from clbench.runs.mcqa.question_sets import build_question_set, reasons

    written, dropped = build_question_set(corpus, task, model, out.expanduser(), count, seed, data_dir or ())
    lines = [
        f"Wrote {written} of {count} questions to {out}. Dropped: {reasons(dropped)}.",
        "They are model-written, and only their form was checked. Read and edit them, "
        "then name the file as a task's `questions` in a stream file.",
    ]
    show([], lines)
