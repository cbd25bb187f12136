"""Which general texts a stream is scored on, and on which a budget holds."""

from clbench.data.spec import GENERAL_NAME, StreamSpec, TaskSpec

GENERAL_TEXTS = {
    GENERAL_NAME: "wikipedia",
    f"{GENERAL_NAME}-news": "lee-news",
    f"{GENERAL_NAME}-speeches": "state-of-the-union",
    f"{GENERAL_NAME}-code": "python-functions",
}
"""The embedded general texts, each with its corpus."""
JUDGED_WINDOWS = 100
"""The test windows of each text on which a budget is judged, unless `eval_size` is set."""


def embedded_general(stream: StreamSpec | None = None) -> list[TaskSpec]:
    """The embedded general texts, less those whose corpus `stream` already learns, replays or scores.

    A budget holds on these as well as on the stream's own. A model can forget one kind of text and keep
    another, and a strategy may have replayed the source of the stream's own.
    """
    tasks = stream.tasks if stream else []
    if stream and not stream.embedded_general:
        return []
    used, taken = {task.embedded for task in tasks}, {task.name.casefold() for task in tasks}
    return [
        TaskSpec(name=f"{GENERAL_NAME}-{corpus}" if name in taken else name, role="probe", embedded=corpus)
        for name, corpus in GENERAL_TEXTS.items()
        if corpus not in used
    ]
