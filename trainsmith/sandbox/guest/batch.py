"""Runs many rollouts until all wait for the model, so that the host can answer them together."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from typing import Any, TypeVar

from trainsmith.sandbox.guest.watchers import current_rollout

T = TypeVar("T")
Json = dict[str, Any]


class Batch:
    """The groups of rollouts that are running. More may join at any time."""

    def __init__(self) -> None:
        self._groups: dict[range, asyncio.Task[list[Json]]] = {}
        self._unfinished: set[int] = set()
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._unsent: dict[int, Json] = {}
        self._changed = asyncio.Event()

    def start(self, numbers: range, group: Coroutine[Any, Any, list[Json]]) -> None:
        """Begin running a group, whose rollouts have these numbers."""
        self._unfinished.update(numbers)
        self._groups[numbers] = asyncio.create_task(group)
        self._groups[numbers].add_done_callback(lambda _: self._changed.set())

    async def track(self, number: int, rollout: Awaitable[T]) -> T:
        """Run one rollout under its number, and note when it ends."""
        current_rollout.set(number)
        result = await rollout
        self._unfinished.discard(number)
        self._changed.set()
        return result

    async def ask_model(self, request: Json) -> Json:
        """Queue the current rollout's request for the host, and wait for the reply."""
        number = current_rollout.get()
        if number is None or number in self._waiting:
            raise RuntimeError("the model can be called only from a rollout, one call at a time")
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[number] = reply
        self._unsent[number] = {"rollout": number, **request}
        self._changed.set()
        try:
            return await reply
        finally:
            # Still listed only if the environment's own timeout cancelled the wait.
            self._waiting.pop(number, None)
            self._unsent.pop(number, None)

    def answer(self, replies: Iterable[Json]) -> None:
        """Hand the host's replies to the rollouts that wait for them."""
        for reply in replies:
            future = self._waiting.pop(reply["rollout"], None)
            if future is not None and not future.done():
                future.set_result(reply)

    async def settle(self) -> Json:
        """Run until each group is scored or waits for the model. Returns what is new."""
        finished = {}
        while True:
            for numbers in [numbers for numbers, group in self._groups.items() if group.done()]:
                finished[numbers.start] = self._groups.pop(numbers).result()
            if all(map(self._waits, self._groups)):
                unsent, self._unsent = self._unsent, {}
                return {"requests": [unsent[n] for n in sorted(unsent)], "finished": finished}
            self._changed.clear()
            await self._changed.wait()

    def _waits(self, numbers: range) -> bool:
        going = self._unfinished.intersection(numbers)
        return bool(going) and going <= self._waiting.keys()
