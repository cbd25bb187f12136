"""A run's folder, whose result and kept weights belong together whenever its process is killed.

A finished run trains again in `.again`, which leaves the old pair as it is. With a whole result in it, that
folder becomes `.new`. Moving the result out of there is the one step at which the new pair starts to count.
"""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from clbench.config.disk import writing
from clbench.config.errors import UserError
from clbench.results.schema import Result
from clbench.results.store import RESULT_FILE, save_lines, save_result
from clbench.training.checkpoint import Checkpoint


class RunFolder:
    """Only the holder of its lock may call the methods that change it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._again = path / ".again"
        self._new = path / ".new"

    @property
    def finished(self) -> bool:
        return (self.path / RESULT_FILE).exists()

    def kept(self) -> Checkpoint:
        """Where the weights of its result are, if they were kept."""
        new = Checkpoint(self._new)
        return (
            new if new.folder.exists() and not (self._new / RESULT_FILE).exists() else Checkpoint(self.path)
        )

    def has_kept(self, tasks: int) -> bool:
        """Whether weights after all `tasks` were kept. Damaged ones count, since someone wanted them."""
        try:
            return self.kept().read().tasks_done == tasks
        except UserError:
            return True

    def working(self) -> Checkpoint:
        """The checkpoint of the training in progress."""
        return Checkpoint(self._work_folder)

    def prepare(self, tasks: int) -> None:
        """Makes the folder to train in. An unfinished checkpoint beside a result is work to go on with."""
        beside, working = Checkpoint(self.path), self.working()
        with writing(self.path):
            self._work_folder.mkdir(exist_ok=True)
            if beside.folder.exists() and not working.folder.exists() and not self.has_kept(tasks):
                beside.folder.rename(working.folder)

    def store(self, result: Result, files: Mapping[str, Iterable[str]], keep_checkpoint: bool) -> None:
        """`files` has the lines of each file that goes beside the result."""
        work_folder = self._work_folder
        for name, lines in files.items():
            save_lines(lines, work_folder / name)
        save_result(result, work_folder)
        if not keep_checkpoint:
            Checkpoint(work_folder).remove()
        self.commit_new_result()

    def commit_new_result(self) -> bool:
        """Puts a whole new result and its weights in place, from any step on. Says whether there was one."""
        old, new = Checkpoint(self.path), Checkpoint(self._new)
        with writing(self.path):
            if (self._again / RESULT_FILE).exists():
                self._again.rename(self._new)
            if not self._new.exists():
                return False
            if (self._new / RESULT_FILE).exists():
                (self._new / RESULT_FILE).replace(self.path / RESULT_FILE)
            for file in [path for path in self._new.iterdir() if path.is_file()]:
                file.replace(self.path / file.name)
            if new.folder.exists():
                old.remove()
                new.folder.rename(old.folder)
            shutil.rmtree(self._new)
        return True

    @property
    def _work_folder(self) -> Path:
        return self._again if self.finished else self.path
