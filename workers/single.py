"""A process that works the queues that its user names, until it is told to drain."""

import asyncio
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

import structlog
from temporalio.client import Client

from activities.access import Access, server_id
from trainsmith.errors import TrainsmithError
from trainsmith.runs.messages import WORKFLOW_QUEUE, Queue
from trainsmith.runs.presence import ESSENTIAL_QUEUES
from trainsmith.store.home import Home
from workers.claims import Errand, claim
from workers.connection import connect
from workers.endings import watch_for_endings
from workers.identity import identity_of, refuse_another_stores_server
from workers.lost_pods import report_lost_pods
from workers.queues import SLOTS, Equipment, worker_for

log = structlog.get_logger()


@dataclass(frozen=True)
class Shift:
    queues: Sequence[Queue]
    slots: int | None
    drain_seconds: float
    metrics: str | None
    health: socket.socket | None


async def work(home: Home, address: str, shift: Shift) -> None:
    """The first signal lets the work in hand finish. A second leaves it to another worker."""
    draining, client = asyncio.Event(), await connect(address, shift.metrics)

    def on_signal() -> None:
        if draining.is_set():
            log.warning("worker_abandoned_its_work")
            os._exit(130)
        draining.set()

    async with AsyncExitStack() as parts:
        equipment = await _equipment(client, home, shift.queues, parts)
        workers = [
            worker_for(client, queue, equipment, shift.slots, shift.drain_seconds)
            for queue in shift.queues
        ]
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)

        def state() -> str:
            polling = all(worker.is_running for worker in workers)
            return "draining" if draining.is_set() else "polling" if polling else "starting"

        if shift.health:
            from workers.health import health_check

            await parts.enter_async_context(health_check(shift.health, client, state))
        running = [asyncio.create_task(worker.run()) for worker in workers]
        log.info(
            "worker_started",
            slots={queue: shift.slots or SLOTS[queue] for queue in shift.queues},
            identity=identity_of(equipment.access),
            metrics=shift.metrics,
            health=shift.health and shift.health.getsockname()[:2],
        )
        told = asyncio.create_task(draining.wait())
        await asyncio.wait([told, *running], return_when=asyncio.FIRST_COMPLETED)
        for ended in filter(asyncio.Task.done, running):
            raise TrainsmithError(f"the worker stopped: {ended.exception()}")
        log.info("worker_draining", seconds=shift.drain_seconds)
        await asyncio.gather(*(worker.shutdown() for worker in workers))
    log.info("worker_stopped")


async def _equipment(
    client: Client, home: Home, queues: Sequence[Queue], parts: AsyncExitStack
) -> Equipment:
    equipment = Equipment(
        access := Access(home, home.store, await server_id(client), standing=True)
    )
    await refuse_another_stores_server(client, home)
    if essential := tuple(queue for queue in queues if queue in ESSENTIAL_QUEUES):
        parts.enter_context(claim(home, access.server, Errand(), essential))
    if WORKFLOW_QUEUE in queues:
        await parts.enter_async_context(watch_for_endings(client, access))
    if "probe" in queues:
        from trainsmith.sandbox.host import Sandbox

        equipment.sandbox = parts.enter_context(Sandbox(home))
        equipment.sandbox.start()
    if "pool" in queues:
        from trainsmith.compute.local import LocalCompute

        equipment.compute = compute = LocalCompute(home)
        await report_lost_pods(client, compute.sweep())
        parts.callback(compute.delete_own, home.store)
    return equipment
