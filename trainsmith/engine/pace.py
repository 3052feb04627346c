"""When a job saves a checkpoint.

prime-rl's trainer runs this file too, so it uses the standard library alone.
"""

import time

# Of a job's time, the most that may go on checkpoints.
MOST_SHARE = 0.03
# The rest of the time that a crash may lose is left for the write itself.
_TRAINING_SHARE = 5 / 6


class Pace:
    """Has a job save at the last step that keeps its loss in a crash under `seconds`.

    If that would take over 3% of its time, it saves less often. With 0 it saves every step.
    """

    def __init__(self, seconds: float, began: float | None = None) -> None:
        self._seconds = seconds
        self._saved = self._stepped = time.monotonic() if began is None else began
        self._longest_step = 0.0
        self._costs = (0.0, 0.0)

    def expect(self, cost: float) -> None:
        """Guess at the seconds that a checkpoint takes, until one has been timed."""
        self._costs = (cost, cost)

    def is_due(self, stage_ends: bool = False) -> bool:
        """Call it after each step. If the stage ends, the next step may be of any length."""
        now = time.monotonic()
        self._longest_step, self._stepped = max(self._longest_step, now - self._stepped), now
        unsaved, room = now - self._saved, _TRAINING_SHARE * self._seconds
        needed = unsaved + self._longest_step >= (room / 5 if stage_ends else room)
        # The lesser of two, so that one slow write does not put off the next for minutes.
        affordable = min(self._costs) <= MOST_SHARE * unsaved
        return not self._seconds or (needed and affordable)

    def saved(self) -> float:
        """Note that the checkpoint that was due is saved. Returns the seconds that it took."""
        now = time.monotonic()
        self._costs = (self._costs[1], now - self._stepped)
        self._saved, self._stepped, self._longest_step = now, now, 0.0
        return self._costs[1]
