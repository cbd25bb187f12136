import csv
import hashlib
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench import UserError
from clbench.config.kinds import GENERATION
from clbench.config.settings import RunSettings
from clbench.data.conversations import conversation_rows
from clbench.data.forms import Form
from clbench.data.selection import select
from clbench.data.skills import SKILLS, skill_records
from clbench.data.spec import Columns
from clbench.data.streams import find_stream
from clbench.data.tasks import open_tasks
from clbench.data.turns import Turn, answers_of, tools_and_messages, turns_of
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
    "accepted": {"system": SYSTEM, "prompt": ASKED, "completion": ANSWER, "label": True},
    "preference": {"system": SYSTEM, "prompt": ASKED, "chosen": ANSWER, "rejected": "4"},
    "preference in turns": {"prompt": WHOLE[:2], "chosen": WHOLE[2:], "rejected": turns(("assistant", "4"))},
    "preference that repeats its prompt": {"prompt": ASKED, "chosen": WHOLE},
    "preference without a prompt": {"chosen": WHOLE, "rejected": WHOLE[:2]},
    "preference after turns": {"conversations": WHOLE[:2], "chosen": {"from": "gpt", "value": ANSWER}},
    "an ignored last answer": {"messages": [*WHOLE, WHOLE[1], WHOLE[2] | {"weight": 0}]},
    "a last word of thanks": {"messages": [*WHOLE, *turns(("user", "Thanks"))]},
    "turns and a response": {"messages": WHOLE[:2], "response": ANSWER},
    "turns and a context": {
        "prompt": turns(("system", SYSTEM), ("user", REQUEST)),
        "context": MATERIAL,
        "output": 3,
    },
    "a switch for reasoning": {"input": WHOLE[:2], "output": ANSWER, "reasoning": "off"},
    "a system message in parts": {"system": [{"type": "text", "text": SYSTEM}], "messages": WHOLE[1:]},
    "a transcript": {"system": SYSTEM, "chosen": f"\n\nHuman: {ASKED}\n\nAssistant: {ANSWER}"},
    "openai's preference": {"input": {"messages": WHOLE[:2]}, "preferred_output": WHOLE[2:]},
    "as numpy prints it": {"messages": str(WHOLE).replace("}, {", "}\n {")},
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
        [Turn("system", SYSTEM), Turn("user", ASKED), Turn("assistant", ANSWER)],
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
        (turns(("user", "a"), ("assistant", "b"), ("assistant", "c")), "roles out of order"),
        (turns(("user", "a"), ("assistant", " ")), "an empty answer"),
        (turns(("user", "a")), "no answer at the end"),
        (turns(("user", "a"), ("tool", "b"), ("assistant", "c")), "roles out of order"),
        ([WHOLE[1], WHOLE[2] | {"weight": 0}], "a weight of 0 on every answer"),
        ([WHOLE[1], WHOLE[2] | {"weight": -1}], "a weight that is not a number from 0 up"),
        ([WHOLE[1], {"role": "assistant", "tool_calls": [{"id": 1}]}], "a tool call that names no function"),
        (turns(("user", [{"type": "image_url"}]), ("assistant", "c")), "images or other media"),
        (turns(("customer", "a"), ("assistant", "c")), "a role other than system, user, assistant or tool"),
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
        | st.dictionaries(st.sampled_from(["role", "content", "type", "text", "tool_calls", "name"]), inner)
    ),
)


@given(JSON, JSON, JSON, st.sampled_from(["history", "messages", "tools", "tool_calls", "reasoning"]))
def test_any_record_is_a_row_or_a_message(prompt, answer, history, other):
    records = [{"prompt": prompt, "answer": answer, other: history}, {"messages": WHOLE}]
    form = Form(("prompt",), "answer")
    rows = list(conversation_rows("file", lambda: records, form, Columns(), "", notes := []))
    assert len(rows) + sum("dropped" in note for note in notes) == 2
    assert all(turns_of(row)[-2].role in ("user", "tool") and turns_of(row)[-1].is_trained for row in rows)


def test_an_answer_in_json_stays_text(tmp_path):
    answer = json.dumps([{"role": "editor", "content": "news"}])
    (row,) = read(write_jsonl(tmp_path / "task.jsonl", [{"prompt": "Who?", "completion": answer}]))[1]
    assert answers_of(row) == [answer]


def saved(records, path):
    if path.suffix == ".parquet":
        pd.DataFrame(records).to_parquet(path)
    elif path.suffix == ".csv":
        pd.DataFrame(records).to_csv(path, index=False)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records))
    else:
        write_jsonl(path, records)
    return path


def contents(path, notes=None):
    return [[turn.content for turn in turns_of(row)] for row in read(path, notes)[1]]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize("verdicts", [(True, False), (1, 0)])
