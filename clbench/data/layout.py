"""From a folder's layout to its tasks, as a stream file would list them. docs/streams.md states the rule."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from more_itertools import all_unique, map_reduce

from clbench.config.errors import UserError
from clbench.data.compression import format_of
from clbench.data.file_names import Name, check_shards, parse_joined_name, parse_name, stem_of, without_shard
from clbench.data.folders import (
    FEWEST_DOCUMENTS,
    could_be_documents,
    data_among,
    files_under,
    holds_plain_text,
    is_questions,
    is_table_of_texts,
    is_text,
    listed,
    look_like_documents,
)
from clbench.data.formats import MARKDOWN, READERS
from clbench.data.spec import GENERAL_NAME

_CHAPTERS = ("training", "testing", "tests", "evaluation")


@dataclass(frozen=True)
class _File:
    path: Path
    parts: list[Path]
    """The subfolders that lead to it from the stream's folder, and then the file itself."""
    marker: Path | None
    """The innermost of `parts` whose name has a split."""
    name: Name
    """That of `marker`, or else that of the first of `parts`."""
    is_document: bool

    @property
    def is_held_out(self) -> bool:
        return self.name.split in ("test", "validation")


class _Ambiguous(Exception):
    """Why a folder's tasks cannot be told from its layout."""


def tasks_in(root: Path, notes: list[str]) -> list[dict[str, Any]]:
    paths = list(files_under(root, notes))
    tops = {path: root / path.relative_to(root).parts[0] for path in paths}
    own = [path for path in paths if not _is_general_text(parse_name(tops[path]).subject)]
    is_saved_dataset = (root / "dataset_dict.json").exists() or (root / "state.json").exists()
    whole = set(own) if is_saved_dataset or _is_one_collection(root, own) else set()
    if loose := {path for path in paths if path.parent == root and format_of(path) in MARKDOWN} - whole:
        notes.append(f"{listed(sorted(loose))}: not used. Documents make a task in a subfolder of their own.")
        paths = [path for path in paths if path not in loose]
    if not paths:
        raise UserError(f"{root} holds no subfolder and no file in a known format ({', '.join(READERS)}).")

    def collection(path: Path) -> Path:
        """The files of one subfolder, or of `train` and `test`, tell together whether they are documents."""
        is_split_folder = tops[path] != path and parse_name(tops[path]).subject == ""
        return root if path in whole or is_split_folder else tops[path]

    files = [file for found in map_reduce(paths, collection).values() for file in _marked(root, found, notes)]
    groups = _by_task(root, _with_joined_words(files, notes), whole)
    try:
        tasks = [_task(root, name, group, notes) for name, group in groups.items()]
    except _Ambiguous as reason:
        raise UserError(f"{reason} {_stream_file_to_paste(root, groups)}") from None
    if sum(is_text(root / task["train"][0]) and not task["documents"] for task in tasks) > 1:
        notes.append(
            f"The text files in {root} were read as tasks, with a document per line. "
            "If each file is one document, move them into a subfolder."
        )
    return tasks


def _is_one_collection(root: Path, paths: list[Path]) -> bool:
    """Whether the folder's own text files are documents, so that its subfolders are only their chapters."""
    paths = [path for path in paths if not is_questions(path)]
    texts = list(filter(is_text, paths))
    sizes = map_reduce(paths, lambda path: path.relative_to(root).parts[0], reducefunc=len)
    loose = {path.name for path in texts if path.parent == root}
    others = [size for name, size in sizes.items() if (root / name).is_dir()]
    if not loose or (len(loose) < FEWEST_DOCUMENTS and min(others, default=0) >= FEWEST_DOCUMENTS):
        return False
    return look_like_documents(texts) and not _are_splits(texts) and not any(map(is_table_of_texts, paths))


def _are_splits(texts: list[Path]) -> bool:
    """Whether text files are named as splits are. Among documents, `night_train.txt` is only a subject."""
    names = [parse_name(path) for path in texts if format_of(path) not in MARKDOWN]
    trained = {name.words for name in names if name.split in ("", "train")} | {()}
    return any(name.split and name.words in (trained if name.split != "train" else [()]) for name in names)


