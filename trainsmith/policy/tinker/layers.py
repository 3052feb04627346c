"""Finds the weight of a Hugging Face model that each of Tinker's LoRA pairs belongs to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

PREFIX = "base_model.model."


class Pair(NamedTuple):
    """Two LoRA matrices, which add `b @ a` to a weight.

    A leading third dimension runs over experts.
    """

    a: torch.Tensor
    b: torch.Tensor


@dataclass(frozen=True)
class Layer:
    """One weight of the model, which may stack several projections that Tinker trains apart."""

    path: str
    inputs: int
    # Tinker's name for each projection and its height, from the top of the weight down.
    rows: dict[str, int]
    experts: int | None = None

    def misfit(self, name: str, pair: Pair, rank: int) -> str | None:
        """What is wrong with the shapes of the pair, if anything."""
        for side, tensor, size in (
            ("A", pair.a, (rank, self.inputs)),
            ("B", pair.b, (self.rows[name], rank)),
        ):
            allowed = [(self.experts, *size), (1, *size)] if self.experts else [size]
            if (shape := tuple(tensor.shape)) not in allowed:
                return f"{key(name, side)} has the shape {shape}, but {allowed[0]} is needed"
        if self.experts and self.experts not in (len(pair.a), len(pair.b)):
            return f"{key(name, 'A')} and its lora_B hold one expert, not {self.experts}"
        return None

    def join(self, pairs: Mapping[str, Pair]) -> Pair:
        """One pair, in PEFT's layout, that changes the weight as all its projections' pairs do.

        The ranks are laid end to end, and each B is zero outside its own rows. An untrained
        projection keeps its share of the rank, so that layers of one kind have one rank.
        """
        trained = next(pairs[name] for name in self.rows if name in pairs)
        rank, experts = trained.a.shape[-2], self.experts or 1
        above, below = 0, sum(self.rows.values())
        a_parts, b_parts = [], []
        for name, rows in self.rows.items():
            a, b = pairs.get(name) or (trained.a.new_zeros(()), trained.b.new_zeros(()))
            below -= rows
            a_parts.append(a.expand(experts, rank, self.inputs))
            b_parts.append(
                torch.nn.functional.pad(b.expand(experts, rows, rank), (0, 0, above, below))
            )
            above += rows
        # PEFT folds the experts into the rank: as the slow index in A, and the fast one in B.
        return Pair(
            torch.cat(a_parts, dim=1).flatten(0, 1).contiguous(),
            torch.cat(b_parts, dim=2).permute(1, 2, 0).flatten(1).contiguous(),
        )


def key(name: str, side: str) -> str:
    """A tensor's name in the file, which Tinker and PEFT form in the same way."""
    return f"{PREFIX}{name}.lora_{side}.weight"


def find_layers(model: Any) -> list[Layer]:
    """Every weight that can take an adapter. Only shapes are read."""
    layers = []
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            layers.append(Layer(path, module.in_features, _linear_rows(model, path)))
        elif _stacks_experts(module):
            experts, hidden, inner = module.down_proj.shape
            gate_up = {f"{path}.w1": inner, f"{path}.w3": inner}
            layers.append(Layer(f"{path}.gate_up_proj", hidden, gate_up, experts))
            layers.append(Layer(f"{path}.down_proj", inner, {f"{path}.w2": hidden}, experts))
    return layers


def _linear_rows(model: Any, path: str) -> dict[str, int]:
    module = model.get_submodule(path)
    if module is model.get_output_embeddings():
        return {"model.unembed_tokens": module.out_features}
    parent, _, leaf = path.rpartition(".")
    if leaf == "in_proj_qkv":
        attention = model.get_submodule(parent)
        heights = {"q": attention.key_dim, "k": attention.key_dim, "v": attention.value_dim}
        return {f"{parent}.in_proj_{part}": rows for part, rows in heights.items()}
    return {path: module.out_features}


def _stacks_experts(module: Any) -> bool:
    """Transposed or interleaved experts are left out: they could fit by shape and be wrong."""
    return (
        isinstance(getattr(module, "gate_up_proj", None), torch.nn.Parameter)
        and not getattr(module, "is_transposed", True)
        and getattr(module, "is_concatenated", False)
    )
