"""Conversations, in whichever of the usual forms they are stored, as rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, takewhile
from typing import Any

from clbench.config.errors import UserError
from clbench.data import options
from clbench.data.formats import Record
from clbench.data.forms import CHOSEN, OUTPUTS, SYSTEM_COLUMNS, TOOL_COLUMNS, Form, TableFacts, verdict
from clbench.data.messages import (
    Unusable,
    answer_fields,
    first_filled,
    is_chat,
    listed,
    plain_text,
    read_tools,
    read_turns,
    refuse_media,
    text_of,
    unpacked,
)
from clbench.data.rows import Row
from clbench.data.spec import Columns
from clbench.data.turns import TOOL_CALLS, TOOLS, Turn, conversation_row, to_json

_MAY_FOLLOW = {
    "user": ("user", "assistant"),
    "assistant": ("user", "tool"),
    "tool": ("tool", "assistant", "user"),
}


def conversation_rows(
    name: str,
    records: Callable[[], Iterable[Record]],
    form: Form,
    mapped: Columns,
    headline: str,
    notes: list[str],
) -> Iterator[Row]:
    """Those that cannot be trained on are left out, with a note of how many, why, and where the first is."""
    table, alternatives = TableFacts(name, records, form, mapped), 0
    dropped: Counter[str] = Counter()
    first: dict[str, str] = {}
    number = 0
    for number, record in enumerate(records(), 1):
        try:
            turns, references = _conversation(record, table)
            row = conversation_row(turns, references, headline)
        except (Unusable, RecursionError) as error:
            reason = str(error) if isinstance(error, Unusable) else "values that are nested too deeply"
            dropped[reason] += 1
            first.setdefault(reason, getattr(record, "place", f"record {number}"))
        else:
            alternatives += len(references) > 1 and form.answer in OUTPUTS
            yield row
    if alternatives:
        notes.append(
            f"{name}: {alternatives} lists in '{form.answer}' were read as several right answers. "
            "The first is trained. If a list is one answer, store it as text."
        )
    reasons = "; ".join(
        f"{count} with {why} (first at {first[why]})" for why, count in dropped.most_common(8)
    )
    if dropped and dropped.total() == number:
        raise UserError(f"{name} has no usable conversation: {reasons}.")
    if dropped:
        notes.append(f"{name}: dropped conversations, {reasons}.")


def _conversation(record: Record, table: TableFacts) -> tuple[list[Turn], list[str]]:
    """The turns up to the last answer that is trained, and all the right texts for that answer."""
    form = table.form_for(record)
    if isinstance(request := record.get("input"), dict) and "messages" in request:
        # OpenAI's preference data keeps the turns and the tools together.
        record = {**record, "input": request["messages"], "tools": request.get("tools")}
    refuse_media(record)
    if _is_rejected(record, form, table):
        raise Unusable("an answer that is marked as rejected")
    choices = options.options_of(record) if form.prompt else {}
    prompt, cell = _prompt(record, form, choices), record.get(form.answer)
    if not form.prompt:
        prompt, cell = read_turns(cell), None
        if prompt and prompt[-1].role == "user":
            cell = first_filled(record, (CHOSEN, *OUTPUTS))
    references: list[str] = []
    if not form.prompt and cell is None:
        turns = prompt
    elif joined := _with_answer_turns(prompt, cell, form):
        turns = joined
    else:
        is_value = isinstance(cell, list) and form.answer in OUTPUTS and table.lists_are_values
        references = [text_of(cell)] if is_value else _references(cell)
        if choices:
            references = [options.as_label(text, choices, table.first_place) for text in references]
        turns = [*prompt, Turn("assistant", references[0] if references else "", answer_fields(record))]
    turns = _checked(_with_one_system_message(plain_text(first_filled(record, SYSTEM_COLUMNS)), turns))
    if tools := read_tools(first_filled(record, TOOL_COLUMNS)):
        turns = [Turn(TOOLS, to_json(tools)), *turns]
    return turns, references or [turns[-1].content]


def _is_rejected(record: Record, form: Form, table: TableFacts) -> bool:
    """Preference data marks a bad answer with a label of false or 0."""
    if verdict(record, "kto_tag") in ("false", "0"):
        return True
    label = "" if "label" in (form.answer, *form.prompt) else verdict(record, "label")
    if form.answer == "completion" or label not in ("false", "0"):
        return label in ("false", "0")
    if label == "false":  # In a table of yes-or-no questions, the label only repeats the answer.
        return verdict(record, form.answer) not in ("false", "no")
    return table.labels_are_verdicts


def _references(cell: Any) -> list[str]:
    """A list of texts gives several right answers. Any other list or mapping is one answer, in JSON."""
    if isinstance(cell, dict) and isinstance(cell.get("text"), list):  # SQuAD stores its answers so.
        cell = cell["text"]
    if isinstance(cell, dict) and isinstance(cell.get("aliases"), list) and "value" in cell:  # TriviaQA does.
        cell = [cell["value"], *cell["aliases"]]
    if isinstance(cell, list) and all(isinstance(item, dict) and "answer_start" in item for item in cell):
        cell = [item.get("text") for item in cell]
    is_several = isinstance(cell, list) and not any(isinstance(item, list | dict) for item in cell)
    return list(dict.fromkeys(filter(None, map(text_of, cell if is_several else [cell]))))


def _with_answer_turns(prompt: list[Turn], cell: Any, form: Form) -> list[Turn]:
    """The whole conversation if the answer's cell holds turns, and otherwise nothing."""
    if not is_chat(messages := unpacked(cell)):
        return []
    rest = read_turns(messages)
    asked = [turn.content for turn in rest if turn.role == "user"]
    if next((turn.role for turn in rest if turn.role != "system"), "") != "user":
        return [*prompt, *rest]
    # Preference data often repeats the prompt in `chosen`. Any other chat log is only the answer's text.
    if form.answer == CHOSEN or (prompt and prompt[-1].content in asked):
        return [*(turn for turn in prompt if turn.role == "system"), *rest]
    return []


