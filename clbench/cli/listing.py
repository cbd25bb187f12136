"""`clbench list`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from clbench.config.errors import UserError
from clbench.reporting.table import Table

if TYPE_CHECKING:
    from pydantic import BaseModel

    from clbench.results.about import About

Settings = dict[str, tuple[Any, str]]
"""Each setting's default and meaning."""


def list_all() -> None:
    """Show the strategies, their settings, the built-in streams and the ranked boards."""
    from clbench.config.settings import RunSettings
    from clbench.data.streams import built_in_streams, find_stream
    from clbench.reporting.ranked import find_board, shipped_boards
    from clbench.reporting.terminal import show

    rows = sorted((_plug_ins() | _built_in()).items())
    strategies = [[name, *cells] for name, (cells, _) in rows]
    settings = [row for name, (_, own) in rows for row in _setting_rows(own, f"{name}.")]
    shared = _setting_rows(_settings(RunSettings, "by preset"))
    specs = [find_stream(name, []).spec for name in built_in_streams()]
    streams = [[spec.name, ", ".join(spec.task_names()), spec.description] for spec in specs]
    credits = dict.fromkeys((task.credit, task.terms) for spec in specs for task in spec.tasks if task.credit)
    ranked = map(find_board, shipped_boards())
    boards = [[board.name, board.model.partition("@")[0], board.description] for board in ranked]
    tables = [
        Table("Strategies (combine them with +)", ["name", "family", "for", "what it is"], strategies),
        Table("Strategy settings (--set KEY=VALUE)", ["key", "default", "meaning"], settings),
        Table("Shared settings (--set KEY=VALUE)", ["key", "default", "meaning"], shared),
        Table("Streams", ["name", "tasks", "description"], streams),
        Table(
            "Pinned data, which clbench fetches and does not distribute",
            ["credit", "terms"],
            [list(credit) for credit in credits],
        ),
        Table("Ranked boards (clbench submit --board NAME)", ["name", "model", "description"], boards),
    ]
    show(tables, [])


def _built_in() -> dict[str, tuple[list[str], Settings]]:
    from clbench.config.kinds import KINDS
    from clbench.results.about import built_in_strategies
    from clbench.results.declared import declared_strategies

    return {
        name: (_cells(built_in_strategies()[name], cls.trait("kinds", KINDS)), cls.settings())
        for name, cls in declared_strategies().items()
    }


def _plug_ins() -> dict[str, tuple[list[str], Settings]]:
    from importlib import metadata

    from clbench.results.declared import ENTRY_POINT_GROUP

    plug_ins = {}
    for name in {entry.name.lower() for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}:
        from clbench.runs.plan.registry import find  # It loads torch, so only a plug-in makes the list slow.

        try:
            found = find(name)
            settings = _settings(found.cls.Settings, "required")
            plug_ins[name] = _cells(found.about, found.cls.traits.kinds), settings
        except UserError as error:
            plug_ins[name] = ["", "", str(error)], {}
    return plug_ins


def _cells(about: "About", kinds: Iterable[str]) -> list[str]:
    return [about.family, ", ".join(kinds).replace("_", " "), f"{about.full_name}. {about.idea}"]


def _settings(schema: "type[BaseModel]", no_default: str) -> Settings:
    return {
        name: (no_default if field.is_required() else field.default, field.description or "")
        for name, field in schema.model_fields.items()
    }


def _setting_rows(settings: Settings, prefix: str = "") -> list[list[str]]:
    return [[prefix + name, _spelt(default), meaning] for name, (default, meaning) in settings.items()]


def _spelt(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value).lower()
