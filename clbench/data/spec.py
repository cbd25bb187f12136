"""The schema of a stream file."""

import codecs
import re
import unicodedata
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

import jmespath
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from clbench.config.errors import unknown
from clbench.config.kinds import KINDS
from clbench.config.settings import PRESETS, ScorerName
from clbench.data.embedded import CORPORA
from clbench.data.facts import MOST_WORDINGS
from clbench.data.skills import SKILLS

STREAM_SCHEMA = 1
GENERAL_NAME = "general"


def plain_name(name: str) -> str:
    """macOS stores accents as separate characters, which nobody types."""
    return unicodedata.normalize("NFC", name).strip()


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError as error:
        raise ValueError("not a known text encoding") from error
    return codecs.lookup(name).name


def _known_kind(name: str) -> str:
    if name not in KINDS:
        raise ValueError(str(unknown("kind", name, KINDS)))
    return name


def _sound_query(query: str) -> str:
    try:
        jmespath.compile(query)
    except ValueError as error:
        raise ValueError("not a JMESPath expression") from error
    return query


def _sound_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groupindex
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    if not groups:
        raise ValueError("it names no column, as (?P<label>...) would")
    return pattern


Name = Annotated[str, AfterValidator(plain_name), Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Column = Annotated[str, AfterValidator(lambda name: name.strip().casefold())]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        known = {field.alias or name for name, field in cls.model_fields.items()}
        given = {str(key).strip().lower(): value for key, value in section.items()}
        if others := given.keys() - known:
            raise ValueError(str(unknown("key", min(others), known)))
        return {key: value for key, value in given.items() if value is not None}


class Columns(Section):
    """Which column holds each part of a row."""

    text: Annotated[list[Column], BeforeValidator(_as_list), Field(min_length=1)] = ["text"]
    """Several columns are joined with a space."""
    title: Annotated[list[Column], BeforeValidator(_as_list), Field(min_length=1)] = ["title"]
    abstract: Column = "abstract"
    pair: Column = "pair"
    label: Column = "label"
    prompt: Annotated[list[Column], BeforeValidator(_as_list)] = []
    answer: Annotated[list[Column], BeforeValidator(_as_list), Field(max_length=1)] = []
    messages: Annotated[list[Column], BeforeValidator(_as_list), Field(max_length=1)] = []

    def of_conversations(self) -> set[str]:
        return {*self.prompt, *self.answer, *self.messages}

    def wanted(self) -> frozenset[str]:
        return frozenset([*self.text, *self.title, self.abstract, self.pair, self.label])

    def of_parts(self, parts: set[str]) -> set[str]:
        return {name for part in parts for name in _as_list(getattr(self, part))}

    def parts_among(self, columns: set[str]) -> set[str]:
        return {part for part, names in self if columns.intersection(_as_list(names))}

    def required(self) -> set[str]:
        """The text, and whatever the stream file maps by name."""
        return self.of_parts(self.model_fields_set | {"text"})


class Blocks(Section):
    """For a corpus with a row for each block of a document: the columns that put them together again."""

    document: Column
    order: Column


class Facts(Section):
    """The sizes of a generated stream of facts."""

    tasks: int = Field(4, ge=1, le=200)
    people: int = Field(12, ge=1, le=120)
    """In each task."""
    wordings: int = Field(4, ge=1, le=MOST_WORDINGS)
    seed: int = Field(0, ge=0, le=10**9)


class FileSpec(Section):
    """A file that needs more than a path."""

    path: Name | None = None
    url: Annotated[str, Field(pattern=r"^https?://\S+[^/\s]$")] | None = None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)] | None = None
    format: Annotated[str, AfterValidator(lambda name: f".{name.lower().lstrip('.')}")] | None = None
    rows: Annotated[str, AfterValidator(_sound_query)] | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.path) == bool(self.url) or bool(self.url) != bool(self.sha256):
            raise ValueError("a file needs either `path`, or `url` and `sha256`")
        if ".." in re.split(r"[/\\]", unquote(urlsplit(self.url or "").path)):
            raise ValueError("an address may not contain `..`")
        return self


_File = Annotated[
    Annotated[Name, Tag("path")] | Annotated[FileSpec, Tag("file")],
    Discriminator(lambda value: "file" if isinstance(value, dict | FileSpec) else "path"),
]
Files = Annotated[list[_File], BeforeValidator(_as_list)]


