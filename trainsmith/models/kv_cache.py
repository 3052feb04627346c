"""The keys and values that a decoder keeps between tokens: a fast cache, and a general one."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.cache_utils import DynamicLayer

from trainsmith.models.lean_model import LeanModel, without_wrapper

_SPARE_COLUMNS = 64


class Cache(Protocol):
    """A model with its cached keys and values, in one row for each distinct conversation."""

    @property
    def resumable(self) -> bool:
        """Whether rows that have tokens can be given unequal numbers more, and still go on."""

    def clear(self, most_rows: int) -> None:
        """Forget everything, leaving one empty row."""

    def feed(self, parents: Sequence[int], rows: Sequence[Sequence[int]]) -> torch.Tensor:
        """Replaces the rows: each new one is its parent and then its tokens.

        Those with no tokens come last. Returns the logits after each of the others.
        """


class LeanCache:
    """The cache of a `LeanModel`, written in place so that idle rows cost nothing.

    Each row lives in a slot, and the rows being fed are kept in the first slots.
    """

    resumable = True

    def __init__(self, model: LeanModel) -> None:
        self._model = model
        self.clear(1)

    def clear(self, most_rows: int) -> None:
        """Forget everything, and make room for that many rows."""
        shape = (most_rows, 2 * self._model.key_heads, 0, self._model.head_size)
        # Of each layer: the keys' heads, then the values'.
        self._layers = [torch.zeros(shape) for _ in range(self._model.layers)]
        self._rotations = torch.empty(0)
        self._slots, self._lengths = [0], [0]

    def feed(self, parents: Sequence[int], rows: Sequence[Sequence[int]]) -> Tensor:
        """Extend the rows, as `Cache.feed` describes."""
        starts = [self._lengths[parent] for parent in parents]
        self._lengths = [start + len(row) for start, row in zip(starts, rows, strict=True)]
        fed = sum(map(bool, rows))
        self._make_room(len(rows), max(self._lengths))
        self._place([self._slots[parent] for parent in parents], fed, max(starts))
        by_slot = sorted(range(fed), key=self._slots.__getitem__)
        logits = self._forward([starts[row] for row in by_slot], [rows[row] for row in by_slot])
        return logits[self._slots[:fed]]

    def _make_room(self, rows: int, columns: int) -> None:
        slots, heads, width, size = self._layers[0].shape
        if rows <= slots and columns <= width:
            return
        shape = (max(rows, slots), heads, max(columns + _SPARE_COLUMNS, width), size)
        for number, old in enumerate(self._layers):
            self._layers[number] = torch.zeros(shape)
            self._layers[number][:slots, :, :width] = old
        self._rotations = self._model.rotations(shape[2])

    def _place(self, sources: list[int], fed: int, columns: int) -> None:
        """Gives each row a slot that holds what its source did, with as few copies as may be."""
        self._slots, moves = [], []
        for part in (range(fed), range(fed, len(sources))):
            wanted = {sources[row] for row in part}
            unclaimed, spare = set(part), (slot for slot in part if slot not in wanted)
            for row in part:
                slot = sources[row] if sources[row] in unclaimed else next(spare)
                unclaimed.remove(slot)
                self._slots.append(slot)
                if slot != sources[row]:
                    moves.append((slot, sources[row]))
        if moves and columns:
            targets, origins = torch.tensor(moves).unbind(1)
            for layer in self._layers:
                used = layer[:, :, :columns]
                used.index_copy_(0, targets, used.index_select(0, origins))

    def _forward(self, starts: list[int], rows: list[Sequence[int]]) -> Tensor:
        count, width, key_heads = len(rows), max(map(len, rows)), self._model.key_heads
        places = [
            (token, slot, offset, starts[slot] + offset)
            for slot, row in enumerate(rows)
            for offset, token in enumerate(row)
        ]
        tokens, slots, offsets, positions = torch.tensor(places).unbind(1)
        columns = max(start + len(row) for start, row in zip(starts, rows, strict=True))
        mask = None
        if any(starts):
            last_seen = torch.tensor(starts).view(-1, 1, 1, 1) + torch.arange(width)[:, None]
            mask = torch.where(torch.arange(columns) <= last_seen, 0.0, -torch.inf)

        def attend(number: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            layer = self._layers[number]
            layer[slots, :, positions] = torch.cat([keys, values], dim=1)
            keys, values = layer[:count, :, :columns].chunk(2, dim=1)
            if width == 1:
                # The heads that share a key attend as if they were so many positions.
                shared = queries.view(count, key_heads, -1, queries.shape[-1])
                return scaled_dot_product_attention(shared, keys, values, mask)
            padded = queries.new_zeros(count, width, *queries.shape[1:])
            padded[slots, offsets] = queries
            found = scaled_dot_product_attention(
                padded.transpose(1, 2), keys, values, mask, is_causal=mask is None, enable_gqa=True
            )
            return found[slots, :, offsets]

        ends = torch.tensor([len(row) for row in rows]).cumsum(0) - 1 if width > 1 else None
        return self._model.logits(tokens, self._rotations[positions], attend, ends)


class PaddedCache:
    """The cache of any Hugging Face causal model, fed through the model's own `forward`."""

    def __init__(self, model: Any) -> None:
        self._model, self._device = model, model.device
        takes = inspect.signature(without_wrapper(model).forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        # prime-rl's image has an older transformers, with the longer name.
        self._cache_name = "cache" if "cache" in takes else "past_key_values"
        self.clear(1)

    @property
    def resumable(self) -> bool:
        """Whether padding is harmless. A sliding window or a recurrent state would count it."""
        return all(type(layer) is DynamicLayer for layer in getattr(self._cache, "layers", [None]))

    def clear(self, most_rows: int) -> None:
        """Forget everything, leaving one empty row."""
        self._cache: Any = None
        # Which cached columns are real. Padding is masked wherever it falls, not only on the left.
        self._mask = torch.zeros(1, 0, dtype=torch.bool, device=self._device)

    def feed(self, parents: Sequence[int], rows: Sequence[Sequence[int]]) -> torch.Tensor:
        """Extend the rows, as `Cache.feed` describes."""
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
