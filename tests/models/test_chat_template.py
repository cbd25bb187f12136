"""The tokens of a conversation are checked against `apply_chat_template`, with templates of each habit."""

from operator import add

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clbench.data.turns import Turn, to_json, tools_and_messages
from clbench.models.chat_rendering import CannotRender
from clbench.results.scorers import score_answer
from models.chat_templates import chat


def tokens_of(name, turns):
    template, (*before, answer) = chat(name)[1], turns
    prompt = template.prompt(before, answer.has_reasoning)
    return prompt, template.answer(before, prompt, answer)


def calling(value):
    return {"tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"x": value}}}]}


TEXTS = st.text('aß猫 \n"{-5', max_size=6).map(lambda text: f"a{text}z")
QUESTION = Turn("user", "Why?")


@st.composite
def conversations(draw, with_reasoning):
    def answer(content, fields):
        reasons = with_reasoning and draw(st.booleans())
        return Turn("assistant", content, fields | ({"reasoning_content": draw(TEXTS)} if reasons else {}))

    turns = [Turn("tools", to_json([{"type": "function", "function": {"name": "f"}}]))][
        : draw(st.integers(0, 1))
    ]
    for _ in range(draw(st.integers(1, 3))):
        turns.append(Turn("user", draw(TEXTS)))
        if draw(st.booleans()):
            turns += [answer("", calling(draw(TEXTS | st.integers()))), Turn("tool", draw(TEXTS))]
        turns.append(answer(draw(TEXTS), {}))
    return turns[: draw(st.sampled_from([n + 1 for n, turn in enumerate(turns) if turn.role == "assistant"]))]


@pytest.mark.parametrize("name", ["plain", "switched", "channels"])
@given(data=st.data())
def test_prompt_and_answer_are_the_template_s_own_sequence_and_read_back(name, data):
    turns = data.draw(conversations(with_reasoning=name != "plain"))
    (tokenizer, template), (prompt, answer) = chat(name), tokens_of(name, turns)
    tools, messages = tools_and_messages(turns)
    messages = [message | {"thinking": message.get("reasoning_content")} for message in messages]
    text = tokenizer.apply_chat_template(messages, tools=tools or None, tokenize=False)
    assert prompt + answer == tokenizer.encode(text.removesuffix("\n"))
    assert answer[-1] in template.end_tokens
    written = template.text(prompt, answer, has_stopped=True)
    assert turns[-1].fields.get("reasoning_content", "") in written
    if turns[-1].content:
        assert score_answer("standard", written, [turns[-1].content]) == (1, 100)
    else:
        assert written.endswith("<call>" + to_json(turns[-1].fields["tool_calls"][0]["function"]))


@pytest.mark.parametrize(
    ("name", "plain", "reasoned"),
    [
        ("plain", "Yes<end>", "<think>\nHm\n</think>\n\nYes<end>"),
        ("switched", "<think>\n\n</think>\n\nYes<end>", "<think>\nHm\n</think>\n\nYes<end>"),
        ("always open", "<think>\n\n</think>\n\nYes<end>", "<think>\nHm\n</think>\n\nYes<end>"),
        ("channels", "<say>Yes<end>", "<mind>Hm<end><go><say>Yes<end>"),
    ],
)
def test_reasoning_is_trained_once_and_closed_however_it_is_given(name, plain, reasoned):
    answers = [
        Turn("assistant", "Yes"),
        Turn("assistant", "Yes", {"reasoning_content": "Hm"}),
        Turn("assistant", "<think>\nHm\n</think>\n\nYes"),
    ]
    sequences = [chat(name)[0].decode(add(*tokens_of(name, [QUESTION, each]))) for each in answers]
    assert [text.partition("<go>assistant\n")[2] for text in sequences] == [plain, reasoned, reasoned]


@pytest.mark.parametrize("name", ["switched", "always open", "channels"])
def test_reasoning_that_runs_out_of_tokens_is_no_answer(name):
    prompt, answer = tokens_of(name, [QUESTION, Turn("assistant", "No", {"reasoning_content": "Yes, yes"})])
    cut = answer[: answer.index(chat(name)[0].encode(",")[0])]
    assert score_answer("standard", chat(name)[1].text(prompt, cut, has_stopped=False), ["Yes"]) == (0, 0)


def test_a_special_token_in_a_call_s_arguments_stays_text():
    tokenizer = chat("plain")[0]
    _, answer = tokens_of("plain", [QUESTION, Turn("assistant", "", calling("<end>\ufdd0"))])
    assert answer.count(tokenizer.convert_tokens_to_ids("<end>")) == 1
    assert '{"x": "<end>\ufdd0"}' in tokenizer.decode(answer)


def test_an_answer_that_mentions_the_end_of_a_trace_is_not_cut_there():
    _, answer = tokens_of("always open", [QUESTION, Turn("assistant", 'split("</think>")[1]')])
    assert chat("always open")[0].decode(answer) == '\n</think>\n\nsplit("</think>")[1]<end>'


def test_a_part_that_the_template_would_skip_is_refused():
    with pytest.raises(CannotRender, match="no place for tool calls"):
        chat("always open")[1].check([QUESTION, Turn("assistant", "", calling(1))])