class TaskSpec(Section):
    name: Name
    role: Literal["task", "probe", "replay"] = "task"
    train: Files = []
    test: Files = []
    """Files; or, with `hub`, the names of splits."""
    hub: Annotated[str, Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")] | None = None
    config: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    revision: str | None = None
    data_files: Names = []
    streaming: bool = False
    embedded: str | None = None
    facts: Facts | None = None
    credit: str = ""
    terms: str = ""
    pattern: Annotated[str, AfterValidator(_sound_pattern)] | None = None
    columns: Columns = Columns()
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    documents: Literal["lines", "paragraphs", "files"] = "lines"
    blocks: Blocks | None = None
    strip_title: bool = False
    questions: Name | None = None
    labels: dict[str, Annotated[Names, Field(min_length=1)]] = {}
    only: Names = []
    skip: Names = []
    split_by_class: int | None = Field(default=None, gt=0, le=1000)
    headline: Literal["exact_match", "rouge_l"] | None = None

    @property
    def is_general_text(self) -> bool:
        """Whether it is general text, in a kind of task that scores any."""
        return self.role == "probe" or self.name.casefold() == GENERAL_NAME

    @property
    def comes_with_clbench(self) -> bool:
        return bool(self.embedded or self.facts)

    @property
    def is_pinned(self) -> bool:
        """Whether any of its files is named by an address."""
        return any(isinstance(file, FileSpec) and file.url for file in (*self.train, *self.test))

    def block_columns(self) -> frozenset[str]:
        return frozenset(self.blocks.model_dump().values() if self.blocks else ())

    def wanted_columns(self) -> frozenset[str]:
        return self.columns.wanted() | self.block_columns()

    def task_names(self) -> list[str]:
        parts = self.facts.tasks if self.facts else self.split_by_class
        return [f"{self.name}-{n + 1}" for n in range(parts)] if parts else [self.name]

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.facts:
            if others := self.model_fields_set - {"name", "facts"}:
                raise ValueError(
                    f"task '{self.name}' is generated by `facts`, so it takes no `{min(others)}`"
                )
        elif bool(self.train or self.hub) == bool(self.embedded):
            raise ValueError(f"task '{self.name}' needs one of `train`, `hub`, `embedded` and `facts`")
        for key in ("config", "revision", "data_files", "streaming"):
            if getattr(self, key) and not self.hub:
                raise ValueError(f"task '{self.name}' has `{key}`, but no `hub`")
        if self.hub and not all(isinstance(split, str) for split in (*self.train, *self.test)):
            raise ValueError(
                f"task '{self.name}' has `hub`, so its `train` and `test` name splits, not files"
            )
        if self.embedded and self.embedded not in (known := [*CORPORA, *SKILLS]):
            raise ValueError(str(unknown("embedded text", self.embedded, known)))
        if self.embedded and self.test:
            raise ValueError(f"task '{self.name}' is embedded, and brings its own test rows")
        return self


class StreamSpec(Section):
    schema_version: int = Field(STREAM_SCHEMA, alias="schema")
    name: Name
    version: str = "1"
    description: str = ""
    kind: Annotated[str, AfterValidator(_known_kind)] | None = None
    headline: Literal["task_agnostic", "task_aware", "questions"] = "task_agnostic"
    scorer: ScorerName | None = None
    """Generation: how answers are compared with their references."""
    embedded_general: bool = True
    """Whether a budget holds on the embedded general texts as well as on the stream's own."""
    tasks: list[TaskSpec] = Field(min_length=1)
    presets: dict[str, dict[str, str]] = {}
    cautions: dict[str, str] = {}
    """By a part of a model's name: what whoever picks that model should know."""

    @model_validator(mode="after")
    def _sound_names(self) -> Self:
        if others := self.presets.keys() - PRESETS:
            raise ValueError(str(unknown("preset", min(others), PRESETS)))
        if sum(task.role == "replay" for task in self.tasks) > 1:
            raise ValueError("only one task may have `role: replay`; list all of its files under `train`")
        if not (self.embedded_general or any(task.is_general_text for task in self.tasks)):
            raise ValueError("with `embedded_general: false`, it needs general text of its own")
        names: set[str] = set()
        for name in self.task_names():
            if name.casefold() in names:
                raise ValueError(f"two tasks are named '{name}'")
            names.add(name.casefold())
        return self

    def settings(self, preset: str) -> dict[str, str]:
        """The settings that the stream gives under a preset."""
        scorer = {"scorer": self.scorer} if self.scorer else {}
        return {**scorer, **self.presets.get(preset, {})}

    def task_names(self) -> list[str]:
        return [name for task in self.tasks if task.role != "replay" for name in task.task_names()]
