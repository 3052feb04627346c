"""Times a wait without the spells in which the waiting process was itself frozen."""

import time


class Stopwatch:
    """Read it at least every `longest_gap` seconds. What a gap has beyond that is `asleep`."""

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap, self._read_at = longest_gap, time.monotonic()
        self._awake = self.asleep = 0.0

    def seconds(self) -> float:
        gap = (now := time.monotonic()) - self._read_at
        self._read_at = now
        self._awake += min(gap, self._longest_gap)
        self.asleep += max(0, gap - self._longest_gap)
        return self._awake
