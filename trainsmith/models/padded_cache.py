"""The cache of any Hugging Face causal model, fed through the model's own `forward`."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer

from trainsmith.models.lean_model import without_wrapper
from trainsmith.models.projections import mixed_precision


@dataclass(frozen=True, eq=False)
class _Batch:
    """The model's own cache of some rows, and which of its columns are not padding."""

    cache: Any
    mask: Tensor

    def copy_of(self, rows: Sequence[int]) -> "_Batch":
        kept, cache = torch.tensor(rows, device=self.mask.device), copy.copy(self.cache)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        cache.reorder_cache(kept)
        return _Batch(cache, self.mask[kept])


# A batch, and a row's number in it.
_Place = tuple[_Batch, int]


class PaddedCache:
    """A `Cache` that runs only the rows being fed, and keeps the others aside."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self._model, self._device, self._dtype = model, model.device, dtype
        takes = inspect.signature(without_wrapper(model).forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        # prime-rl's image has an older transformers, with the longer name.
        self._cache_name = "cache" if "cache" in takes else "past_key_values"
        self.clear(1)

    @property
    def resumable(self) -> bool:
        """Whether padding is harmless. A sliding window or a recurrent state would count it."""
        return all(
            type(layer) is DynamicLayer for layer in getattr(self._live.cache, "layers", [None])
        )

    def clear(self, most_rows: int) -> None:
        """Forget everything, leaving one empty row."""
        self._live = _Batch(None, torch.zeros(1, 0, dtype=torch.bool, device=self._device))
        self._places: list[_Place] = [(self._live, 0)]

    def feed(self, parents: Sequence[int], rows: Sequence[Sequence[int]]) -> Tensor:
        """Extend the rows, as `Cache.feed` describes."""
        rows, places = [row for row in rows if row], [self._places[parent] for parent in parents]
        idle = self._set_aside(places[len(rows) :])
        batch, width = self._gather(places[: len(rows)]), max(map(len, rows))
        padded = torch.tensor(
            [[*[-1] * (width - len(row)), *row] for row in rows], device=self._device
        )
        # Padding is masked wherever it falls, not only on the left.
        mask = torch.cat([batch.mask, padded >= 0], dim=1)
        with mixed_precision(self._model, self._dtype):
            output = self._model(
                input_ids=padded.clamp(min=0),
                attention_mask=mask,
                position_ids=(mask.cumsum(dim=1)[:, -width:] - 1).clamp(min=0),
                use_cache=True,
                **{self._cache_name: batch.cache},
                **self._options,
            )
        self._live = _Batch(getattr(output, self._cache_name), mask)
        self._places = [*((self._live, row) for row in range(len(rows))), *idle]
        logits: Tensor = output.logits[:, -1]
        return logits

    def _set_aside(self, places: list[_Place]) -> list[_Place]:
        """Copies idle rows out of the live batch, which is about to change, if they can go on."""
        leaving = sorted({row for batch, row in places if batch is self._live})
        if not (leaving and self.resumable):
            return places
        aside = self._live.copy_of(leaving)
        return [
            (aside, leaving.index(row)) if batch is self._live else (batch, row)
            for batch, row in places
        ]

    def _gather(self, places: list[_Place]) -> _Batch:
        """One batch of those rows, in order."""
        live, numbers = self._live, [row for _, row in places]
        if all(batch is live for batch, _ in places):
            if numbers == list(range(len(live.mask))):
                return live
            kept = torch.tensor(numbers, device=self._device)
            if live.cache is not None:
                live.cache.reorder_cache(kept)
            return _Batch(live.cache, live.mask[kept])
        runs = groupby(places, key=lambda place: place[0])
        return _joined([batch.copy_of([row for _, row in run]) for batch, run in runs])


def _joined(batches: Sequence[_Batch]) -> _Batch:
    """Their rows in the first one's cache, with the shorter ones padded."""
    width, cache = max(batch.mask.shape[1] for batch in batches), batches[0].cache
    for layers in zip(*(batch.cache.layers for batch in batches), strict=True):
        for name in ("keys", "values"):
            parts = (getattr(layer, name) for layer in layers)
            setattr(
                layers[0], name, torch.cat([pad(p, (0, 0, width - p.shape[2], 0)) for p in parts])
            )
    return _Batch(cache, torch.cat([pad(b.mask, (width - b.mask.shape[1], 0)) for b in batches]))
