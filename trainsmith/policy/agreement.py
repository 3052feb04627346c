"""How closely the trainer's logprobs match the sampler's."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from trainsmith.errors import TrainsmithError
from trainsmith.policy import Update
from trainsmith.runs.records import Checkpoint


@dataclass
class Agreement:
    """Adds up the gaps between the sampler's and the trainer's logprobs over one update."""

    largest_gap: float = 0.0
    total: float = 0.0
    tokens: int = 0

    def add(self, sampler: ArrayLike, trainer: ArrayLike) -> None:
        """Count some tokens' logprobs. Raises an error if they are not finite."""
        gaps = np.subtract(sampler, trainer, dtype=np.float64)
        self.total += float(gaps.sum())
        if not math.isfinite(self.total):
            raise TrainsmithError("the trainer's logprobs are not finite, so no update was made")
        self.largest_gap = max(self.largest_gap, float(np.abs(gaps).max(initial=0)))
        self.tokens += gaps.size

    def of(self, checkpoint: Checkpoint, resumed: bool = False) -> Update:
        """The `Update` that made `checkpoint`, with the gaps counted so far."""
        return Update(checkpoint, self.largest_gap, self.total / max(self.tokens, 1), resumed)