def _marked(root: Path, paths: list[Path], notes: list[str]) -> list[_File]:
    """The files of one entry of the folder, each with the split that its path names."""
    data = data_among(paths, notes)
    questions, paths = [path for path in paths if is_questions(path) and path not in data], data
    is_markdown = any(format_of(path) in MARKDOWN for path in paths)
    are_documents = could_be_documents(paths) and not _are_splits(paths)
    if all(path.parent.parent == root for path in paths) and not all_unique(path.name for path in paths):
        # `train/law.txt` and `test/law.txt` are more likely two lists of documents.
        are_documents = look_like_documents([path for path in paths if path.parent == paths[-1].parent])
    are_documents = are_documents or is_markdown

    def marked(path: Path, skipped: tuple[str, ...]) -> _File:
        relative = path.relative_to(root)
        parts = [root / part for part in (*reversed(relative.parents[:-1]), relative)]
        for part in reversed(parts[:-1] if are_documents else parts):
            name = parse_name(part)
            is_chapter = are_documents and part != parts[0] and (name.words or part.name.lower() in skipped)
            if name.split and not is_chapter:
                return _File(path, parts, part, name, are_documents)
        return _File(path, parts, None, Name(parse_name(parts[0]).subject), are_documents)

    files = [marked(path, ()) for path in paths]
    if are_documents and not all(file.marker for file in files):
        files = [marked(path, _CHAPTERS) for path in paths]
    return files + [marked(path, _CHAPTERS) for path in questions]


def _with_joined_words(files: list[_File], notes: list[str]) -> list[_File]:
    """`lawtest` is a test file if `law` or `lawtrain` lies beside it. `contest` alone is a subject."""
    readings = [
        file if file.marker or file.is_document else replace(file, name=parse_joined_name(file.path))
        for file in files
    ]
    trained = {(file.path.parent, file.name.words) for file in readings if not file.is_held_out}
    tested = {(file.path.parent, file.name.words) for file in readings if file.is_held_out}
    found = []
    for file, reading in zip(files, readings, strict=True):
        place = file.path.parent, reading.name.words
        if not file.marker and reading.name.split and place in trained and place in tested:
            file = replace(reading, marker=file.path)
        elif not file.marker and reading.is_held_out:
            notes.append(
                f"{file.path} is trained. If it is a test split, name it as `test` in a stream file."
            )
        found.append(file)
    return found


def _by_task(root: Path, files: list[_File], whole: set[Path]) -> dict[str, list[_File]]:
    """The files of each task, by its name. Those in `whole` make one task, named after the folder."""
    tests = (file.name for file in files if file.is_held_out and not file.name.is_shard_number)
    test_numbers = map_reduce(tests, lambda name: name.words, lambda name: name.number, set)

    inner_names = _names_in_split_folders(files)
    has_own_task = any(file.marker and not file.name.words for file in files)

    def subject(file: _File) -> Name:
        top = file.parts[0]
        if file.path in whole or (is_questions(top) and has_own_task):
            return Name("")
        if file.path in inner_names:
            return inner_names[file.path]
        name = file.name if top == file.marker else parse_name(top)
        if name.split not in ("", file.name.split):
            return Name(top.name)  # `dev/train.csv` is a task called dev.
        numbers = test_numbers.get(name.words, set())
        if name.split and len(numbers) > 1 and name.number in numbers:
            return Name(f"{name.subject or root.resolve().name}_{name.number}")
        return name

    tasks: dict[str, list[_File]] = {}
    for group in map_reduce(files, lambda file: subject(file).words).values():
        first = min(group, key=lambda file: (is_questions(file.path), file.is_held_out, not file.marker))
        title, stem = subject(first).subject or root.resolve().name, stem_of(first.parts[0])
        # Without a test file, `strength_training` is a subject, and `law_train` is still a split.
        if first.marker == first.parts[0] and not re.search(r"train([-_.]?\d.*)?$", stem.lower()):
            title = stem if len({file.parts[0] for file in group}) == 1 else title
        tasks.setdefault(title, []).extend(group)
    return _with_loose_questions(tasks)


def _with_loose_questions(tasks: dict[str, list[_File]]) -> dict[str, list[_File]]:
    """Questions beside a single task of documents are on that task. Beside conversations they are a task."""
    loose = [name for name, files in tasks.items() if len(files) == 1 and is_questions(files[0].parts[0])]
    others = [name for name in tasks if name not in loose and not _is_general_text(name)]
    if len(loose) == len(others) == 1 and holds_plain_text(tasks[others[0]][0].path):
        tasks[others[0]] += tasks.pop(loose[0])
    return tasks


def _names_in_split_folders(files: list[_File]) -> dict[Path, Name]:
    """`train/law.csv` and `train/news.csv` are a task each, if `test` holds files of the same names."""
    inside = [file for file in files if file.marker == file.parts[0] != file.path and not file.name.words]
    names = {file.path: parse_name(file.parts[1]) for file in inside if not file.is_document}
    trained = {names[file.path].words for file in inside if file.path in names and not file.is_held_out}
    tested = {names[file.path].words for file in inside if file.path in names and file.is_held_out}
    are_shards = any("0000" in name.subject for name in names.values())
    return names if len(trained) > 1 and tested and tested <= trained and not are_shards else {}


