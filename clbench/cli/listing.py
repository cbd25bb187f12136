"""`clbench list`."""

from typing import TYPE_CHECKING, Any

from clbench.config.errors import UserError
from clbench.reporting.table import Table

if TYPE_CHECKING:
    from pydantic import BaseModel


def list_all() -> None:
    """Show the strategies, their settings, the built-in streams and the ranked boards."""
    from clbench.config.settings import RunSettings
    from clbench.data.streams import built_in_streams, find_stream
    from clbench.reporting.ranked import find_board, shipped_boards
    from clbench.reporting.terminal import show
    from clbench.runs.plan.registry import available, find

    strategies, settings = [], []
    for name in available():
        try:
            found = find(name)
        except UserError as error:
            strategies.append([name, "", "", str(error)])
            continue
        about, kinds = found.about, ", ".join(found.cls.traits.kinds).replace("_", " ")
        strategies.append([name, about.family, kinds, f"{about.full_name}. {about.idea}"])
        settings += _settings(found.cls.Settings, f"{name}.")
    specs = [find_stream(name, []).spec for name in built_in_streams()]
    streams = [[spec.name, ", ".join(spec.task_names()), spec.description] for spec in specs]
    credits = dict.fromkeys((task.credit, task.terms) for spec in specs for task in spec.tasks if task.credit)
    ranked = map(find_board, shipped_boards())
    boards = [[board.name, board.model.partition("@")[0], board.description] for board in ranked]
    tables = [
        Table("Strategies (combine them with +)", ["name", "family", "for", "what it is"], strategies),
        Table("Strategy settings (--set KEY=VALUE)", ["key", "default", "meaning"], settings),
        Table("Shared settings (--set KEY=VALUE)", ["key", "default", "meaning"], _settings(RunSettings)),
        Table("Streams", ["name", "tasks", "description"], streams),
        Table(
            "Pinned data, which clbench fetches and does not distribute",
            ["credit", "terms"],
            [list(credit) for credit in credits],
        ),
        Table("Ranked boards (clbench submit --board NAME)", ["name", "model", "description"], boards),
    ]
    show(tables, [])


def _settings(schema: "type[BaseModel]", prefix: str = "") -> list[list[str]]:
    no_default = "required" if prefix else "by preset"
    return [
        [prefix + name, no_default if field.is_required() else _spelt(field.default), field.description or ""]
        for name, field in schema.model_fields.items()
    ]


def _spelt(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower()
