import csv
import hashlib
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import UserError
from clbench.data.conversations import Form, answers_of, conversation_rows, turns_of
from clbench.data.skills import SKILLS, skill_records
from clbench.data.streams import find_stream
from clbench.data.tasks import open_tasks
from helpers import SHARED_DATA, needs_real_data, write_jsonl

SYSTEM, REQUEST, MATERIAL, ANSWER = "Be brief.", "Add these.", "1, 2", "3"
ASKED = f"{REQUEST}\n\n{MATERIAL}"


def turns(*pairs, keys=("role", "content")):
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


WHOLE = turns(("system", SYSTEM), ("user", ASKED), ("assistant", ANSWER))
FORMS = {
    "messages": {"messages": WHOLE},
    "parts": {
        "Messages": [
            {"Role": t["role"].upper(), "content": [{"type": "text", "text": t["content"]}]} for t in WHOLE
        ]
    },
    "sharegpt": {
        "system": SYSTEM,
        "conversations": turns(("human", ASKED), ("gpt", ANSWER), keys=("from", "value")),
    },
    "alpaca": {"system": SYSTEM, "instruction": REQUEST, "input": MATERIAL, "output": ANSWER},
    "completion": {"system": SYSTEM, "prompt": ASKED, "completion": ANSWER},
    "turns as completion": {"prompt": WHOLE[:2], "completion": WHOLE[2:]},
    "question": {"system": SYSTEM, "question": ASKED, "answer": 3},
    "instructed question": {
        "system_prompt": SYSTEM,
        "instruction": REQUEST,
        "question": MATERIAL,
        "response": ANSWER,
    },
    "system twice": {"system": SYSTEM, "messages": WHOLE},
    "as pandas prints it": {"messages": str(WHOLE)},
    "squad": {
        "system": SYSTEM,
        "question": REQUEST,
        "context": MATERIAL,
        "answers": {"text": [ANSWER, ANSWER]},
    },
}


def read(path, notes=None, data_dirs=()):
    notes = [] if notes is None else notes
    opened = open_tasks(find_stream(str(path), notes), None, data_dirs, notes)
    return opened.kind.name, list(opened.tasks[0].train(None))


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_conversation_is_the_same_row(form, suffix, tmp_path):
    frame, path = pd.DataFrame([FORMS[form]] * 2), tmp_path / f"task{suffix}"
    frame.to_parquet(path) if suffix == ".parquet" else frame.to_json(
        path, orient="records", lines=suffix == ".jsonl"
    )
    kind, (row, _) = read(path)
    assert (kind, turns_of(row), answers_of(row)) == (
        "generation",
        [("system", SYSTEM), ("user", ASKED)],
        [ANSWER],
    )


@pytest.mark.parametrize("form", ["messages", "alpaca", "question", "turns as completion"])
def test_a_table_as_a_spreadsheet_saves_it(form, tmp_path):
    cells = {key.upper(): json.dumps(v) if isinstance(v, list) else v for key, v in FORMS[form].items()}
    with (tmp_path / "task.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["My chats"], [], cells, cells.values(), []])
    pd.DataFrame([cells]).to_excel(tmp_path / "task.xlsx", index=False)
    clean = read(write_jsonl(tmp_path / "task.jsonl", [FORMS["messages"]]))
    assert read(tmp_path / "task.csv") == read(tmp_path / "task.xlsx") == clean


@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        (turns(("assistant", "a"), ("user", "b")), "roles out of order"),
        (turns(("user", "a"), ("user", "b"), ("assistant", "c")), "roles out of order"),
        (turns(("user", "a"), ("assistant", " ")), "an empty answer"),
        (turns(("user", "a")), "no answer at the end"),
        (turns(("user", "a"), ("tool", "b"), ("assistant", "c")), "tool calls"),
        ([{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [{"id": 1}]}], "tool calls"),
        (turns(("user", [{"type": "image_url"}]), ("assistant", "c")), "images or other media"),
        (turns(("customer", "a"), ("assistant", "c")), "the unknown role 'customer'"),
        ("hello", "turns that are not a JSON list"),
        (turns(("user", "a"), ("assistant", "b")) * 501, "over 1,000 turns"),
    ],
)
def test_an_unusable_conversation_is_counted_and_its_line_named(messages, reason, tmp_path):
    path, notes = tmp_path / "task.jsonl", []
    path.write_text("\n\n".join(json.dumps({"messages": each}) for each in (WHOLE, messages, messages)))
    assert len(read(path, notes)[1]) == 1
    assert f"{path}: dropped conversations, 2 with {reason} (first at line 3)." in notes
    with pytest.raises(UserError, match=f"no usable conversation: 1 with {reason}"):
        read(write_jsonl(path, [{"messages": messages}]))


