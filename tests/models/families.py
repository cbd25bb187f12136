"""Tiny random models of many families, with the tokenizer of `helpers.save_tiny_model`."""

import torch
import transformers

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}
DENSE = SIZES | {"intermediate_size": 64}
GROUPED = DENSE | {"num_key_value_heads": 1, "head_dim": 16}
WINDOWED = GROUPED | {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}

CAUSAL = {
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2},
    "cohere": GROUPED,
    "falcon": SIZES,
    "gemma2": WINDOWED,
    "gemma3": {
        "text_config": WINDOWED,
        "vision_config": VISION | {"image_size": 28, "patch_size": 14},
        "mm_tokens_per_image": 4,
    },
    "gemma3_text": WINDOWED,
    "gpt2": SIZES,
    "gpt_neox": DENSE,
    "gptj": SIZES | {"rotary_dim": 8},
    "granite": GROUPED | {"logits_scaling": 4.0, "residual_multiplier": 0.5},
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 8},
    "mixtral": GROUPED | {"num_local_experts": 3, "router_aux_loss_coef": 0.5},
    "olmo2": GROUPED,
    "opt": SIZES | {"ffn_dim": 64, "word_embed_proj_dim": 16},
    "phi3": DENSE,
    "qwen3": GROUPED,
    "qwen3_moe": GROUPED | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "smollm3": GROUPED | {"no_rope_layers": [1, 0]},
}
ENCODERS = {
    "albert": DENSE | {"embedding_size": 16},
    "bert": DENSE,
    "deberta-v2": DENSE,
    "distilbert": SIZES | {"hidden_dim": 64},
    "electra": DENSE | {"embedding_size": 16},
    "modernbert": DENSE | {"local_attention": 8, "cls_token_id": 2, "sep_token_id": 0},
    "mpnet": DENSE,
    "roberta": DENSE,
    "xlnet": {"d_model": 32, "n_layer": 2, "n_head": 2, "d_head": 16, "d_inner": 64},
}


def save_family(family, tokenizer_folder, folder, causal=None, **changes):
    causal = family in CAUSAL if causal is None else causal
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tokenizer_folder)
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 1}
    sizes = dict((CAUSAL | ENCODERS)[family])
    if "text_config" in sizes:
        sizes["text_config"] = sizes["text_config"] | tokens
    config = transformers.AutoConfig.for_model(
        family, **(sizes if "text_config" in sizes else sizes | tokens) | changes
    )
    torch.manual_seed(0)
    (transformers.AutoModelForCausalLM if causal else transformers.AutoModel).from_config(
        config
    ).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
