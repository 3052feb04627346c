"""The keys and values of a `LeanModel`, written in place. Idle rows cost nothing."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from trainsmith.models.lean_model import LeanModel

_SPARE_COLUMNS = 64


class LeanCache:
    """Each row lives in a slot, and the rows being fed are kept in the first slots."""

    resumable = True

    def __init__(self, model: LeanModel) -> None:
        self._model = model
        self.clear(1)

    def clear(self, most_rows: int) -> None:
        shape = (most_rows, 2 * self._model.key_heads, 0, self._model.head_size)
        # Of each layer: the keys' heads, then the values'.
        self._layers = [torch.zeros(shape) for _ in range(self._model.layers)]
        self._rotations = torch.empty(0)
        self._slots, self._lengths = [0], [0]

    def feed(self, parents: Sequence[int], rows: Sequence[Sequence[int]]) -> Tensor:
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