JSON = st.recursive(
    st.none() | st.sampled_from(["user", "assistant", "a", "", "[]", 1]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "content", "type", "text"]), inner)
    ),
)


@given(JSON, JSON, JSON, st.sampled_from([(), ("prompt",)]))
def test_any_record_is_a_row_or_a_message(prompt, answer, history, columns):
    record = {"prompt": prompt, "answer": answer, "history": history}
    good = {"prompt": "a", "answer": WHOLE[2:] if columns else WHOLE}
    rows = list(conversation_rows("file", [record, good], Form(columns, "answer"), "", notes := []))
    assert len(rows) + len(notes) == 2
    assert all(turns_of(row)[-1].role == "user" and all(answers_of(row)) for row in rows)


def test_an_answer_in_json_stays_text(tmp_path):
    answer = json.dumps([{"role": "editor", "content": "news"}])
    (row,) = read(write_jsonl(tmp_path / "task.jsonl", [{"prompt": "Who?", "completion": answer}]))[1]
    assert answers_of(row) == [answer]


def test_choices_that_the_prompt_lacks_are_pointed_out(tmp_path):
    frame = pd.DataFrame([{"question": "Which?", "choices": ["a", "b"], "answer": 1}])
    frame.to_parquet(tmp_path / "task.parquet")
    read(tmp_path / "task.parquet", notes := [])
    assert "the column 'choices' was not used" in notes[0]


def test_a_text_column_is_read_as_ever_unless_the_stream_says_otherwise(tmp_path):
    path, notes = write_jsonl(tmp_path / "task.jsonl", [FORMS["alpaca"] | {"text": "all of it"}]), []
    assert read(path, notes)[0] == "language_modelling"
    assert any("kind: generation" in note for note in notes)
    (tmp_path / "stream.yaml").write_text("kind: generation\ntasks: [{name: a, train: task.jsonl}]")
    assert answers_of(read(tmp_path / "stream.yaml")[1][0]) == [ANSWER]


def test_other_columns_are_mapped_and_a_value_outside_the_list_fills_its_column(tmp_path):
    content = {"Rule": ["Add."], "Cases": [{"in": "1, 2", "out": ["3", "three"]}, {"in": "2, 2", "out": "4"}]}
    (tmp_path / "task.json").write_text(json.dumps(content))
    file = '{path: task.json, rows: "{rule: Rule[0], case: Cases[*].in, gold: Cases[*].out}"}'
    (tmp_path / "stream.yaml").write_text(
        f"tasks: [{{name: a, train: {file}, columns: {{prompt: [rule, case], answer: gold}}}}]"
    )
    assert [(turns_of(row)[0].content, answers_of(row)) for row in read(tmp_path / "stream.yaml")[1]] == [
        ("Add.\n\n1, 2", ["3", "three"]),
        ("Add.\n\n2, 2", ["4"]),
    ]


def test_the_skills_are_the_same_everywhere():
    content = json.dumps([skill_records(name) for name in SKILLS])
    assert hashlib.sha256(content.encode()).hexdigest()[:12] == "ee5badeb15ff", "Raise the stream's version."


@needs_real_data
def test_superni_puts_definition_input_and_cue_in_each_prompt():
    kind, rows = read("superni", data_dirs=[SHARED_DATA / "pinned"])
    (file,) = (SHARED_DATA / "pinned").glob("**/task1572*/train.json")
    content = json.loads(file.read_bytes())
    first = content["Instances"][0]
    assert (kind, len(rows), answers_of(rows[0])) == (
        "generation",
        160,
        [text.strip() for text in first["output"]],
    )
    assert turns_of(rows[0]) == [
        ("user", f"{content['Definition'][0].strip()}\n\nInput: {first['input']}\nOutput:")
    ]