def _with_one_system_message(system: str, turns: list[Turn]) -> list[Turn]:
    """Most chat templates read only the first system message, so those that open a chat are joined."""
    opening = list(takewhile(lambda turn: turn.role == "system", turns))
    texts = dict.fromkeys(filter(None, [system, *(turn.content for turn in opening)]))
    rest = [turn for turn in turns[len(opening) :] if turn.content or turn.role != "system"]
    return [Turn("system", "\n\n".join(texts)), *rest] if texts else rest


def _checked(turns: list[Turn]) -> list[Turn]:
    """Without the turns after the last trained answer, which nothing would learn from."""
    start = int(bool(turns) and turns[0].role == "system")
    roles = [turn.role for turn in turns[start:]]
    in_order = all(later in _MAY_FOLLOW.get(earlier, ()) for earlier, later in pairwise(roles))
    if not in_order or "user" not in roles[:2] or roles[0] == "tool" or roles == ["assistant", "user"]:
        raise Unusable("roles out of order")
    if "assistant" not in roles:
        raise Unusable("no answer at the end")
    if roles[0] == "assistant":  # A greeting answers no prompt, so it is only read.
        turns = [*turns[:start], turns[start]._replace(weight=0.0), *turns[start + 1 :]]
    while turns and not turns[-1].is_trained:
        turns = turns[:-1]
    if not turns:
        raise Unusable("a weight of 0 on every answer")
    for turn in turns:
        if not turn.content and turn.role != "tool" and TOOL_CALLS not in turn.fields:
            raise Unusable("an empty answer" if turn.role == "assistant" else "an empty prompt")
    return turns


def _prompt(record: Record, form: Form, choices: options.Options) -> list[Turn]:
    is_option = {*options.LISTS, *options.option_columns(record).values()} if choices else set()
    cells = [record.get(name) for name in form.prompt if name not in is_option]
    if not cells:
        return []
    if is_chat(first := unpacked(cells[0])):
        # The answers inside a prompt are its context. Only the answer that stands apart is trained.
        turns = [turn._replace(weight=0.0) if turn.is_trained else turn for turn in read_turns(first)]
        *earlier, last = turns or [Turn("user", "")]
        cells[0] = last.content
    else:
        earlier, last = _history(record.get("history") or []), Turn("user", "")
    question = "\n\n".join(filter(None, map(text_of, cells)))
    return [*earlier, last._replace(content=options.with_options(question, choices))]


def _history(cell: Any) -> list[Turn]:
    pairs = listed(cell)
    if is_chat(pairs):
        return read_turns(pairs)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise Unusable("a history that is not pairs of prompt and answer")
    return [
        Turn(role, text_of(text))
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
