"""The cache of any Hugging Face causal model, fed through the model's own `forward`."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from trainsmith.models.lean_model import without_wrapper


class PaddedCache:
    def __init__(self, model: Any) -> None:
        self._model, self._device = model, model.device
        takes = inspect.signature(without_wrapper(model).forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        # prime-rl's image has an older transformers, with the longer name.
        self._cache_name = "cache" if "cache" in takes else "past_key_values"
        self.clear(1)

    @property
    def resumable(self) -> bool:
        """A sliding window or a recurrent state would count the masked columns."""
        return all(type(layer) is DynamicLayer for layer in getattr(self._cache, "layers", [None]))

    def clear(self, most_rows: int) -> None:
        self._cache: Any = None
        # Which cached columns are real. Padding is masked wherever it falls, not only on the left.
        self._mask = torch.zeros(1, 0, dtype=torch.bool, device=self._device)

    def feed(self, parents: Sequence[int], rows: Sequence[Sequence[int]]) -> torch.Tensor:
        if list(parents) != list(range(len(self._mask))):
            kept = torch.tensor(parents, device=self._device)
            self._mask = self._mask[kept]
            if self._cache is not None:
                self._cache.reorder_cache(kept)
        width = max(map(len, rows))
        padded = torch.tensor(
            [[*[-1] * (width - len(row)), *row] for row in rows], device=self._device
        )
        self._mask = torch.cat([self._mask, padded >= 0], dim=1)
        output = self._model(
            input_ids=padded.clamp(min=0),
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(dim=1)[:, -width:] - 1).clamp(min=0),
            use_cache=True,
            **{self._cache_name: self._cache},
            **self._options,
        )
        self._cache = getattr(output, self._cache_name)
        logits: torch.Tensor = output.logits[: sum(map(bool, rows)), -1]
        return logits
