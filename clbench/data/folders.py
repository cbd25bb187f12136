"""Which files of a folder are data, and whether its text files are documents or lists of them."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from clbench.config.errors import UserError
from clbench.data.compression import CODECS, format_of, open_bytes, unpacked_name
from clbench.data.decoding import read_text
from clbench.data.file_names import COPY, is_shard, name_order, parse_name, stem_of
from clbench.data.formats import MARKDOWN, READERS
from clbench.data.spec import FileSpec, TaskSpec
from clbench.data.tables import FileTable, form_in

_ANY_TASK = TaskSpec(name="any", train=["any"])
FEWEST_DOCUMENTS = 3
"""A task needs a document for each of its training, validation and test splits."""
MAX_DEPTH = 20
_FEW = 10
_SAMPLED_FILES = 20
_SAMPLED_BYTES = 2**20
_PAPERWORK = re.compile(r"readme|licen[sc]e|notice|dataset_(infos?|dict)", re.IGNORECASE)
_NEVER_DATA = re.compile(r"readme(\.(md|txt|rst))?|licen[sc]e|notice|dataset_\w+\.json", re.IGNORECASE)


def entries_of(folder: Path, notes: list[str]) -> list[Path]:
    """Subfolders and data files in name order, without what editors and file managers leave behind."""
    if saved := _saved_dataset(folder):
        return saved
    paths = [path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__"))]
    originals = {stem_of(path): path for path in paths if _is_plain_data(path)}
    has_other_data = bool(originals) or any(path.is_dir() for path in paths)
    entries, unreadable = [], []
    for path in sorted(paths, key=lambda path: (name_order(stem_of(path)), path.name)):
        stem = stem_of(path)
        paperwork = _PAPERWORK.fullmatch(stem)
        if path.is_dir():
            entries.append(path)
        elif paperwork and _NEVER_DATA.fullmatch(path.name):
            continue
        elif paperwork and not is_table_of_texts(path):
            notes.append(f"{path} was not used: it looks like documentation. If it is data, rename it.")
        elif format_of(path) not in READERS:
            unreadable.append(path)
        elif not _is_plain_data(path) and stem in originals:
            notes.append(f"{path} was not used: {originals[stem].name} has the same name.")
        elif (
            COPY.search(stem)
            and COPY.sub("", stem) in originals
            and parse_name(path).split
            and not is_shard(path)
        ):
            notes.append(
                f"{path} was not used: it looks like a copy of {originals[COPY.sub('', stem)].name}."
            )
        elif (
            format_of(path) == ".xlsx"
            and has_other_data
            and not (is_table_of_texts(path) or is_questions(path))
        ):
            notes.append(f"{path} was not used: it has no single sheet with a 'text' column.")
        else:
            entries.append(path)
    if len(unreadable) >= _FEW:  # Such as the pictures of a manual.
        notes.append(f"{listed(unreadable)} were not used: they are in no data format that clbench reads.")
    else:
        notes += [
            f"{path} was not used: it is not in a data format that clbench reads." for path in unreadable
        ]
    return entries


def files_under(folder: Path, notes: list[str], depth: int = 0) -> Iterator[Path]:
    if depth > MAX_DEPTH:
        raise UserError(f"{folder} is over the limit of {MAX_DEPTH} levels of folders.")
    for entry in entries_of(folder, notes):
        if not entry.is_dir():
            yield entry
        elif not (entry.is_symlink() and folder.resolve().is_relative_to(entry.resolve())):
            yield from files_under(entry, notes, depth + 1)


def data_among(files: Sequence[Path], notes: list[str]) -> list[Path]:
    """The tables or the text files, since each often comes with a few of the other as its description.

    Questions beside documents are on those documents, and are no data themselves.
    """
    others = [file for file in files if not is_questions(file)]
    if len(others) < len(files) and any(map(holds_plain_text, others)):
        files = others
    texts, tables = [file for file in files if is_text(file)], [file for file in files if not is_text(file)]
    use_tables = bool(tables) and (len(texts) < FEWEST_DOCUMENTS or any(map(is_table_of_texts, tables)))
    used, unused = (tables, texts) if use_tables else (texts, tables)
    if unused:
        notes.append(f"{listed(unused)}: not used, as the data is in {listed(used)}.")
    return used


def listed(paths: Sequence[Path]) -> str:
    return str(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")


def is_text(path: Path) -> bool:
    return format_of(path) in (".txt", *MARKDOWN) and not path.is_dir()


def is_questions(path: Path) -> bool:
    """Whether a file would hold questions on the documents that lie beside it."""
    if stem_of(path).lower() != "questions" or not path.is_file():
        return False
    return "question" in _columns(path) or not holds_plain_text(path)


def holds_plain_text(path: Path) -> bool:
    return is_text(path) or "text" in _columns(path)


def is_table_of_texts(path: Path) -> bool:
    columns = _columns(path)
    return "text" in columns or bool(form_in(columns, _ANY_TASK, "always"))


def _columns(path: Path) -> set[str]:
    if is_text(path):
        return set()
    try:
        return FileTable(path, FileSpec(path=path.name), _ANY_TASK, [], "without text").columns
    except UserError:
        return set()


def could_be_documents(files: Sequence[Path]) -> bool:
    """Whether a task's files could each be one document, rather than hold one on each line."""
    return len(files) >= FEWEST_DOCUMENTS and all(is_text(file) and not is_shard(file) for file in files)


def look_like_documents(files: Sequence[Path]) -> bool:
    """For files that could as well be a task each: whether most are too short for that, or are prose."""
    if not could_be_documents(files):
        return False
    plain = [file for file in files if format_of(file) not in MARKDOWN]
    if len(files) >= _FEW and len(plain) < len(files) / 2:
        return True
    sample = plain[:: len(plain) // _SAMPLED_FILES + 1]
    return not sample or sum(_is_document(file, len(files)) for file in sample) > len(sample) / 2


def _is_document(path: Path, files: int) -> bool:
    with open_bytes(path) as file:
        start = file.read(_SAMPLED_BYTES)
    # Only the shape matters, so the encoding does not: without its NULs, UTF-16 has the same lines.
    lines = [line.strip() for line in start.replace(b"\0", b"").strip().splitlines()]
    short = len(start) < _SAMPLED_BYTES and sum(map(bool, lines)) < _FEW
    return short or (files >= _FEW and b"" in lines)


def _is_plain_data(path: Path) -> bool:
    """Not an archive, a workbook or a description, which are often kept beside the file made from them."""
    beside = (*CODECS, *MARKDOWN, ".xlsx", ".arrow")
    return unpacked_name(path).suffix.lower() in READERS and path.suffix.lower() not in beside


def _saved_dataset(folder: Path) -> list[Path]:
    """The files of `datasets`' `save_to_disk`. Other Arrow files in its folder are caches."""
    state = folder / "state.json"
    if not (state.is_file() and (folder / "dataset_info.json").is_file()):
        return []
    try:
        shards = json.loads(read_text(state, None, []))["_data_files"]
        paths = [folder / Path(shard["filename"]).name for shard in shards]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(f"{state} is damaged: it does not list the data set's files.") from error
    if not paths:
        raise UserError(f"{folder} is empty: it has no rows.")
    return paths
