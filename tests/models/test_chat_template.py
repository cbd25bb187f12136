"""The tokens of a conversation are checked against `apply_chat_template`, with templates of each habit."""

from functools import cache
from operator import add

import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from clbench.data.turns import Turn, to_json, tools_and_messages
from clbench.models.chat_rendering import CannotRender
from clbench.models.chat_template import ChatTemplate
from clbench.results.scorers import score_answer

TOOLS = "{% if tools %}<go>tools\n{{ tools | tojson }}<end>\n{% endif %}"
CALLS = "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}{% endfor %}"
CUE = "{{ '<go>assistant\n' if add_generation_prompt else '' }}"


def template_of(body, cue="", ending="<end>\n"):
    turns = "{% for m in messages %}<go>{{ m.role }}{{ '\n' }}" + body + "{{ '" + ending + "' }}{% endfor %}"
    return TOOLS + turns + CUE + "{% if add_generation_prompt %}" + cue + "{% endif %}"


TEMPLATES = {
    "plain": template_of("{{ m.content }}" + CALLS),
    # As Qwen3 does, it gives only the last answer a think block, and closes it in the cue if thinking is off.
    "switched": template_of(
        "{% if loop.last and m.role == 'assistant' %}"
        "{{ '<think>\n' ~ (m.reasoning_content or '') ~ '\n</think>\n\n' }}{% endif %}{{ m.content }}"
        + CALLS,
        cue="{{ '' if enable_thinking else '<think>\n\n</think>\n\n' }}",
    ),
    # As DeepSeek-R1 does, it opens a think block in every cue, and removes the trace of every answer.
    "always open": template_of("{{ m.content.split('</think>')[-1] }}", cue="{{ '<think>\n' }}"),
    # As gpt-oss does, it marks reasoning with special tokens, and ends a call with a token of its own.
    "channels": template_of(
        "{% if m.thinking %}<mind>{{ m.thinking }}<end><go>{% endif %}"
        "{% if m.tool_calls %}" + CALLS + "<wait>{% else %}<say>{{ m.content }}<end>{% endif %}",
        ending="",
    ),
}


@cache
def chat(name):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>")
    tokenizer.add_tokens(["<go>", "<end>", "<call>", "<mind>", "<say>", "<wait>"], special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = TEMPLATES[name]
    return tokenizer, ChatTemplate(tokenizer, for_encoder=False)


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
