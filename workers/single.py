"""`trainsmith worker`: a process that serves the queues its user names, and its health check."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

import structlog
from aiohttp import web
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.service import RPCError

from activities.access import Access, server_id
from trainsmith.errors import TrainsmithError
from trainsmith.runs.messages import WORKFLOW_QUEUE, Queue
from trainsmith.runs.presence import ESSENTIAL_QUEUES
from trainsmith.store.home import Home
from workers.claims import Scope, claim
from workers.connection import connect, identity_of, refuse_another_stores_server
from workers.queues import SLOTS, Resources, worker_for
from workers.supervisor import report_lost_pods, watch_for_endings
from workers.upgrade import replace_other_versions

log = structlog.get_logger()
_HEALTH_TIMEOUT = timedelta(seconds=3)


@dataclass(frozen=True)
class WorkerOptions:
    """The options of `trainsmith worker`. `metrics` and `health` are where it serves those."""

    queues: Sequence[Queue]
    slots: int | None
    drain_seconds: float
    metrics: str | None
    health: socket.socket | None


async def work(home: Home, address: str, options: WorkerOptions) -> None:
    """Serve the queues until a signal arrives.

    The first signal lets running activities finish. A second leaves them to another worker.
    """
    draining, client = asyncio.Event(), await connect(address, options.metrics)

    def on_signal() -> None:
        if draining.is_set():
            log.warning("worker_abandoned_its_work")
            os._exit(130)
        draining.set()

    async with AsyncExitStack() as parts:
        resources = await _resources(client, home, options.queues, parts)
        workers = [
            worker_for(client, queue, resources, options.slots, options.drain_seconds)
            for queue in options.queues
        ]
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)

        def state() -> str:
            polling = all(worker.is_running for worker in workers)
            return "draining" if draining.is_set() else "polling" if polling else "starting"

        if options.health:
            await parts.enter_async_context(health_check(options.health, client, state))
        running = [asyncio.create_task(worker.run()) for worker in workers]
        log.info(
            "worker_started",
            slots={queue: options.slots or SLOTS[queue] for queue in options.queues},
            identity=identity_of(resources.access),
            metrics=options.metrics,
            health=options.health and options.health.getsockname()[:2],
        )
        told = asyncio.create_task(draining.wait())
        await asyncio.wait([told, *running], return_when=asyncio.FIRST_COMPLETED)
        for ended in filter(asyncio.Task.done, running):
            raise TrainsmithError(f"the worker stopped: {ended.exception()}")
        log.info("worker_draining", seconds=options.drain_seconds)
        await asyncio.gather(*(worker.shutdown() for worker in workers))
    log.info("worker_stopped")


async def _resources(
    client: Client, home: Home, queues: Sequence[Queue], parts: AsyncExitStack
) -> Resources:
    resources = Resources(
        access := Access(home, home.store, await server_id(client), standing=True)
    )
    await refuse_another_stores_server(client, home)
    if essential := tuple(queue for queue in queues if queue in ESSENTIAL_QUEUES):
        parts.enter_context(claim(home, access.server, Scope(), essential))
    if WORKFLOW_QUEUE in queues:
        await replace_other_versions(client, access)
        await parts.enter_async_context(watch_for_endings(client, access))
    if "probe" in queues:
        from trainsmith.sandbox.host import Sandbox

        resources.sandbox = parts.enter_context(Sandbox(home))
        resources.sandbox.start()
    if "pool" in queues:
        from trainsmith.compute.local import LocalCompute

        resources.compute = compute = LocalCompute(home)
        await report_lost_pods(client, compute.sweep())
        parts.callback(compute.delete_own, home.store)
    return resources


@asynccontextmanager
async def health_check(
    listener: socket.socket, client: Client, state: Callable[[], str]
) -> AsyncIterator[None]:
    """Serve `/health` and `/live` over HTTP for the length of the block.

    `/live` does not ask Temporal, since restarting a worker would not end an outage.
    """

    async def live(_: web.Request) -> web.Response:
        return web.json_response({"state": state()})

    async def health(_: web.Request) -> web.Response:
        reached = False
        with suppress(RPCError):
            await client.workflow_service.get_system_info(
                GetSystemInfoRequest(), timeout=_HEALTH_TIMEOUT
            )
            reached = True
        status = 200 if reached and state() == "polling" else 503
        return web.json_response({"state": state(), "temporal": reached}, status=status)

    app = web.Application()
    app.add_routes([web.get("/live", live), web.get("/health", health)])
    await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=1)).setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
