"""The keys and values that a decoder keeps between tokens, and the fast way to keep them."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor

from trainsmith.models.lean_model import LeanModel, attention

_SPARE_COLUMNS = 16
# Tokens in one pass, with their padding. A CPU is fastest while a layer's work fits its cache.
_CPU_TOKENS, _GPU_TOKENS = 512, 8192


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
        self._most_tokens = _CPU_TOKENS if model.device.type == "cpu" else _GPU_TOKENS
        self.clear(1)

    def clear(self, most_rows: int) -> None:
        """Forget everything, and make room for that many rows."""
        shape = (most_rows, 2 * self._model.key_heads, 0, self._model.head_size)
        # Of each layer: the keys' heads, then the values'.
        empty = torch.zeros(shape, dtype=self._model.dtype, device=self._model.device)
        self._layers, self._rotations = [empty] * self._model.layers, empty
        self._slots, self._lengths = [0], [0]

    def feed(self, parents: Sequence[int], rows: Sequence[Sequence[int]]) -> Tensor:
        """Extend the rows, as `Cache.feed` describes."""
        starts = [self._lengths[parent] for parent in parents]
        self._lengths = [start + len(row) for start, row in zip(starts, rows, strict=True)]
        fed = sum(map(bool, rows))
        self._make_room(len(rows), max(self._lengths))
        self._place([self._slots[parent] for parent in parents], fed, max(starts))
        by_slot = sorted(range(fed), key=self._slots.__getitem__)
        starts, rows = [starts[row] for row in by_slot], [rows[row] for row in by_slot]
        logits = [self._forward(part, starts[part], rows[part]) for part in self._passes(rows)]
        return torch.cat(logits)[self._tensor(self._slots[:fed])]

    def _passes(self, rows: Sequence[Sequence[int]]) -> Iterator[slice]:
        first = width = 0
        for slot, row in enumerate(rows):
            width = max(width, len(row))
            if slot > first and (slot + 1 - first) * width > self._most_tokens:
                yield slice(first, slot)
                first, width = slot, len(row)
        yield slice(first, len(rows))

    def _tensor(self, numbers: Sequence[object]) -> Tensor:
        return torch.tensor(numbers, device=self._model.device)

    def _make_room(self, rows: int, columns: int) -> None:
        slots, heads, width, size = self._layers[0].shape
        if rows <= slots and columns <= width:
            return
        if columns > width:
            # In proportion, so that a long reply is not copied ever more often.
            columns += max(_SPARE_COLUMNS, columns // 4)
        shape = (max(rows, slots), heads, max(columns, width), size)
        for number, old in enumerate(self._layers):
            self._layers[number] = old.new_zeros(shape)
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
            targets, origins = self._tensor(moves).unbind(1)
            for layer in self._layers:
                used = layer[:, :, :columns]
                used.index_copy_(0, targets, used.index_select(0, origins))

    def _forward(self, part: slice, starts: list[int], rows: Sequence[Sequence[int]]) -> Tensor:
        count, width, model = len(rows), max(map(len, rows)), self._model
        places = [
            (token, slot, offset, starts[slot] + offset)
            for slot, row in enumerate(rows)
            for offset, token in enumerate(row)
        ]
        tokens, slots, offsets, positions = self._tensor(places).unbind(1)
        columns = max(start + len(row) for start, row in zip(starts, rows, strict=True))
        mask = None
        if any(starts):
            steps = torch.arange(columns, device=model.device)
            last_seen = self._tensor(starts).view(-1, 1, 1, 1) + steps[:width, None]
            mask = model.mask(steps <= last_seen, model.dtype)

        def attend(number: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            layer = self._layers[number][part]
            layer[slots, :, positions] = torch.cat([keys, values], dim=1).to(model.dtype)
            keys, values = layer[:, :, :columns].chunk(2, dim=1)
            if width == 1:
                return attention(queries[:, None], keys, values, mask)[:, 0]
            padded = queries.new_zeros(count, width, *queries.shape[1:])
            padded[slots, offsets] = queries
            return attention(padded, keys, values, mask)[slots, offsets]

        ends = self._tensor([len(row) for row in rows]).cumsum(0) - 1 if width > 1 else None
        return model.logits(tokens, self._rotations[positions], attend, ends)
