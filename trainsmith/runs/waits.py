"""The requests that a run's provider has yet to answer, kept in the store for `status` to show."""

import time
import uuid
from dataclasses import dataclass

from trainsmith.runs.records import Wait
from trainsmith.store import Slot, Store

REFRESH_SECONDS = 15
# A worker that is killed cannot take its notes back.
_STALE_SECONDS = 4 * REFRESH_SECONDS


@dataclass(frozen=True)
class Waits:
    """A run's notes of unanswered requests, one for each."""

    store: Store
    run_folder: str

    def new_slot(self) -> Slot[Wait]:
        """Return a place for a new note."""
        return self.slot(uuid.uuid4().hex)

    def slot(self, name: str) -> Slot[Wait]:
        """Return the place of a named note."""
        return Slot(self.store, f"{self.run_folder}/waits/{name}.json", Wait)

    @staticmethod
    def is_fresh(wait: Wait) -> bool:
        """Return whether the note's worker has renewed it lately."""
        return time.time() - wait.seen < _STALE_SECONDS

    def current(self) -> list[Wait]:
        """Return the fresh notes, the longest wait first."""
        found = (slot.find() for slot in self._slots())
        fresh = (wait for wait in found if wait and self.is_fresh(wait))
        return sorted(fresh, key=lambda wait: wait.since)

    def clear(self) -> None:
        """Delete every note."""
        for slot in self._slots():
            slot.delete()

    def _slots(self) -> list[Slot[Wait]]:
        return [Slot(self.store, key, Wait) for key in self.store.keys(f"{self.run_folder}/waits")]
