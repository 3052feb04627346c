"""The forward pass of a Llama or Qwen3 on the CPU, over a flat list of tokens with no padding.

It does the same arithmetic as the model's `forward`, with the model's own weights, and leaves to
its caller which tokens see which.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, silu

# From a layer's number, queries, keys and values, each as (tokens, heads, size), to what the
# queries find, in the same form.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
_Function = Callable[[Tensor], Tensor]

_MODELS = ("LlamaForCausalLM", "Qwen3ForCausalLM")
# With any other, a token's angles depend on the length of the batch.
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")


class LeanModel:
    """A faster forward pass for a model that `fits`. It shares that model's weights."""

    def __init__(self, model: Any) -> None:
        model = without_wrapper(model)
        body = model.model
        self._embed, self._rotary = body.embed_tokens, body.rotary_emb
        self._norm, self._head = _norm(body.norm), _projection(model.lm_head)
        self._layers = [_Layer(layer) for layer in body.layers]
        self.layers, self.key_heads = len(self._layers), model.config.num_key_value_heads
        self.head_size: int = self._layers[0].head_size

    @staticmethod
    def fits(model: Any) -> bool:
        """Whether this forward pass computes the same as the model's own."""
        model = without_wrapper(model)
        return (
            type(model).__name__ in _MODELS
            and (model.device.type, model.dtype) == ("cpu", torch.float32)
            and model.config.hidden_act == "silu"
            and set(getattr(model.config, "layer_types", None) or ()) <= {"full_attention"}
            and model.model.rotary_emb.rope_type in _FIXED_ROTATIONS
        )

    def rotations(self, length: int) -> Tensor:
        """The rotary embedding of each position up to `length`, to pick from for `logits`."""
        cos, sin = self._rotary(torch.empty(0), torch.arange(length)[None])
        first, second = sin.chunk(2, dim=-1)
        return torch.stack([cos[0], torch.cat([-first, second], dim=-1)[0]], dim=1)

    def logits(
        self, tokens: Tensor, rotations: Tensor, attend: Attend, wanted: Tensor | None = None
    ) -> Tensor:
        """The logits after the tokens that `wanted` indexes, or after all."""
        hidden, (cos, sin) = self._embed(tokens), rotations.chunk(2, dim=1)
        for number, layer in enumerate(self._layers):
            found = attend(number, *layer.before_attention(hidden, cos, sin)).flatten(1)
            if wanted is not None and number == self.layers - 1:
                hidden, found = hidden.index_select(0, wanted), found.index_select(0, wanted)
            hidden = layer.after_attention(hidden, found)
        return self._head(self._norm(hidden))


def without_wrapper(model: Any) -> Any:
    """The model inside peft's wrapper. Its layers still have their adapters."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _drops_out(module: Any) -> bool:
    """Whether any dropout within it is switched on."""
    return any(isinstance(m, torch.nn.Dropout) and m.training and m.p for m in module.modules())


class _Layer:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.head_size = attention.head_dim
        self._before = _norm(layer.input_layernorm)
        self._after = _norm(layer.post_attention_layernorm)
        self._q, self._k, self._v, self._o = (
            _projection(getattr(attention, f"{name}_proj")) for name in "qkvo"
        )
        self._gate, self._up, self._down = map(
            _projection, (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )
        self._head_norms = (
            (_norm(attention.q_norm), _norm(attention.k_norm))
            if hasattr(attention, "q_norm")
            else None
        )

    def before_attention(
        self, hidden: Tensor, cos: Tensor, sin: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        given, shape = self._before(hidden), (len(hidden), -1, self.head_size)
        queries, keys = self._q(given).view(shape), self._k(given).view(shape)
        if self._head_norms:
            queries, keys = self._head_norms[0](queries.float()), self._head_norms[1](keys.float())
        half = self.head_size // 2
        return (
            torch.addcmul(queries * cos, queries.roll(half, -1), sin),
            torch.addcmul(keys * cos, keys.roll(half, -1), sin),
            self._v(given).view(shape),
        )

    def after_attention(self, hidden: Tensor, found: Tensor) -> Tensor:
        hidden = hidden + self._o(found)
        given = self._after(hidden)
        return hidden + self._down(silu(self._gate(given)) * self._up(given))


def _norm(module: Any) -> _Function:
    weight = module.weight
    return partial(
        torch.rms_norm, normalized_shape=weight.shape, weight=weight, eps=module.variance_epsilon
    )


def _projection(module: Any) -> _Function:
    """For a tiny model, calling a module takes as long as its arithmetic."""
    if type(module) is torch.nn.Linear:
        return partial(linear, weight=module.weight, bias=module.bias)
    adapted: _Function = module
    if not hasattr(module, "lora_A") or _drops_out(module):
        return adapted
    base, scale = _projection(module.base_layer), module.scaling["default"]
    down, up = module.lora_A["default"].weight, module.lora_B["default"].weight

    def project(given: Tensor) -> Tensor:
        # peft's own forward makes two more passes over the output.
        output = base(given)
        return output.addmm_(linear(given, down) * scale, up.T.to(output.dtype))

    return project
