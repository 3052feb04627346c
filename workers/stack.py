"""Everything that one home needs to run: the embedded server and a worker for every queue.

One process owns them, by a lock. Another that wants the same home uses the owner's, and takes
over if the owner goes.
"""

import asyncio
import os
import time
from contextlib import AsyncExitStack, suppress
from typing import Self

import structlog
from filelock import FileLock, Timeout
from temporalio.client import Client

from activities.access import Access, server_id
from trainsmith.compute.local import LocalCompute
from trainsmith.errors import TrainsmithError
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.home import Home
from trainsmith.utils.fork_server import Nursery
from trainsmith.utils.processes import log_tail
from workers.binary import temporal_binary
from workers.claims import Errand, claim
from workers.connection import connect, external_address
from workers.endings import watch_for_endings
from workers.identity import refuse_another_stores_server
from workers.leaving import delete_own_pods
from workers.lost_pods import report_lost_pods
from workers.lost_work import retry_lost_work
from workers.model_process import ModelProcess
from workers.queues import SHARED_IMPORTS, controller_workers
from workers.server import EmbeddedServer
from workers.whereabouts import Whereabouts, lock_path, whereabouts

log = structlog.get_logger()

# A child that ends this often within the window is broken, and restarting it would hide that.
_MAX_RESTARTS, _RESTART_WINDOW_SECONDS = 5, 120


class Stack:
    """Call `tend` every second or so. It may replace `client`."""

    client: Client
    where: Whereabouts

    def __init__(self, home: Home, errand: Errand) -> None:
        self._home, self._errand = home, errand
        self._lock = FileLock(lock_path(home), timeout=0, thread_local=False)
        self._parts = AsyncExitStack()
        self._nursery = Nursery(SHARED_IMPORTS, home.log("models"))
        self._server: EmbeddedServer | None = None
        self._models: ModelProcess | None = None
        self._workers: list[asyncio.Task[None]] = []
        self._restarts: dict[str, list[float]] = {}
        self._attached: Whereabouts | None = None
        self.server = ""

    @property
    def owner(self) -> bool:
        return self._lock.is_locked

    async def __aenter__(self) -> Self:
        try:
            self._parts.callback(lambda: delete_own_pods(self._home, self.server, self._errand))
            await self.tend()
        except BaseException:
            await self._parts.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._parts.aclose()

    async def tend(self) -> None:
        """Start whatever is not running."""
        if not self.owner:
            await self._own_or_attach()
            return
        for worker in self._workers:
            if worker.done():
                raise TrainsmithError(f"a worker stopped: {worker.exception()}")
        if self._server and not await self._server.works(self.client):
            self._count_restart("temporal")
            await self._server.start()
        if self._models and not self._models.works():
            self._count_restart("models")
            await _stop(self._models)
            self._models = ModelProcess(self._home, self.where.address, self._nursery.start)
            await retry_lost_work(self.client, self._home)

    async def _own_or_attach(self) -> None:
        while True:
            with suppress(Timeout):
                self._lock.acquire()
            if self.owner:
                self._parts.callback(self._lock.release)
                await self._start()
                return
            if found := whereabouts(self._home).find():
                if found == self._attached:
                    return
                if found.is_live():
                    self.client = await connect(found.address)
                    self._attached = self.where = found
                    await self._claim()
                    return
            await asyncio.sleep(0.2)

    async def _start(self) -> None:
        slot = whereabouts(self._home)
        slot.delete()
        self._parts.enter_context(self._nursery)
        if address := external_address():
            self.client, ui = await connect(address), None
            await refuse_another_stores_server(self.client, self._home)
        else:
            self._server = EmbeddedServer(self._home, await asyncio.to_thread(temporal_binary))
            self._parts.callback(self._server.stop)
            self.client = await self._server.start()
            address, ui = self._server.address, self._server.ui
        self.where = Whereabouts(address=address, ui=ui, pid=os.getpid())
        # Before any worker starts, or the run would seem to be unattended.
        await self._claim()
        access = Access(self._home, self._home.store, self.server)
        await self._parts.enter_async_context(watch_for_endings(self.client, access))
        compute = LocalCompute(self._home, self._nursery.start)
        await report_lost_pods(self.client, compute.sweep())
        self._parts.callback(compute.delete_own, self._home.store)
        sandbox = self._parts.enter_context(Sandbox(self._home))
        # On the core that is free while the nursery imports.
        sandbox.start_soon()
        workers = controller_workers(self.client, access, compute, sandbox)
        self._workers = [asyncio.create_task(worker.run()) for worker in workers]

        async def stop_workers() -> None:
            stopping = asyncio.gather(
                *(worker.shutdown() for worker in workers), _stop(self._models)
            )
            # With the server gone a worker would wait for it. Nothing is lost by leaving.
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping, 10)

        self._parts.push_async_callback(stop_workers)
        self._models = ModelProcess(self._home, address, self._nursery.start)
        slot.write(self.where)
        self._parts.callback(slot.delete)
        await retry_lost_work(self.client, self._home)

    async def _claim(self) -> None:
        if not self.server:
            self.server = await server_id(self.client)
            self._parts.enter_context(claim(self._home, self.server, self._errand))

    def _count_restart(self, name: str) -> None:
        now, path = time.monotonic(), self._home.log(name)
        recent = [at for at in self._restarts.get(name, ()) if now - at < _RESTART_WINDOW_SECONDS]
        self._restarts[name] = [*recent, now]
        if len(recent) >= _MAX_RESTARTS:
            raise TrainsmithError(
                f"the {name} process keeps ending. From {path}:\n{log_tail(path)}"
            )
        log.warning("process_restarted", process=name)


async def _stop(models: ModelProcess | None) -> None:
    if models:
        await asyncio.to_thread(models.stop)
