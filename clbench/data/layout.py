"""From a folder's layout to its tasks, as a stream file would list them."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from clbench.data.compression import format_of
from clbench.data.file_names import (
    FileName,
    check_shards,
    is_shard,
    looks_held_out,
    parse_name,
    parse_names,
    split_of,
    stem_of,
    words,
)
from clbench.data.folders import (
    FEWEST_DOCUMENTS,
    could_be_documents,
    data_among,
    entries_of,
    files_under,
    is_table_of_texts,
    is_text,
    listed,
    look_like_documents,
)
from clbench.data.formats import MARKDOWN, READERS
from clbench.data.spec import PROBE
from clbench.protocol.errors import UserError

_KNOWN_FORMAT = f"in a known format ({', '.join(READERS)})"


@dataclass
class _Task:
    name: str
    train: list[Path]
    test: list[Path] = field(default_factory=list)
    questions: Path | None = None
    whole_files: bool = False


def tasks_in(root: Path, notes: list[str]) -> list[dict[str, Any]]:
    found: list[str] = []
    tasks = _tasks(root, found)
    if not tasks:
        raise UserError(f"{root} holds no subfolder and no file {_KNOWN_FORMAT}.")
    described = [_described(task, root, found) for task in tasks]
    notes += dict.fromkeys(found)
    return described


def _described(task: _Task, root: Path, notes: list[str]) -> dict[str, Any]:
    for split, paths in (("train", task.train), ("test", task.test)):
        if not task.whole_files and len(set(map(format_of, paths))) > 1:
            raise UserError(f"{paths[0].parent} has {split} files in several formats. Keep one format.")
        check_shards(paths)
    if task.whole_files:
        notes.append(
            f"Task '{task.name}': each of its {len(task.train + task.test):,} files is one document. "
            "For a document per line, or a task per file, list the files in a stream file."
        )
    if doubtful := [path for path in task.train if looks_held_out(path, root, task.whole_files)]:
        notes.append(
            f"{listed(doubtful)}: named like a test split, but used as training data of '{task.name}'. "
            "If it is a test split, name it as `test` in a stream file."
        )
    return {
        "name": task.name,
        "role": "probe" if _is_probe(task.name) and task.name.casefold() != PROBE else "task",
        "train": [str(path.relative_to(root)) for path in task.train],
        "test": [str(path.relative_to(root)) for path in task.test],
        "questions": task.questions and str(task.questions.relative_to(root)),
        "documents": "files" if task.whole_files else None,
    }


def _tasks(root: Path, notes: list[str]) -> list[_Task]:
    own_name, entries = root.resolve().name, entries_of(root, notes)
    if (root / "state.json").exists() and all(format_of(entry) == ".arrow" for entry in entries):
        return [_Task(own_name, entries)]
    if (root / "dataset_dict.json").exists() and root / "train" in entries:
        return [_one_task(own_name, entries, root, notes)]
    probes = [entry for entry in entries if _is_probe(stem_of(entry)) and format_of(entry) not in MARKDOWN]
    others = [entry for entry in entries if entry not in probes]
    if _are_documents(others):
        return [_one_task(own_name, others, root, notes), *_side_by_side(probes, root, notes)]
    if descriptions := [entry for entry in entries if is_text(entry) and format_of(entry) in MARKDOWN]:
        notes.append(f"{listed(descriptions)}: not used. Documents make a task in a subfolder of their own.")
    tasks = _side_by_side([entry for entry in entries if entry not in descriptions], root, notes)
    if sum(not task.whole_files and is_text(task.train[0]) for task in tasks) > 1:
        notes.append(
            f"The text files in {root} were read as tasks, with a document per line. "
            "If each file is one document, move them into a subfolder."
        )
    return tasks


def _are_documents(entries: list[Path]) -> bool:
    """Whether these files and subfolders are one collection of documents, rather than a task each."""
    loose = [entry for entry in entries if is_text(entry)]
    if not loose:
        return False
    below = [list(files_under(entry, [])) for entry in entries if entry.is_dir()]
    if len(loose) < FEWEST_DOCUMENTS and all(len(files) >= FEWEST_DOCUMENTS for files in below if files):
        return False
    files = [entry for entry in entries if not entry.is_dir()] + [file for files in below for file in files]
    texts = [file for file in files if is_text(file)]
    return (
        look_like_documents(texts)
        and not _has_splits([parse_name(file) for file in texts if format_of(file) not in MARKDOWN])
        and not any(is_table_of_texts(file) for file in files)
    )


def _has_splits(names: list[FileName]) -> bool:
    """Among documents, `night_train.txt` alone is no training file."""
    trained = {name.subject for name in names if name.split == "train"}
    return any(
        name.is_only_a_split if name.split == "train" else name.is_held_out and name.subject in trained
        for name in names
    )


def _side_by_side(entries: list[Path], root: Path, notes: list[str]) -> list[_Task]:
    """Each file or subfolder is a task, apart from the splits and shards that belong together."""
    names = [_outer_name(name) for name in parse_names(entries)]
    questions = None
    training = [name for name in names if name.split == "train"]
    if {
        name.subject for name in [name for name in training if name.usual and name.path.is_file()] or training
    } == {()}:
        questions = next(filter(_is_questions, entries), None)  # They belong to the folder's one task.
    groups = _groups([name for name in names if name.path != questions], notes)
    tasks = []
    for group in groups:
        first = next((name for name in group if not name.is_held_out), group[0])
        if first.is_held_out:
            _refuse_stray_test(first, groups)
        if first.path.is_dir() and len(group) == 1:
            tasks.append(_one_task(first.path.name, entries_of(first.path, notes), first.path, notes))
            continue
        paired = first.usual or len(group) > 1
        title = (
            "_".join(filter(None, [first.before, first.after]))
            if first.split == "train" and paired
            else first.stem
        )
        title = title or root.resolve().name
        if first.is_held_out:
            tasks.append(_Task(first.stem, [name.path for name in group]))
        else:
            for name, part in (_by_contents(group, notes) or {title: group}).items():
                tasks.append(_joined(name, part, notes))
                tasks[-1].questions = questions if first.split == "train" and not first.subject else None
    return tasks


def _outer_name(name: FileName) -> FileName:
    """`dev/train.csv` is a task called dev."""
    if name.is_held_out and name.word != "test" and _holds_training_file(name.path):
        return name.as_subject()
    return name


def _holds_training_file(path: Path) -> bool:
    return path.is_dir() and any(parse_name(entry).split == "train" for entry in entries_of(path, []))


def _groups(names: list[FileName], notes: list[str]) -> list[list[FileName]]:
    names = _with_numbered_tasks(names, notes)
    held_out = {name.subject for name in names if name.is_held_out}
    spellings = defaultdict(set)
    for name in names:
        if name.split == "train" and (name.subject in held_out or (name.usual and name.path.is_file())):
            spellings[name.subject].add((name.before, name.after))
    untagged = {name.subject: name.stem for name in reversed(names) if not name.split}
    groups = defaultdict(list)
    for name in names:
        key: object
        if name.split and name.subject in spellings and (name.usual or name.subject in held_out):
            # Spelling matters only where it tells two training files apart.
            key = name.subject, len(spellings[name.subject]) > 1 and (name.before, name.after)
        elif name.is_held_out and name.subject in untagged:
            key = untagged[name.subject]
        elif is_shard(name.path) or (not name.split and name.subject in held_out - spellings.keys()):
            key = name.stem
        else:
            key = name.path
        groups[key].append(name)
    return list(groups.values())


def _with_numbered_tasks(names: list[FileName], notes: list[str]) -> list[FileName]:
    """A number is part of the task's name if each training file has a test file with the same one."""
    numbers: dict[tuple[str, ...], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name in names:
        if name.split:
            numbers[name.subject][name.split].add(name.number)
    renamed = {}
    for name in names:
        if not name.number:
            continue
        train, test = numbers[name.subject]["train"], numbers[name.subject]["test"]
        test = test or numbers[name.subject]["validation"]
        counted_as_shards = any(number.startswith("000") for number in train)
        if not train or (len(train) > 1 and train == test and not counted_as_shards):
            before = name.before or name.path.parent.resolve().name * bool(train)
            renamed[name] = replace(name, before=before, after=name.number, number="")
            if train:
                notes.append(
                    f"{name.path.parent}: each numbered pair of train and test files is a task. "
                    "If they are shards of one task, move them into a subfolder."
                )
    return [renamed.get(name, name) for name in names]


def _refuse_stray_test(name: FileName, groups: list[list[FileName]]) -> None:
    """A name such as `driving_test` may be a task's, unless the rest of the folder suggests otherwise."""
    if _holds_training_file(name.path):
        return
    trained = [(other, group) for group in groups for other in group if not other.is_held_out]
    lacks_test = any(
        other.split == "train" and other.usual and not _held_out(group) for other, group in trained
    )
    inside = entries_of(name.path, []) if name.path.is_dir() else []
    mentioned = {_gist(words(part)) for part in (name.before, name.after, *map(stem_of, inside))} - {()}
    names_a_task = any(
        other.subject == words(name.before) or _gist(other.subject) in mentioned for other, _ in trained
    )
    if name.is_only_a_split or lacks_test or names_a_task:
        raise UserError(
            f"{name.path} looks like a test split, but no training file has the same name. Name the two as "
            "law_train.csv and law_test.csv are. If it is a task, rename it or list it in a stream file."
        )


def _gist(subject: tuple[str, ...]) -> tuple[str, ...]:
    """`1-law` and `law_v2` are both about law."""
    return tuple(word for word in subject if len(word) > 1 and not word.isdigit())


def _one_task(title: str, entries: list[Path], folder: Path, notes: list[str]) -> _Task:
    """The task that a whole folder holds."""
    questions = next(filter(_is_questions, entries), None)
    names = parse_names(entry for entry in entries if entry != questions)
    subjects = _documents_and_chapters(names)
    names = [name.as_subject() if name.path in subjects else name for name in names]
    if not any(name.split == "train" for name in names):
        names = [inner for name in names for inner in _splits_inside(name, notes)]
    if any(name.split == "train" for name in names):
        notes += [
            f"{name.path} was not used: it is no train or test file." for name in names if not name.split
        ]
        names = [name for name in names if name.split]
    if len(_held_out(names)) == len(names):
        raise UserError(f"{folder} has no train file {_KNOWN_FORMAT}.")
    return replace(_joined(title, names, notes), questions=questions)


def _documents_and_chapters(names: list[FileName]) -> set[Path]:
    """Their names are their subjects, whatever words they hold."""
    texts = [name for name in names if is_text(name.path)]
    splits = [name for name in texts if format_of(name.path) not in MARKDOWN]
    if len(texts) >= FEWEST_DOCUMENTS and not _has_splits(splits) and not _is_lone_training_file(splits):
        tested = {name.subject for name in splits if not name.split}
        splits = [name for name in _held_out(splits) if name.is_only_a_split or name.subject in tested]
    subjects = {name.path for name in texts} - {name.path for name in splits}
    folders = [name for name in names if name.split and not name.usual and name.path.is_dir()]
    folders = [name for name in folders if all(map(is_text, _files([name], [])))]
    if folders and _is_manual([name for name in names if not name.split]):
        subjects |= {name.path for name in folders if name.word == "training" or not name.is_only_a_split}
    elif texts and not any(name.split == "train" for name in folders):
        subjects |= {name.path for name in folders if not name.is_only_a_split}
    return subjects


def _is_manual(names: list[FileName]) -> bool:
    """Whether these are pages, beside which `training` and `testing` are chapters."""
    files = _files(names, [])
    return sum(format_of(file) in MARKDOWN for file in files) >= FEWEST_DOCUMENTS


def _splits_inside(name: FileName, notes: list[str]) -> list[FileName]:
    """`data/train.csv` and `data/test.csv` in place of `data`, as a data set from the hub has them."""
    if name.split or not name.path.is_dir():
        return [name]
    files = list(files_under(name.path, notes))
    if any(format_of(file) in MARKDOWN for file in data_among(files, [])):
        return [name]
    inside = list(dict.fromkeys(split_of(file, name.path) or parse_name(file) for file in files))
    trained = {inner.subject for inner in inside if not inner.is_held_out}
    has_test = any(inner.is_only_a_split or inner.subject in trained for inner in _held_out(inside))
    # Among documents, only a training file or folder shows that the names mean splits.
    return inside if has_test and (_has_splits(inside) or not could_be_documents(files)) else [name]


def _is_lone_training_file(names: list[FileName]) -> bool:
    """Whether there is a file such as `law_train.txt` that holds rows, even if those beside it are notes."""
    usual = [name.path for name in names if name.usual and name.split == "train"]
    return bool(usual) and not look_like_documents(usual * FEWEST_DOCUMENTS)


def _joined(title: str, names: list[FileName], notes: list[str]) -> _Task:
    """One task from its files and folders. Those that name no split are training data."""
    train = _best([name for name in names if not name.is_held_out])
    tests = [name for name in names if name.split == "test"]
    test = _best(tests or _held_out(names))
    if test and not tests:
        notes.append(f"Task '{title}' has no test file, so {test[0].path.name} is its test split.")
    elif test and not test[0].usual:
        notes.append(f"Task '{title}': {test[0].path.name} is its test split.")
    used = {*train, *test}
    notes += [f"{name.path} was not used: it is no train or test file." for name in names if name not in used]
    task = _Task(title, _files(train, notes), _files(test, notes))
    if not task.train:
        raise UserError(f"{train[0].path} has no train file {_KNOWN_FORMAT}.")
    if test and not task.test:
        raise UserError(f"{test[0].path} has no test file {_KNOWN_FORMAT}.")
    unnamed = train[0].path.is_dir() or not train[0].split
    task.whole_files = unnamed and could_be_documents(task.train)
    if not task.whole_files and len(task.train) > 1 and not all(map(is_shard, task.train)):
        notes.append(f"Task '{title}' joins {listed(task.train)}. A stream file can make each a task.")
    return task


def _best(names: list[FileName]) -> list[FileName]:
    """`test.csv` rather than `test (1).csv` or `test_old.csv`."""
    usual = [name for name in names if name.usual]
    if not usual and len({(name.word, name.subject) for name in names if name.split}) > 1:
        raise UserError(
            f"{names[0].path} and {names[-1].path.name} both look like the {names[0].split} split. "
            "Keep one, or list the files in a stream file."
        )
    return usual or names


def _files(names: list[FileName], notes: list[str]) -> list[Path]:
    paths = [name.path for name in names]
    files = [file for path in paths for file in (files_under(path, notes) if path.is_dir() else [path])]
    return files if all(name.split and not name.path.is_dir() for name in names) else data_among(files, notes)


def _by_contents(group: list[FileName], notes: list[str]) -> dict[str, list[FileName]]:
    """`train/law.csv` with `test/law.csv`, and the same for `news.csv`, are two tasks. Shards are not."""
    if not all(name.path.is_dir() and name.is_only_a_split for name in group):
        return {}
    parts = defaultdict(list)
    for folder in group:
        entries = entries_of(folder.path, notes)
        if look_like_documents(entries):
            return {}
        for name in map(parse_name, entries):
            parts[name.stem].append(replace(name, word=folder.word, usual=folder.usual))
    tested = [part for part in parts.values() if _held_out(part)]
    all_paired = tested and all(len(_held_out(part)) < len(part) for part in tested)
    return parts if all_paired and len(parts) > 1 and not any("0000" in name for name in parts) else {}


def _held_out(names: list[FileName]) -> list[FileName]:
    return [name for name in names if name.is_held_out]


def _is_probe(name: str) -> bool:
    return name.casefold().partition("-")[0] == PROBE


def _is_questions(path: Path) -> bool:
    return stem_of(path).lower() == "questions" and path.is_file() and not is_text(path)
