"""Chooses the rows and probes to score, which are those that a run would score, and tokenises them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from clbench.config.errors import UserError
from clbench.config.kinds import GENERATION, LANGUAGE_MODELLING, KindDescription
from clbench.config.notes import NoteCode, without
from clbench.config.request import Request
from clbench.config.settings import RunSettings, differences, validated
from clbench.data.general import JUDGED_WINDOWS, embedded_general
from clbench.data.hub import data_folders
from clbench.data.selection import Rows, Selection, select, select_to_score, with_questions
from clbench.data.sources import Source, open_source
from clbench.data.spec import GENERAL_NAME, StreamSpec
from clbench.data.streams import Stream, find_stream
from clbench.data.tasks import OpenTasks, kind_of, open_embedded, texts_and_chats
from clbench.evaluation.probes.loading import load_probes
from clbench.evaluation.probes.probe import Probe
from clbench.kinds import kind_class
from clbench.kinds.language_modelling.kind import LanguageModelling
from clbench.models.pretrained import Pretrained

PRESET = "quick"
_SCORING_SETTINGS = {
    *("eval_size", "eval_split", "max_length", "max_new_tokens", "scorer", "probe_size"),
    *("micro_batch_size", "precision", "shortcuts", "quantize"),
    "train_size",  # It decides how much of a data set on the hub is read.
}


@dataclass(frozen=True)
class Texts:
    stream: Stream
    kind: KindDescription
    settings: RunSettings
    overrides: dict[str, Any]
    tasks: list[Selection]
    general: list[Selection]
    probes: list[Probe]
    notes: list[str]
    general_chats: list[str]
    """The names of those `tasks` that are general conversations."""

    @property
    def general_names(self) -> list[str]:
        return [rows.name for rows in self.general]


def choose_texts(request: Request) -> Texts:
    """The rows, probes and settings that `request` asks for. No model is needed."""
    notes: list[str] = []
    data_dirs = data_folders(request.data_dirs)
    if not request.stream:
        stream = Stream(
            StreamSpec.model_validate({"name": GENERAL_NAME, "tasks": embedded_general()}), Path()
        )
    else:
        stream = find_stream(request.stream, notes)
    opened = _open(stream, request, data_dirs, notes)
    settings, overrides = _settings(request, stream, opened.kind, notes)
    if unsplit := [source.name for source in opened.tasks if source.test is None]:
        notes.append(
            f"No test split for {', '.join(unsplit)}, so a tenth of the rows is scored. If a checkpoint was "
            "trained on those too, its gain includes what it memorised."
        )

    def scored_rows(source: Source, kind: KindDescription) -> Selection:
        selection = select(source, settings, kind, [] if source.origin == "embedded" else notes)
        return replace(selection, train=Rows([], np.empty(0, np.int64)))

    probes = load_probes(request.probes, settings.probe_size, data_dirs)
    tasks = [scored_rows(source, opened.kind) for source in opened.tasks]
    tasks += [select_to_score(source, settings.eval_size) for source in opened.general_chats]
    general = [scored_rows(source, LANGUAGE_MODELLING) for source in opened.general]
    sources = [*opened.tasks, *opened.general_chats, *opened.general]
    asked = with_questions([*tasks, *general], sources, len(opened.tasks), settings)
    tasks, general = asked[: len(tasks)], asked[len(tasks) :]
    chats = [source.name for source in opened.general_chats]
    return Texts(stream, opened.kind, settings, overrides, tasks, general, probes, notes, chats)


def _open(stream: Stream, request: Request, data_dirs: list[Path], notes: list[str]) -> OpenTasks:
    """Unlike a run's stream, this one may hold general texts alone."""
    specs, names = stream.spec.tasks, stream.chosen(request.tasks)
    if not names:
        raise UserError("--tasks names no task.")
    own = {spec.name: spec for spec in specs if spec.is_general_text}
    tasks = stream.open([name for name in names if name not in own], data_dirs, notes)
    general = [open_source(spec, stream.folder, data_dirs, notes) for spec in own.values()]
    kind = GENERATION if any(source.holds_chats for source in general) else LANGUAGE_MODELLING
    if tasks:
        kind = kind_of(stream, tasks)
    if not kind.scores_general_text:
        raise UserError(
            f"'{stream.spec.name}' is a {kind.title} stream, but only language modelling and generation can "
            "be measured. To score its texts alone, say `kind: language_modelling` in a stream file."
        )
    general, chats = texts_and_chats(general, kind)
    if request.budget is not None or not general:
        general += open_embedded(embedded_general(stream.spec))
    return OpenTasks(kind, tasks, general, general_chats=chats)


def _settings(
    request: Request, stream: Stream, kind: KindDescription, notes: list[str]
) -> tuple[RunSettings, dict[str, Any]]:
    """The settings, and those of them that differ from the defaults."""
    of_stream = {key.strip().lower(): value for key, value in stream.spec.settings(PRESET).items()}
    defaults = {key: value for key, value in kind.presets[PRESET].items() if key != "model"}
    defaults |= {"eval_size": JUDGED_WINDOWS} | {
        key: of_stream[key] for key in _SCORING_SETTINGS & of_stream.keys()
    }
    validated(RunSettings, defaults | request.settings)
    used = {key: value for key, value in request.settings.items() if key in _SCORING_SETTINGS}
    if idle := sorted(request.settings.keys() - used):
        notes.append(f"Nothing is trained, so these settings have no effect: {', '.join(idle)}.")
    settings = validated(RunSettings, defaults | used)
    return settings, differences(settings, validated(RunSettings, defaults).model_dump(mode="json"))


def kind_type(texts: Texts) -> type[LanguageModelling]:
    """Both kinds that can be measured fit this type, because generation is a subclass."""
    return cast(type[LanguageModelling], kind_class(texts.kind.name))


def read_for_base(
    base: Pretrained, texts: Texts, request: Request, virtual_tokens: int = 0
) -> tuple[LanguageModelling, Texts]:
    """Tokenises `texts` for the model `base`. Also returns them without what that model cannot score.

    `virtual_tokens` is the length of the longest learned prompt that will stand before the texts.
    """
    kind = kind_type(texts)(base, texts.settings)
    kind.model.reserved_positions = virtual_tokens
    if "max_length" not in request.settings and kind.model.max_positions < texts.settings.max_length:
        kind.settings = texts.settings.model_copy(update={"max_length": kind.model.max_positions})
    kind.check_settings()
    texts = replace(texts, settings=kind.settings, notes=list(texts.notes))
    if not kind.scores_general_text:
        texts = replace(texts, general=[])
        texts.notes.append("General text is not scored, because an encoder-decoder does not continue a text.")
    if request.budget is not None and not texts.general:
        raise UserError("A budget limits general perplexity, but no general text can be scored here.")
    notes: list[str] = []
    kind.read(texts.tasks, texts.general, notes)
    texts.notes.extend(without(notes, NoteCode.TRAINING_ONLY))
    return kind, texts


def score_rows_singly(kind: LanguageModelling) -> None:
    """For an adapter under which a row's score depends on its batch, such as on the padding before it."""
    kind.settings = kind.settings.model_copy(update={"micro_batch_size": 1})