def test_a_rejected_answer_is_left_out_and_counted(verdicts, suffix, tmp_path):
    records = [
        {"prompt": "Add 1, 2", "completion": n, "label": v} for n, v in zip("43", verdicts[::-1], strict=True)
    ]
    assert contents(saved(records, tmp_path / f"task{suffix}"), notes := []) == [["Add 1, 2", "3"]]
    assert any("1 with an answer that is marked as rejected" in note for note in notes)


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_a_key_that_first_appears_late_in_a_file_is_read(suffix, tmp_path):
    records = [{"instruction": f"Say {n}", "output": n} for n in range(1200)]
    records += [FORMS["alpaca"], FORMS["messages"]]
    assert contents(saved(records, tmp_path / f"task{suffix}"))[-2:] == [[SYSTEM, ASKED, ANSWER]] * 2


@pytest.mark.parametrize(
    ("suffix", "columns", "answers"),
    [
        (".csv", {"A": "oak", "B": "elm"}, "AB"),
        (".parquet", {"option_a": "oak", "option_b": "elm"}, "AB"),
        (".parquet", {"choices": ["oak", "elm"]}, [0, 1]),
        (".csv", {"options": ["oak", "elm"]}, [1, 2]),
        (".csv", {"choices": "['oak' 'elm']"}, [0, 1]),
        (".jsonl", {"options": {"A": "oak", "B": "elm"}}, "AB"),
        (".jsonl", {"options": ["A) oak", "B) elm"]}, "AB"),
        (".parquet", {"choices": {"text": ["oak", "elm"], "label": ["A", "B"]}}, "AB"),
    ],
)
def test_the_options_of_a_question_are_in_its_prompt(suffix, columns, answers, tmp_path):
    records = [{"question": "Which?", **columns, "answer": answer} for answer in answers]
    expected = [["Which?\n\nA. oak\nB. elm", letter] for letter in "AB"]
    assert contents(saved(records, tmp_path / f"task{suffix}")) == expected


def test_a_number_is_an_option_s_text_if_it_always_is_and_an_unclear_one_is_refused(tmp_path):
    record, path = {"question": "Half of 2?", "choices": [1, 2, 3], "answer": 1}, tmp_path / "task.jsonl"
    assert contents(saved([record], path)) == [["Half of 2?\n\nA. 1\nB. 2\nC. 3", "1"]]
    with pytest.raises(UserError, match="from 0 or from 1"):
        read(saved([record | {"choices": ["oak", "elm", "ash"]}], path))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_columns_that_the_prompt_lacks_are_pointed_out(suffix, tmp_path):
    read(
        saved([{"question": "Which?", "hint": "A tree", "answer": "oak"}], tmp_path / f"t{suffix}"),
        notes := [],
    )
    assert "these columns were not used: hint." in notes[0]


def test_code_keeps_its_indentation_and_an_object_is_an_answer_in_json(tmp_path):
    records = [
        {"prompt": "def f():", "completion": "    return 1"},
        {"prompt": " a ", "completion": {"n": 2}},
    ]
    assert contents(saved(records, tmp_path / "task.jsonl")) == [
        ["def f():", "    return 1"],
        ["a", '{"n": 2}'],
    ]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (
            [{"prompt": "q", "output": ["a", "b"]}, {"prompt": "r", "output": []}],
            [["q", '["a", "b"]'], ["r", "[]"]],
        ),
        ([{"prompt": "q", "response": text, "label": n} for n, text in enumerate("ab")], [["q", "b"]]),
        (
            [{"prompt": text, "response": "sad", "label": 0} for text in "qrs"],
            [[text, "sad"] for text in "qrs"],
        ),
        ([{"prompt": "q", "response": "a", "chosen": "b", "rejected": "a"}], [["q", "b"]]),
        (
            [{"prompt": "q", "options": ["A. Lincoln", "Grant"], "answer": "A"}],
            [["q\n\nA. A. Lincoln\nB. Grant", "A"]],
        ),
        ([{"prompt": "A log", "completion": json.dumps(WHOLE[1:])}], [["A log", json.dumps(WHOLE[1:])]]),
    ],
)
def test_a_cell_is_read_as_its_table_shows_that_it_is_meant(records, expected, tmp_path):
    assert contents(saved(records, tmp_path / "task.jsonl")) == expected


