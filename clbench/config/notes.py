"""Notes tell the user what was assumed or left out. Code tells them apart by a code, never by their words."""

from collections.abc import Iterable
from enum import Enum, auto


class NoteCode(Enum):
    DEFAULT_GENERAL_TEXT = auto()
    """The stream has no general text of its own."""
    TRAINING_ONLY = auto()
    """The note does not concern a model that is only scored."""


class Note(str):
    """A note that other code must recognise. Any other is a plain string, and both are stored as text."""

    code: NoteCode | None

    def __new__(cls, text: str, code: NoteCode | None = None) -> "Note":
        note = super().__new__(cls, text)
        note.code = code
        return note


def has_code(note: str, code: NoteCode) -> bool:
    return isinstance(note, Note) and note.code is code


def without(notes: Iterable[str], code: NoteCode) -> list[str]:
    return [note for note in notes if not has_code(note, code)]
