"""Runs many rollouts in lock step, so that the host can sample each turn as one batch."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from typing import Any, TypeVar

from trainsmith.guest.watchers import current_rollout

T = TypeVar("T")
Json = dict[str, Any]


class Batch:
    def __init__(self, size: int) -> None:
        self._unfinished = size
        self._waiting: dict[int, tuple[Json, asyncio.Future[Json]]] = {}
        self._changed = asyncio.Event()
        self._groups: list[asyncio.Task[list[Json]]] = []

    def start(self, groups: Iterable[Coroutine[Any, Any, list[Json]]]) -> None:
        self._groups = [asyncio.create_task(group) for group in groups]
        for group in self._groups:
            group.add_done_callback(lambda _: self._changed.set())

    async def track(self, number: int, rollout: Awaitable[T]) -> T:
        current_rollout.set(number)
        result = await rollout
        self._unfinished -= 1
        self._changed.set()
        return result

    async def ask_model(self, request: Json) -> Json:
        number = current_rollout.get()
        if number is None or number in self._waiting:
            raise RuntimeError("the model can be called only from a rollout, one call at a time")
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[number] = ({"rollout": number, **request}, reply)
        self._changed.set()
        try:
            return await reply
        finally:
            # Still listed only if the environment's own timeout cancelled the wait.
            self._waiting.pop(number, None)

    def answer(self, replies: Iterable[Json]) -> None:
        for reply in replies:
            _, future = self._waiting.pop(reply["rollout"], (None, None))
            if future is not None and not future.done():
                future.set_result(reply)

    async def settle(self) -> Json:
        """Run until every rollout waits for the model, or until all are scored."""
        while True:
            results = [group.result() for group in self._groups if group.done()]
            if len(results) == len(self._groups):
                return {"results": [result for group in results for result in group]}
            if self._waiting and len(self._waiting) == self._unfinished:
                return {"requests": [self._waiting[number][0] for number in sorted(self._waiting)]}
            self._changed.clear()
            await self._changed.wait()