def test_a_greeting_and_the_answers_inside_a_prompt_are_read_and_not_trained(tmp_path):
    chat = turns(("assistant", "Hi"), ("user", "a"), ("user", "b"), ("assistant", "c"), ("user", "d"))
    records = [{"messages": [*chat, WHOLE[2]]}, {"prompt": chat, "completion": WHOLE[2:]}]
    rows = read(saved(records, tmp_path / "task.jsonl"))[1]
    assert [[turn.content for turn in turns_of(row) if turn.is_trained] for row in rows] == [
        ["c", "3"],
        ["3"],
    ]
    assert [len(turns_of(row)) for row in rows] == [6, 6]


FUNCTION = {"name": "add", "parameters": {"type": "object", "properties": {"a": {"minimum": 0}}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"name": "add", "arguments": {"a": 1.5, "b": [2, True]}}
QUESTION, RESULT = {"role": "user", "content": "Add."}, {"role": "assistant", "content": "Three."}
CALLING = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]}
AS_TEXT = CALL | {"arguments": json.dumps(CALL["arguments"])}
WITH_TOOLS = {
    "transformers": {"tools": TOOLS, "messages": [QUESTION, CALLING, *turns(("tool", "3")), RESULT]},
    "openai": {
        "tools": TOOLS,
        "messages": [
            QUESTION,
            {"role": "assistant", "content": None, "tool_calls": [{"function": AS_TEXT}]},
            *turns(("tool", "3")),
            RESULT,
        ],
    },
    "functions": {
        "functions": [FUNCTION],
        "messages": [
            QUESTION,
            {"role": "assistant", "function_call": AS_TEXT},
            *turns(("function", "3")),
            RESULT,
        ],
    },
    "sharegpt": {
        "tools": json.dumps([FUNCTION]),
        "conversations": turns(
            *(
                ("human", "Add."),
                ("function_call", json.dumps(CALL)),
                ("observation", "3"),
                ("gpt", "Three."),
            ),
            keys=("from", "value"),
        ),
    },
    "parts": {
        "tools": [{"name": "add", "input_schema": FUNCTION["parameters"]}],
        "messages": turns(
            ("user", "Add."),
            ("assistant", [{"type": "tool_use", "name": "add", "input": CALL["arguments"]}]),
            ("user", [{"type": "tool_result", "content": "3"}]),
            ("assistant", "Three."),
        ),
    },
}


@pytest.mark.parametrize("form", WITH_TOOLS)
def test_every_form_of_a_tool_call_becomes_the_one_that_templates_read(form, tmp_path):
    (row,) = read(saved([WITH_TOOLS[form]], tmp_path / "task.jsonl"))[1]
    assert tools_and_messages(turns_of(row)) == (TOOLS, WITH_TOOLS["transformers"]["messages"])


def test_parquet_does_not_give_a_call_the_arguments_of_another(tmp_path):
    calls = [[{"type": "function", "function": {"name": "f", "arguments": {key: 1}}}] for key in "ab"]
    records = [{"messages": [QUESTION, CALLING | {"tool_calls": each}]} for each in calls]
    rows = read(saved(records, tmp_path / "task.parquet"))[1]
    assert [turns_of(row)[-1].fields["tool_calls"] for row in rows] == calls


def chosen_rows(path):
    notes = []
    source = open_tasks(find_stream(str(path), notes), None, (), notes).tasks[0]
    preset = {key: value for key, value in GENERATION.presets["quick"].items() if key != "model"}
    return select(source, RunSettings(**preset), GENERATION, notes)


def prefixes(number):
    whole = turns(("user", "Hello"), ("assistant", "Hi"))
    for step in range(3):
        whole += turns(("user", f"Frage  {number} ß{step}"), ("assistant", f"answer {number} {step}"))
    return [{"messages": whole[:end]} for end in (2, 4, 6, 8)]


def test_a_row_for_each_prefix_is_the_same_data_as_the_whole_conversations(tmp_path):
    whole = chosen_rows(saved([prefixes(n)[-1] for n in range(40)], tmp_path / "whole.jsonl"))
    split = chosen_rows(saved([row for n in range(40) for row in prefixes(n)], tmp_path / "split.jsonl"))
    assert (list(split.train), list(split.eval)) == (list(whole.train), list(whole.eval))


def test_a_scored_answer_is_not_trained_inside_a_longer_row(tmp_path):
    saved([prefixes(n)[-1] for n in range(20)], tmp_path / "task" / "train.jsonl")
    saved([prefixes(n)[2] for n in range(20)], tmp_path / "task" / "test.jsonl")
    chosen = chosen_rows(tmp_path)
    assert {answers_of(row)[0][-1] for row in chosen.eval} == {"1"}
    assert {turn.content[-1] for row in chosen.train for turn in turns_of(row) if turn.is_trained} == set(
        "i02"
    )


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
    assert turns_of(rows[0])[:-1] == [
        Turn("user", f"{content['Definition'][0].strip()}\n\nInput: {first['input']}\nOutput:")
    ]
