"""One decoding step of a plain Qwen3 on the CPU, with the model's own weights and cache.

It does the same arithmetic as the model's `forward`. For a tiny model, most of that method's time
goes into its wrappers, masks and output objects.
"""

from typing import Any

import torch
from torch.nn.functional import linear, scaled_dot_product_attention, silu

_ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj", "q_norm", "k_norm")
_MLP = ("gate_proj", "up_proj", "down_proj")


class LeanStep:
    def __init__(self, model: Any) -> None:
        body, config = model.model, model.config
        self._embed, self._rotary = body.embed_tokens.weight, body.rotary_emb
        self._norm, self._head = body.norm.weight, model.lm_head.weight
        self._epsilon, self._head_size = config.rms_norm_eps, config.head_dim
        self._layers = [
            [
                layer.input_layernorm.weight,
                layer.post_attention_layernorm.weight,
                *(getattr(layer.self_attn, name).weight for name in _ATTENTION),
                *(getattr(layer.mlp, name).weight for name in _MLP),
            ]
            for layer in body.layers
        ]

    @staticmethod
    def fits(model: Any) -> bool:
        """A model with an adapter is of another class."""
        if type(model).__name__ != "Qwen3ForCausalLM":
            return False
        config = model.config
        return (
            (model.device.type, model.dtype) == ("cpu", torch.float32)
            and (config.hidden_act, config.attention_bias) == ("silu", False)
            and set(config.layer_types) == {"full_attention"}
        )

    def __call__(
        self, tokens: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor, cache: Any
    ) -> torch.Tensor:
        """The logits after one more token in each row. `mask` says which columns are real."""
        hidden, rows, size = self._embed[tokens], len(tokens), self._head_size
        cos, sin = (part[:, None] for part in self._rotary(hidden, positions))
        visible = None if mask.all() else mask[:, None, None]

        def turned(heads: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            heads = self._normed(heads.view(rows, -1, 1, size), weight)
            first, second = heads.chunk(2, dim=-1)
            rotated: torch.Tensor = heads * cos + torch.cat((-second, first), dim=-1) * sin
            return rotated

        for number, weights in enumerate(self._layers):
            before, after, q, k, v, o, q_norm, k_norm, gate, up, down = weights
            given = self._normed(hidden, before)
            queries, values = turned(linear(given, q), q_norm), linear(given, v)
            keys, values = cache.update(
                turned(linear(given, k), k_norm), values.view(rows, -1, 1, size), number
            )
            if visible is not None:
                # The heads that share a key attend as if they were so many positions.
                queries = queries.view(rows, keys.shape[1], -1, size)
            attended = scaled_dot_product_attention(
                queries, keys, values, visible, scale=size**-0.5, enable_gqa=visible is None
            )
            hidden = hidden + linear(attended.reshape(rows, 1, -1), o)
            given = self._normed(hidden, after)
            hidden = hidden + linear(silu(linear(given, gate)) * linear(given, up), down)
        return linear(self._normed(hidden, self._norm), self._head)[:, 0]

    def _normed(self, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return weight * (hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + self._epsilon))
