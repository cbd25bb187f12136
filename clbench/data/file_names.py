"""What a file's name says: its subject, its split, and which shard it is."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from clbench.config.errors import UserError
from clbench.data.compression import unpacked_name

COPY = re.compile(r" ?\(\d+\)$|[-_ ]+copy( \d+)?$", re.IGNORECASE)
_SHARD = re.compile(rf"[-_. ]?(?<!\d)(\d+)[-_]of[-_](\d+)(-[0-9a-f]+)?({COPY.pattern})?$", re.IGNORECASE)
_NUMBERED_PART = re.compile(r"(?:(?<=shard)|(?<=part)|(?<=chunk))[-_]?\d{3}.*", re.IGNORECASE)
_SPLIT_WORDS = (
    r"(?P<train>train(?:ing)?)|(?P<test>test(?:ing|s)?|h[eo]ld[-_ ]?out)"
    r"|(?P<validation>eval(?:uation)?|val(?:id(?:ation)?)?|dev)"
)
_SPLIT = re.compile(
    rf"(?<![^\W\d_])(?:{_SPLIT_WORDS})(?:[-_. ]?(?:data|set|split))*(?![^\W\d_])"
    r"(?:[-_.]?(?P<number>\d.*))?"
)
_JOINED_SPLIT = re.compile(rf"(?<![^\W\d_])(?:{_SPLIT_WORDS})|(?:train|test|eval|valid)(?![^\W\d_])")
_FILLERS = ("data", "dataset", "set", "split")


class Name(NamedTuple):
    """`news_train_2019.csv` has the subject `news`, the split `train` and the number `2019`."""

    subject: str
    split: str = ""
    number: str = ""

    @property
    def is_shard_number(self) -> bool:
        return self.number.startswith("000")

    @property
    def words(self) -> tuple[str, ...]:
        """The words that the files of one task share."""
        found = re.findall(r"\d+|[^-_.\s\d()=]+", self.subject.casefold())
        return tuple(word for word in found if word not in _FILLERS)


def parse_name(path: Path) -> Name:
    stem = without_shard(path)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", COPY.sub("", stem)).lower()
    if not (matches := list(_SPLIT.finditer(spaced))):
        return Name(stem)
    found = matches[-1]
    split = next(name for name in ("train", "test", "validation") if found[name])
    rest = (part.strip("-_. ()=") for part in (spaced[: found.start()], spaced[found.end() :]))
    return Name("_".join(filter(None, rest)), split, (found["number"] or "").strip("-_."))


def parse_joined_name(path: Path) -> Name:
    """The reading of a name such as `lawtest` as two words, which would be wrong for `contest`."""
    spaced = _JOINED_SPLIT.sub(r"_\g<0>_", stem_of(path).lower(), count=1)
    return parse_name(Path(f"{spaced}.csv"))


def stem_of(path: Path) -> str:
    return path.name if path.is_dir() else unpacked_name(path).stem


def without_shard(path: Path) -> str:
    return _NUMBERED_PART.sub("", _SHARD.sub("", stem_of(path)))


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
