"""A timer that is set again only when it must ring sooner, since each setting is two events."""

import asyncio
from collections.abc import Callable

from temporalio import workflow

SHORTEST_SECONDS = 0.05


class Alarm:
    """It may ring for a time that no longer matters."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._set: tuple[float, asyncio.Task[None]] | None = None

    def ring_by(self, due: float | None) -> None:
        if due is None or (self._set and self._set[0] <= due):
            return
        if self._set:
            self._set[1].cancel()
        self._set = due, asyncio.create_task(self._sleep(due))

    async def _sleep(self, due: float) -> None:
        await workflow.sleep(max(due - workflow.time(), SHORTEST_SECONDS))
        self._set = None
        self._ring()
