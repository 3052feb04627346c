"""Tiny random models of unlike architectures, saved as ordinary Hugging Face folders."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from trainsmith.models.loading import locate

_COMMON = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
}
_LLAMA_LIKE = {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
ARCHITECTURES = {
    "qwen3": _LLAMA_LIKE,
    # Learned positions, tied embeddings, dropout and Conv1D layers.
    "gpt2": {},
    # A sliding window and capped logits.
    "gemma2": _LLAMA_LIKE | {"sliding_window": 6, "final_logit_softcapping": 2.0},
}


def save_tiny_model(architecture, folder):
    tokenizer = AutoTokenizer.from_pretrained(locate("nano-small"))
    tokenizer.chat_template = None
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        max_position_embeddings=2048,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0),
        **_COMMON | ARCHITECTURES[architecture],
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
