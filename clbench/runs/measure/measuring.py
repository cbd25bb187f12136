"""Measures checkpoints against their base model, and stores the result."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from clbench.config.disk import reporting_full_disk
from clbench.config.identity import Code
from clbench.config.request import Request
from clbench.reporting.progress import Reporter
from clbench.reporting.table import MOST_LINES
from clbench.results.baseline import changes
from clbench.results.measured import MeasuredResult
from clbench.results.schema import Draft
from clbench.results.stages import Stage
from clbench.results.store import check_writable, load_result, locked, save_lines, save_result
from clbench.results.worst import WORST_FILE
from clbench.runs.measure.checkpoints import find_models
from clbench.runs.measure.comparison import Comparison, Scored
from clbench.runs.measure.texts import PRESET, choose_texts
from clbench.runs.measure.worst import worst_texts
from clbench.runs.plan.planner import Data
from clbench.runs.plan.provenance import data_fields
from clbench.runs.run.runner import environment

_NAME = "measure"
"""What a measurement stores in the fields where a run stores its strategy's name."""


@reporting_full_disk()
def execute(
    base: str, checkpoints: Sequence[str], request: Request, out: Path, quiet: bool
) -> MeasuredResult:
    """Scores `base` and `checkpoints` as `request` says, stores the result under `out`, and returns it."""
    notes: list[str] = []
    reporter, out = Reporter(quiet), out.expanduser()
    models = find_models(base, checkpoints, notes)
    comparison = Comparison(models, choose_texts(request), request)
    notes = list(dict.fromkeys([*notes, *comparison.texts.notes]))
    check_writable(out)
    _announce(comparison, len(models) - 1, notes, reporter)

    scored = comparison.score(reporter)
    command = replace(request, settings=comparison.texts.overrides).command(_NAME, [base, *checkpoints])
    draft = _draft(comparison, scored, command, notes)
    result = MeasuredResult.from_scores(
        draft,
        comparison.base.headlines(),
        checkpoints=[each.record for each in scored[1:]],
        other_tokenizer=[each.saved.stage for each in scored[1:] if each.other_tokenizer],
        budget=request.budget,
    )
    result.general_chats = comparison.texts.general_chats
    result.changes = changes(result)

    folder = out / _folder_name(result)
    with locked(folder, before_waiting=lambda: None):
        for name, lines in comparison.base.files(result.stages, draft.scores).items():
            save_lines(lines, folder / name)
        worst = worst_texts(result, comparison.passages, folder)
        save_lines((text.model_dump_json() for text in worst), folder / WORST_FILE)
        save_result(result, folder)
        return cast(MeasuredResult, load_result(folder))


def _announce(comparison: Comparison, checkpoints: int, notes: list[str], reporter: Reporter) -> None:
    scored = [f"{name} ({len(task.eval)})" for name, task in comparison.sets.items()]
    noun = "checkpoint" if checkpoints == 1 else "checkpoints"
    lines = [
        f"{checkpoints} {noun} against {comparison.base.pretrained.name}, "
        f"on {comparison.processes.device.type} in {comparison.precision}",
        f"Scored: {', '.join([*scored, *(probe.name for probe in comparison.texts.probes)])}",
        *(f"Note: {note}" for note in notes[:MOST_LINES]),
    ]
    reporter.say("\n".join([*lines, ""]))


def _draft(comparison: Comparison, scored: list[Scored], command: str, notes: list[str]) -> Draft:
    texts, base = comparison.texts, scored[0]
    data = Data(texts.tasks, texts.general, texts.probes, comparison.base)
    tasks = [task.name for task in texts.tasks]
    return Draft(
        kind=texts.kind.name,
        strategy=_NAME,
        strategy_settings={_NAME: {}},
        code={_NAME: Code(version=1)},
        stream=texts.stream.spec.name,
        stream_version=texts.stream.spec.version,
        preset=PRESET,
        settings=texts.settings.model_dump(mode="json") | {"precision": comparison.precision},
        overrides=texts.overrides,
        command=command,
        notes=notes,
        **data_fields(data),
        model=base.record,
        stages=[
            Stage(name=each.saved.stage, tasks_done=0 if each is base else len(tasks), step=each.saved.step)
            for each in scored
        ],
        scores=[{name: of.model_dump() for name, of in each.scores.items()} for each in scored],
        probes={each.saved.stage: each.probes for each in scored if each.probes},
        chat_checks={each.saved.stage: each.checks for each in scored if base.checks},
        cost=comparison.meter.cost,
        shortcuts=base.shortcuts,
        finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
        **environment(comparison.processes, bool(texts.probes)),
        # Nothing was trained, so the remaining fields are empty.
        seed=0,
        traits={},
        neutral_settings=[],
        resumed_from_task=0,
        training_loss={task: [] for task in tasks},
    )


def _folder_name(result: MeasuredResult) -> str:
    """The same models on the same data share a folder, and the later measurement replaces the earlier."""
    models = [model.fingerprint for model in (result.model, *result.checkpoints)]
    content = repr([models, result.data_fingerprint, result.probe_fingerprints, result.settings])
    content += "".join(of.fingerprint for of in result.questions.values())
    stream = re.sub(r"\W+", "-", result.stream).strip("-")[:32]
    return "-".join(filter(None, [stream, _NAME, hashlib.sha256(content.encode()).hexdigest()[:10]]))
