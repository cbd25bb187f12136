"""What a file's name says: its task, its split, and which shard it is."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from clbench.data.compression import unpacked_name
from clbench.protocol.errors import UserError

_COPY = re.compile(r" ?\(\d+\)$|[-_ ]+copy( \d+)?$", re.IGNORECASE)
_SHARD = re.compile(rf"[-_. ]?(?<!\d)(\d+)[-_]of[-_](\d+)(-[0-9a-f]+)?({_COPY.pattern})?$", re.IGNORECASE)
_USUAL = re.compile(r"(?:(.+)[-_. ])?(train|test|validation|valid|val|dev)([-_.]?\d.*)?")
_SPLIT_WORD = re.compile(
    r"(?<![^\W\d_])(train(?:ing)?|test(?:ing|s)?|h[eo]ld[-_ ]?out|eval(?:uation)?|val(?:id(?:ation)?)?"
    r"|dev(?:elopment)?)(?:[-_. ]?(?:data|set|split))*(?![^\W\d_])([-_.]?\d.*)?"
)
_HELD_OUT = "te?st|eval|valid|h[eo]ldout|unseen"
_GLUED = re.compile(rf"(?<![^\W\d_])(?:{_HELD_OUT})|(?:{_HELD_OUT})(?![^\W\d_])")
_FILLERS = ("data", "dataset", "set", "split")
_ALSO_SUBJECTS = ("testing", "tests", "evaluation", "development")


@dataclass(frozen=True)
class FileName:
    """`news_train_2019.csv` is the `before`, the split's `word` and the `number`."""

    path: Path
    stem: str
    """Without the extensions and the shard."""
    before: str
    word: str = ""
    number: str = ""
    after: str = ""
    usual: bool = False
    """Whether it is spelt as `law_train`, `test-2` or `dev` are. Such a file goes before any look-alike."""

    @property
    def split(self) -> str | None:
        if not self.word:
            return None
        if self.word.startswith("train"):
            return "train"
        return "test" if self.word.startswith(("t", "h")) else "validation"

    @property
    def is_held_out(self) -> bool:
        return self.split in ("test", "validation")

    @property
    def subject(self) -> tuple[str, ...]:
        """The words that the files of one task share."""
        return words(f"{self.before} {self.after}")

    @property
    def is_only_a_split(self) -> bool:
        """Whether it cannot be meant as a task's name, as `driving_test` and `testing` can."""
        return bool(self.word) and not self.subject and self.word not in _ALSO_SUBJECTS

    @property
    def hints_at_a_test(self) -> bool:
        """As `mytest` and `testfile` do, and `contest` too."""
        return not self.word and _GLUED.search(self.before) is not None

    def as_subject(self) -> "FileName":
        """The same file, with no word of its name taken for a split."""
        return FileName(self.path, self.stem, self.stem)


def parse_names(paths: Iterable[Path]) -> list[FileName]:
    """Of files side by side. Only `law` or `lawtrain` beside it shows that `lawtest` is two words."""
    names = [parse_name(path) for path in paths]
    unsplit = {name.before for name in names if not name.word}
    glued: dict[str, tuple[str, str, str, str]] = {}
    for name in names:
        if not name.word and (found := _GLUED.search(name.before)):
            before, after = name.before[: found.start()], name.before[found.end() :]
            if {before + after, f"{before}train{after}"} & unsplit:
                glued |= {before + word + after: (before, word, "", after) for word in (found[0], "train")}
    return [
        FileName(name.path, name.stem, *glued[name.before])
        if not name.word and name.before in glued
        else name
        for name in names
    ]


def parse_name(path: Path) -> FileName:
    stem = _SHARD.sub("", stem_of(path))
    if found := _USUAL.fullmatch(stem.lower()):
        return FileName(path, stem, found[1] or "", found[2], (found[3] or "").lstrip("-_."), usual=True)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", _COPY.sub("", stem)).lower()
    if not (found := _SPLIT_WORD.search(spaced)):
        return FileName(path, stem, spaced)
    before, after = (part.strip("-_. ()=") for part in (spaced[: found.start()], spaced[found.end() :]))
    return FileName(path, stem, before, found[1], (found[2] or "").lstrip("-_."), after)


def looks_held_out(path: Path, root: Path, is_document: bool) -> bool:
    if name := split_of(path, root):
        return name.is_held_out
    places = _places(path, root)[is_document:]  # A document's name may be any word.
    return any(parse_name(place).hints_at_a_test for place in places)


def split_of(path: Path, root: Path) -> FileName | None:
    """The innermost name that mentions a split."""
    return next((name for name in map(parse_name, _places(path, root)) if name.split), None)


def _places(path: Path, root: Path) -> list[Path]:
    return [path, *(root / parent for parent in path.relative_to(root).parents[:-1])]


def stem_of(path: Path) -> str:
    return path.name if path.is_dir() else unpacked_name(path).stem


def words(name: str) -> tuple[str, ...]:
    return tuple(word for word in re.findall(r"\d+|[^-_.\s\d()=]+", name.casefold()) if word not in _FILLERS)


def name_order(name: str) -> list[str]:
    """Puts task2 before task10, as a file manager does."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())]


def is_shard(path: Path) -> bool:
    return _SHARD.search(stem_of(path)) is not None


def check_shards(paths: Iterable[Path]) -> None:
    """Refuses shards such as `law-00000-of-00003` if one is missing, or is left from an earlier export."""
    advice = "To use the files as they are, list them in a stream file."
    for (folder, name), shards in _shard_sets(paths).items():
        total = shards[0][1]
        if len({number for number, of, _ in shards if of == total}) < len(shards):
            files = ", ".join(
                dict.fromkeys([*{of: path.name for _, of, path in shards}.values(), shards[0][2].name])
            )
            raise UserError(f"{folder} has shards of more than one export: {files}. Remove the stale ones.")
        # A pattern may pick some shards on purpose, so those beside them count too.
        present = {number for number, of, _ in _shard_sets(folder.iterdir())[folder, name] if of == total}
        first = int(0 not in present and total in present)
        if max(present) >= first + total:
            raise UserError(f"{folder} has more than {total} shards of '{name}'. Remove the stale ones.")
        if len(present) < total:
            missing = next(number for number in range(first, first + total) if number not in present)
            raise UserError(
                f"{folder} has {len(present)} of the {total} shards of '{name}': "
                f"number {missing} is missing. {advice}"
            )


def _shard_sets(paths: Iterable[Path]) -> dict[tuple[Path, str], list[tuple[int, int, Path]]]:
    """By folder and name: each shard's number, the total that it states, and its file."""
    sets = defaultdict(list)
    for path in paths:
        if found := _SHARD.search(stem := stem_of(path)):
            sets[path.parent, stem[: found.start()]].append((int(found[1]), int(found[2]), path))
    return sets
