"""The forward pass of a Llama or Qwen3, over a flat list of tokens with no padding.

It does the same arithmetic as the model's `forward`, with the model's own weights, and leaves to
its caller which tokens see which.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention, silu

from trainsmith.models.projections import Function, padded_rows, projection

# From a layer's number, queries, keys and values, each as (tokens, heads, size), to what the
# queries find, in the same form.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]

_MODELS = ("LlamaForCausalLM", "Qwen3ForCausalLM")
# With any other, a token's angles depend on the length of the batch.
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")


class LeanModel:
    """A faster forward pass for a model that `fits`, which multiplies in `dtype`.

    The norms and the sum of the layers' outputs stay in float32.
    """

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        model = without_wrapper(model)
        body, self.device, self.dtype = model.model, model.device, dtype
        self._embed, self._rotary = body.embed_tokens, body.rotary_emb
        self._norm, self._head = _norm(body.norm), projection(model.lm_head, dtype)
        self._layers = [_Layer(layer, dtype) for layer in body.layers]
        self.layers, self.key_heads = len(self._layers), model.config.num_key_value_heads
        self._heads_a_key: int = model.config.num_attention_heads // self.key_heads
        self.head_size: int = self._layers[0].head_size

    @staticmethod
    def fits(model: Any) -> bool:
        """Whether this forward pass computes the same as the model's own."""
        model = without_wrapper(model)
        return (
            type(model).__name__ in _MODELS
            and model.dtype == torch.float32
            and model.config.hidden_act == "silu"
            and set(getattr(model.config, "layer_types", None) or ()) <= {"full_attention"}
            and model.model.rotary_emb.rope_type in _FIXED_ROTATIONS
        )

    def rotations(self, length: int) -> Tensor:
        """The rotary embedding of each position up to `length`, to pick from for `logits`."""
        positions = torch.arange(length, device=self.device)[None]
        cos, sin = self._rotary(positions.float(), positions)
        first, second = sin.chunk(2, dim=-1)
        return torch.stack([cos[0], torch.cat([-first, second], dim=-1)[0]], dim=1)

    def mask(self, visible: Tensor, dtype: torch.dtype) -> Tensor:
        """The mask for `attention`, from which keys each query sees: (rows, 1, queries, keys)."""
        mask = torch.where(visible, 0.0, -torch.inf).to(dtype)
        return mask.repeat_interleave(self._heads_a_key, dim=2)

    def logits(
        self, tokens: Tensor, rotations: Tensor, attend: Attend, wanted: Tensor | None = None
    ) -> Tensor:
        """The logits after the tokens that `wanted` indexes, or after all."""
        size = len(tokens)
        hidden, (cos, sin) = self._embed(_padded(tokens)), _padded(rotations).chunk(2, dim=1)
        for number, layer in enumerate(self._layers):
            parts = layer.before_attention(hidden, cos, sin)
            found = attend(number, *(part[:size] for part in parts)).flatten(1)
            if wanted is not None and number == self.layers - 1:
                hidden, found = (
                    _padded(hidden.index_select(0, wanted)),
                    found.index_select(0, wanted),
                )
            hidden = layer.after_attention(hidden, _padded(found))
        return self._head(self._norm(hidden).to(self.dtype))[
            : size if wanted is None else len(wanted)
        ]


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Fused attention in the type of `keys`, which is causal if there is no mask.

    Queries and the result are (rows, tokens, heads, size), and the others have the heads first.
    """
    (rows, tokens, heads, size), key_heads = queries.shape, keys.shape[1]
    queries = queries.to(keys.dtype)
    # Not all of a GPU's fused kernels let heads share a key, so neither way asks for that.
    if mask is None:
        keys, values = (part.repeat_interleave(heads // key_heads, 1) for part in (keys, values))
        found = scaled_dot_product_attention(queries.transpose(1, 2), keys, values, is_causal=True)
        return found.transpose(1, 2)
    # The heads that share a key attend as if they were so many tokens.
    shared = queries.view(rows, tokens, key_heads, -1).transpose(1, 2)
    found = scaled_dot_product_attention(
        shared.reshape(rows, key_heads, -1, size), keys, values, mask
    )
    return found.reshape(shared.shape).transpose(1, 2).reshape(queries.shape)


def without_wrapper(model: Any) -> Any:
    """The model inside peft's wrapper. Its layers still have their adapters."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _padded(rows: Tensor) -> Tensor:
    more = padded_rows(len(rows)) - len(rows)
    return pad(rows, (0, 0) * (rows.dim() - 1) + (0, more)) if more else rows


class _Layer:
    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.head_size, self._dtype = attention.head_dim, dtype
        self._before = _norm(layer.input_layernorm)
        self._after = _norm(layer.post_attention_layernorm)
        self._q, self._k, self._v, self._o = (
            projection(getattr(attention, f"{name}_proj"), dtype) for name in "qkvo"
        )
        self._gate, self._up, self._down = (
            projection(module, dtype) for module in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )
        self._head_norms = (
            (_norm(attention.q_norm), _norm(attention.k_norm))
            if hasattr(attention, "q_norm")
            else None
        )

    def before_attention(
        self, hidden: Tensor, cos: Tensor, sin: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        given, shape = self._before(hidden).to(self._dtype), (len(hidden), -1, self.head_size)
        queries, keys = self._q(given).view(shape).float(), self._k(given).view(shape).float()
        if self._head_norms:
            queries, keys = self._head_norms[0](queries), self._head_norms[1](keys)
        half = self.head_size // 2
        return (
            torch.addcmul(queries * cos, queries.roll(half, -1), sin),
            torch.addcmul(keys * cos, keys.roll(half, -1), sin),
            self._v(given).view(shape),
        )

    def after_attention(self, hidden: Tensor, found: Tensor) -> Tensor:
        hidden = hidden + self._o(found.to(self._dtype))
        given = self._after(hidden).to(self._dtype)
        return hidden + self._down(silu(self._gate(given)) * self._up(given))


def _norm(module: Any) -> Function:
    weight = module.weight
    return partial(
        torch.rms_norm, normalized_shape=weight.shape, weight=weight, eps=module.variance_epsilon
    )
