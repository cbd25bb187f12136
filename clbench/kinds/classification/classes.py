"""Numbers the classes of a stream, and says which are right for each label of each task."""

from collections.abc import Iterable

from clbench.data.labels import EITHER, is_number


class ClassIndex:
    """Labels with the same name are one class across tasks. A number means something only in its task."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        return list(self._numbers)

    def add(self, task: str, labels: Iterable[str]) -> dict[str, tuple[int, ...]]:
        """Each of the task's labels with its right classes."""
        return {
            label: tuple(self._number(task, name) for name in label.split(EITHER))
            for label in sorted(set(labels))
        }

    def known(self, label: str) -> tuple[int, ...]:
        """The classes that meet a label, without making any."""
        return tuple(self._numbers[name] for name in label.split(EITHER) if name in self._numbers)

    def _number(self, task: str, name: str) -> int:
        return self._numbers.setdefault(f"{task}/{name}" if is_number(name) else name, len(self._numbers))