def _task(root: Path, name: str, files: list[_File], notes: list[str]) -> dict[str, Any]:
    named = [file.path for file in files if is_questions(file.path)]
    questions = named[0] if 0 < len(named) < len(files) else None
    if questions and len(named) > 1:
        raise UserError(f"Task '{name}' has several files of questions: {listed(named)}. Join them.")
    files = [file for file in files if file.path != questions]
    train, test = _splits(files)
    if not train:
        raise _Ambiguous(f"{test[0].marker} looks like a test split, but no training file has the same name.")
    for split, chosen in (("training", train), ("test", test)):
        _check_one_split(split, chosen)
    if test and test[0].name.split != "test":
        notes.append(f"Task '{name}' has no test file, so {test[0].path.name} is its test split.")
    used = {file.path for file in (*train, *test)}
    if unused := [file.path for file in files if file.path not in used]:
        notes.append(f"{listed(unused)} was not used: task '{name}' has its train and test files.")
    if not train[0].is_document and len({without_shard(file.path) for file in train}) > 1:
        notes.append(f"Task '{name}' joins {listed([file.path for file in train])}.")
    if train[0].is_document:
        notes.append(
            f"Task '{name}': each of its {len(used):,} files is one document. "
            "For a document per line, or a task per file, list the files in a stream file."
        )
    return {
        "name": name,
        "role": "probe" if _is_general_text(name) and name.casefold() != GENERAL_NAME else "task",
        "train": [str(file.path.relative_to(root)) for file in train],
        "test": [str(file.path.relative_to(root)) for file in test],
        "questions": questions and str(questions.relative_to(root)),
        "documents": "files" if train[0].is_document else None,
    }


def _splits(files: list[_File]) -> tuple[list[_File], list[_File]]:
    """Files that name no split are trained if none names `train`, and validation files stand in for tests."""
    train, unnamed, test, validation = (
        [file for file in files if file.name.split == split] for split in ("train", "", "test", "validation")
    )
    return train or unnamed, test or validation


def _check_one_split(split: str, files: list[_File]) -> None:
    """Several files make one split if they lie in one folder, or if their names differ only in a number."""
    check_shards([file.path for file in files])
    sources: dict[tuple[Path, str], Path] = {}
    for file in files:
        source = file.marker or file.parts[0]
        spelling = without_shard(source).lower()
        if file.marker:
            spelling = re.sub(r"[-_.]?\d.*", "", spelling)
        sources.setdefault((source.parent, "" if file.is_document else spelling), source)
    if len(sources) > 1:
        first, second, *_ = sources.values()
        raise _Ambiguous(f"{first} and {second} both look like the {split} split of one task.")
    if not all(file.is_document for file in files) and len({format_of(file.path) for file in files}) > 1:
        raise _Ambiguous(f"{files[0].path.parent} has {split} files in several formats.")


def _stream_file_to_paste(root: Path, groups: dict[str, list[_File]]) -> str:
    def places(files: list[_File]) -> list[str]:
        """A folder stands for its files where it holds no others."""
        found = (file.marker or (file.path if test else file.parts[0]) for file in files)
        return list(dict.fromkeys(place.relative_to(root).as_posix() for place in found))

    tasks, strays = [], []
    for name, group in groups.items():
        train, test = _splits([file for file in group if len(group) == 1 or not is_questions(file.path)])
        if not train:
            strays += places(test)
            continue
        task: dict[str, Any] = {"name": name, "train": places(train), "test": places(test)}
        task["documents"] = "files" if train[0].is_document else None
        task["role"] = "probe" if _is_general_text(name) else None
        tasks.append({key: value for key, value in task.items() if value})
    if not tasks:
        tasks, strays = [{"name": root.resolve().name, "train": strays}], []
    text = yaml.safe_dump({"tasks": tasks}, sort_keys=False, allow_unicode=True, default_flow_style=None)
    text += "".join(f"# Give {stray!r} to a task as its `test`, or make it a task.\n" for stray in strays)
    path = root / "stream.yaml"
    return f"Rename the files, or save this as {path}, correct it, and give it as --stream:\n\n{text}"


def _is_general_text(name: str) -> bool:
    return name.casefold().partition("-")[0] == GENERAL_NAME
