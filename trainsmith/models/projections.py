"""A model's linear layers as plain functions, in the fastest arithmetic that the hardware has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

Function = Callable[[Tensor], Tensor]

# In a narrower model, the calls take longer than their arithmetic.
_WIDE = 128
# oneDNN compiles and keeps a kernel for each shape, at 0.7 MB, so the shapes must be few.
_ROW_MULTIPLE = 16


def training_precision(model: Any, supervised: bool, is_trained: bool = False) -> torch.dtype:
    """The type in which a stage multiplies. The weights that it trains stay in float32.

    A model that `is_trained` already needs float32, since rounding would undo a gentle training.
    """
    return torch.bfloat16 if not is_trained and _has_bfloat16(model, supervised) else torch.float32


def _has_bfloat16(model: Any, supervised: bool) -> bool:
    if model.device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    is_wide = model.config.get_text_config().hidden_size >= _WIDE
    # A CPU's RL stays in float32, in which its sampler and its trainer agree.
    return supervised and is_wide and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(model: Any, dtype: torch.dtype) -> torch.autocast:
    """Has the model's own `forward` multiply in `dtype`."""
    return torch.autocast(model.device.type, torch.bfloat16, enabled=dtype != torch.float32)


def padded_rows(rows: int) -> int:
    """How many rows to multiply, in place of so many."""
    return rows if rows < _ROW_MULTIPLE else rows + -rows % _ROW_MULTIPLE


def projection(module: Any, dtype: torch.dtype) -> Function:
    """A linear layer, with its LoRA adapter if it has one, from rows of `dtype` to the same.

    A weight that takes no gradient is converted now, and so must not change afterwards.
    """
    if type(module) is torch.nn.Linear:
        return _linear(module, dtype)
    base, scale = _linear(module.base_layer, dtype), module.scaling["default"]
    down, up = (_read(part["default"].weight, dtype) for part in (module.lora_A, module.lora_B))
    dropout = module.lora_dropout["default"]

    def project(given: Tensor) -> Tensor:
        # peft's own forward makes two more passes over the output.
        narrow = linear(dropout(given) if dropout.training else given, down())
        return base(given).addmm_(narrow * scale, up().T)

    return project


def _linear(module: Any, dtype: torch.dtype) -> Function:
    # torch gives float32 to MKL, which on AMD's processors has half the speed of oneDNN.
    on_onednn = (
        (module.weight.device.type, dtype) == ("cpu", torch.float32)
        and min(module.weight.shape) >= _WIDE
        and torch.backends.mkldnn.is_available()
    )
    multiply = _OneDnnLinear.apply if on_onednn else linear
    weight = _read(module.weight, dtype)
    if module.bias is None:
        return lambda given: multiply(given, weight())
    bias = _read(module.bias, dtype)
    return lambda given: multiply(given, weight()) + bias()


def _read(weight: Tensor, dtype: torch.dtype) -> Callable[[], Tensor]:
    if weight.dtype != dtype and weight.requires_grad and torch.is_grad_enabled():
        return partial(weight.to, dtype)
    converted = weight.to(dtype)
    return lambda: converted


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(given if weight.requires_grad else None, weight)
        return _onednn(given, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        given, weight = context.saved_tensors
        return (
            _onednn(gradient, weight.T) if context.needs_input_grad[0] else None,
            None if given is None else _onednn(gradient.T, given.T),
        )


def _onednn(rows: Tensor, weight: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")
    return product
