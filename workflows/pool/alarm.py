"""A timer that is set again only when it must ring sooner, since each setting is two events."""

import asyncio
from collections.abc import Callable

from temporalio import workflow

_SHORTEST_SECONDS = 0.05


class Alarm:
    """Calls `ring` by the earliest time asked of it, even if that time no longer matters."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._set: tuple[float, asyncio.Task[None]] | None = None

    def ring_by(self, due: float | None) -> None:
        """See that it rings at `due` or sooner."""
        if due is None or (self._set and self._set[0] <= due):
            return
        if self._set:
            self._set[1].cancel()
        self._set = due, asyncio.create_task(self._sleep(due))

    async def _sleep(self, due: float) -> None:
        await workflow.sleep(max(due - workflow.time(), _SHORTEST_SECONDS))
        self._set = None
        self._ring()
