"""Tiny Qwen models in the hub's layout, and random adapters for them in Tinker's naming."""

import json

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
RANK, ALPHA = 3, 5

_TEXT = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "initializer_range": 0.2,
}
_DENSE = {"intermediate_size": 40}
# No expert weight is square, because the cookbook guesses their orientation from their shape.
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
_HYBRID = {
    # Deep enough that PEFT shortens the list of targets, as it does for a real model.
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 6,
}
_VISION = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "patch_size": 2,
    "out_hidden_size": 32,
    "num_position_embeddings": 4,
}
_MODELS = {
    "qwen3": _DENSE,
    "qwen3_moe": _DENSE | _EXPERTS | {"num_hidden_layers": 3, "mlp_only_layers": [1]},
    "qwen3_5": _DENSE | _HYBRID,
    "qwen3_5_moe": _EXPERTS | _HYBRID | {"shared_expert_intermediate_size": 20},
}


def save_base(kind, folder, tied=False):
    tying = {"tie_word_embeddings": tied}
    text = _TEXT | _MODELS[kind] | tying
    torch.manual_seed(0)
    if kind.startswith("qwen3_5"):
        config = AutoConfig.for_model(kind, text_config=text, vision_config=_VISION, **tying)
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **text))
    # On the hub, Qwen3 has a tensor for each expert, and Qwen3.5 has them stacked.
    model.save_pretrained(folder, save_original_format=kind == "qwen3_moe")
    return str(folder)


def tensor_name(layer, side):
    return f"base_model.model.model.{layer}.lora_{side}.weight"


def random_adapter(base, shared=True):
    """With `shared`, all experts use one matrix on the side of the hidden state."""
    config = AutoConfig.from_pretrained(base).get_text_config()
    generator = torch.Generator().manual_seed(1)
    tensors = {}
    for layer, inputs, outputs in _projections(config):
        shapes = {"A": (RANK, inputs), "B": (outputs, RANK)}
        for side, shape in shapes.items():
            if ".experts." in layer:
                single = shared and side == ("B" if layer.endswith("w2") else "A")
                shape = (1 if single else config.num_experts, *shape)
            tensors[tensor_name(layer, side)] = 0.15 * torch.randn(shape, generator=generator)
    return tensors


def save_adapter(folder, tensors):
    folder.mkdir()
    save_file(tensors, folder / WEIGHTS)
    (folder / CONFIG).write_text(json.dumps({"r": RANK, "lora_alpha": ALPHA}))
    return folder


def _projections(config):
    yield "unembed_tokens", config.hidden_size, config.vocab_size
    for index in range(config.num_hidden_layers):
        for name, inputs, outputs in (*_attention(config, index), *_mlp(config, index)):
            yield f"layers.{index}.{name}", inputs, outputs


def _attention(config, index):
    hidden, hybrid = config.hidden_size, config.model_type.startswith("qwen3_5")
    if hybrid and config.layer_types[index] == "linear_attention":
        keys = config.linear_num_key_heads * config.linear_key_head_dim
        values = config.linear_num_value_heads * config.linear_value_head_dim
        for part, outputs in {"q": keys, "k": keys, "v": values, "z": values}.items():
            yield f"linear_attn.in_proj_{part}", hidden, outputs
        yield "linear_attn.out_proj", values, hidden
        return
    queries = config.num_attention_heads * config.head_dim
    # Qwen3.5 computes an output gate along with the queries.
    yield "self_attn.q_proj", hidden, queries * (2 if hybrid else 1)
    for part in "kv":
        yield f"self_attn.{part}_proj", hidden, config.num_key_value_heads * config.head_dim
    yield "self_attn.o_proj", queries, hidden


def _mlp(config, index):
    plain = ("gate_proj", "up_proj", "down_proj")
    if "moe" not in config.model_type or index in getattr(config, "mlp_only_layers", ()):
        blocks = [("mlp", plain, config.intermediate_size)]
    else:
        blocks = [("mlp.experts", ("w1", "w3", "w2"), config.moe_intermediate_size)]
        if inner := getattr(config, "shared_expert_intermediate_size", None):
            blocks.append(("mlp.shared_expert", plain, inner))
    for block, (gate, up, down), inner in blocks:
        yield f"{block}.{gate}", config.hidden_size, inner
        yield f"{block}.{up}", config.hidden_size, inner
        yield f"{block}.{down}", inner, config.hidden_size
