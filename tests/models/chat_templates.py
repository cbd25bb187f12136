"""Chat templates with each habit of the real ones, on a tokenizer of single characters."""

from functools import cache

import tokenizers
import torch
import transformers

from clbench.models.chat_template import ChatTemplate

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


def tiny_backbone(tokenizer):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes, **ends)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config)
