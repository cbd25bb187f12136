"""Random models in the shapes of real ones, and streams of made-up words, for work without a network."""

import json
import random
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers


def _shape(family: str, vocabulary: int, width: int, inner: int, depth: int, heads: int, **more) -> dict:
    return {
        "model_type": family,
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": depth,
        "num_attention_heads": heads,
        "max_position_embeddings": 512 if family == "bert" else 4096,
    } | more


SHAPES = {
    "MiniLM-L6": _shape("bert", 30522, 384, 1536, 6, 12),
    "pythia-14m": _shape("gpt_neox", 50304, 128, 512, 6, 4),
    "SmolLM2-135M": _shape("llama", 49152, 576, 1536, 30, 9, num_key_value_heads=3, tie_word_embeddings=True),
    "Llama-3.2-1B": _shape(
        "llama", 128256, 2048, 8192, 16, 32, num_key_value_heads=8, tie_word_embeddings=True
    ),
    "Llama-3.1-8B": _shape("llama", 128256, 4096, 14336, 32, 32, num_key_value_heads=8),
}
_TINY = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
_TOPICS = {
    "kitchen": "pan stove flour spoon onion bread",
    "railway": "train rail signal ticket platform carriage",
    "garden": "rose hedge spade seed lawn tulip",
    "office": "desk memo printer folder meeting stamp",
    "general": "the of and a to in",
}
_TEMPLATE = (
    "{% for turn in messages %}<go>{{ turn.role }}\n{{ turn.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<go>assistant\n{% endif %}"
)


def save_model(name: str, folder: Path, device: torch.device, tiny: bool, chats: bool = False) -> Path:
    """Saves the shape `name` in bf16. With `tiny` it keeps only the architecture."""
    shape = SHAPES[name]
    if tiny:
        shape = shape | _TINY | {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(**shape, bos_token_id=0, eos_token_id=0, pad_token_id=1)
    auto_class = transformers.AutoModel if config.model_type == "bert" else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = auto_class.from_config(config, dtype=torch.bfloat16)
    # Each matrix is drawn on the device, because a CPU would take minutes over 8 billion numbers.
    torch.manual_seed(0)
    weights = {}
    for key, weight in model.named_parameters():
        if weight.ndim > 1:
            weights[key] = torch.empty_like(weight, device=device).normal_(std=0.02).cpu()
        else:
            weights[key] = torch.full_like(weight, 0 if key.endswith("bias") else 1, device="cpu")
    model.save_pretrained(folder, state_dict=weights)
    _tokenizer(chats).save_pretrained(folder)
    return folder


def _tokenizer(chats: bool) -> transformers.PreTrainedTokenizerFast:
    """It has a token for each word of the streams, and so uses only the first of a model's embeddings."""
    raw = Tokenizer(models.BPE())
    raw.pre_tokenizer, raw.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=["<end>", "<pad>", "<go>"], initial_alphabet=alphabet, show_progress=False
    )
    raw.train_from_iterator(
        [f"{word} {word}" for words in _TOPICS.values() for word in words.split()], trainer
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=raw,
        bos_token="<end>",
        eos_token="<end>",
        pad_token="<pad>",
        chat_template=_TEMPLATE if chats else None,
    )


def save_stream(kind: str, folder: Path, words: int) -> Path:
    """Two tasks of that kind, and general text where the kind scores it. A text has that many `words`."""
    rng = random.Random(0)

    def texts(topic: str) -> list[str]:
        return [" ".join(rng.choices(_TOPICS[topic].split(), k=words)) for _ in range(60)]

    tasks = {"kitchen": "garden", "railway": "office"}
    if kind == "classification":
        files = {
            task: [{"text": text, "label": topic} for topic in (task, other) for text in texts(topic)]
            for task, other in tasks.items()
        }
    elif kind == "generation":
        files = {
            task: [{"prompt": text, "completion": _TOPICS[other]} for text in texts(task)]
            for task, other in tasks.items()
        }
    else:
        files = {task: [{"text": text} for text in texts(task)] for task in tasks}
    if kind != "classification":
        files["general"] = [{"text": text} for text in texts("general")]
    folder.mkdir(parents=True)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    listed = [{"name": name, "train": f"{name}.jsonl"} for name in files]
    (folder / "stream.yaml").write_text(
        json.dumps({"embedded_general": "general" not in files, "tasks": listed})
    )
    return folder / "stream.yaml"
