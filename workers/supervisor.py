"""Starts all that one home needs, restarts what dies, and has the lost work retried.

That is the embedded server, the model process, and a worker for every other queue. One process owns
them, by a lock. Another that wants the same home uses the owner's, and takes over if the owner
goes.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from typing import Self

import structlog
from filelock import FileLock, Timeout
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client, WorkflowExecution
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from activities.access import Access, server_id
from activities.endings import note_endings
from trainsmith.compute.local import LocalCompute
from trainsmith.config import SFT
from trainsmith.errors import TrainsmithError
from trainsmith.sandbox.host import Sandbox
from trainsmith.store.home import Home
from trainsmith.utils.fork_server import FEW_HEAPS, ForkServer
from trainsmith.utils.processes import (
    StartModule,
    Stopwatch,
    is_alive,
    log_tail,
    repeatable_environment,
    start_module,
    stop_child,
)
from workers.addresses import ServerAddress, address_slot, lock_path
from workers.binary import temporal_binary
from workers.claims import Scope, claim
from workers.client import delete_own_pods
from workers.connection import connect, external_address, place_of, refuse_another_stores_server
from workers.queues import SHARED_IMPORTS, controller_workers
from workers.server import HUNG_SECONDS, LONGEST_GAP_SECONDS, EmbeddedServer
from workers.upgrade import replace_other_versions

log = structlog.get_logger()

# A child that ends this often within the window is broken, and restarting it would hide that.
_MAX_RESTARTS, _RESTART_WINDOW_SECONDS = 5, 120
# The model process's imports come before its first heartbeat, and a cold disk makes them slow.
_START_SECONDS = 600
_CALL_TIMEOUT = timedelta(seconds=3)
_OPEN_POOLS = "WorkflowType = 'PodPool' AND ExecutionStatus = 'Running'"
# How often to look for ended workflows. A bucket bills each request.
_FOLDER_SECONDS, _BUCKET_SECONDS = 5, 60


def fork_server_of(home: Home) -> ForkServer:
    """The fork server of a home's model process and local runners. Entering it starts it."""
    return ForkServer(SHARED_IMPORTS, home.log("models"))


class ModelProcess:
    """A handle on the process of `workers/models.py`, which sends heartbeats through a pipe."""

    def __init__(self, home: Home, address: str, start: StartModule = start_module) -> None:
        reading, writing = os.pipe()
        for end in (reading, writing):
            os.set_blocking(end, False)
        self._heartbeats = os.fdopen(reading, "rb", buffering=0)
        arguments = [str(home.path), address]
        environment = {**FEW_HEAPS, **repeatable_environment()}
        try:
            self._child = start(
                "workers.models", arguments, writing, home.log("models"), environment
            )
        finally:
            os.close(writing)
        self._silence, self._limit = Stopwatch(LONGEST_GAP_SECONDS), _START_SECONDS

    def works(self) -> bool:
        """Whether it is alive and has sent a heartbeat lately. Ask every second or so."""
        if self._heartbeats.read(1 << 16):
            self._silence, self._limit = Stopwatch(LONGEST_GAP_SECONDS), HUNG_SECONDS
        return self._child.poll() is None and self._silence.seconds() < self._limit

    def stop(self) -> None:
        """Stop the process, and wait until it is gone."""
        stop_child(self._child)
        self._heartbeats.close()


class Supervisor:
    """Runs a home's server and workers, or uses those of the process that already does.

    Call `keep_running` every second or so. It may replace `client`. `server` is the server's id.
    """

    client: Client
    where: ServerAddress

    def __init__(self, home: Home, scope: Scope, fork_server: ForkServer | None = None) -> None:
        self._home, self._scope = home, scope
        self._lock = FileLock(lock_path(home), timeout=0, thread_local=False)
        self._parts = AsyncExitStack()
        self._fork_server = fork_server or fork_server_of(home)
        self._server: EmbeddedServer | None = None
        self._models: ModelProcess | None = None
        self._workers: list[asyncio.Task[None]] = []
        self._restarts: dict[str, list[float]] = {}
        self._attached: ServerAddress | None = None
        self.server = ""
        # The runs whose workflows were of another version, and were started again.
        self.upgraded: list[str] = []

    @property
    def owner(self) -> bool:
        """Whether this process is the one that runs them."""
        return self._lock.is_locked

    async def __aenter__(self) -> Self:
        try:
            self._parts.callback(lambda: delete_own_pods(self._home, self.server, self._scope))
            await self.keep_running()
        except BaseException:
            await self._parts.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._parts.aclose()

    async def keep_running(self) -> None:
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
            self._models = ModelProcess(self._home, self.where.address, self._fork_server.start)
            await retry_lost_work(self.client, self._home)

    async def _own_or_attach(self) -> None:
        while True:
            with suppress(Timeout):
                self._lock.acquire()
            if self.owner:
                self._parts.callback(self._lock.release)
                await self._start()
                return
            if found := address_slot(self._home).find():
                if found == self._attached:
                    return
                if found.is_live():
                    self.client = await connect(found.address)
                    self._attached = self.where = found
                    await self._claim()
                    return
            await asyncio.sleep(0.2)

    async def _start(self) -> None:
        slot = address_slot(self._home)
        slot.delete()
        self._parts.enter_context(self._fork_server)
        if address := external_address():
            self.client, ui = await connect(address), None
            await refuse_another_stores_server(self.client, self._home)
        else:
            self._server = EmbeddedServer(self._home, await asyncio.to_thread(temporal_binary))
            self._parts.callback(self._server.stop)
            self.client = await self._server.start()
            address, ui = self._server.address, self._server.ui
        self.where = ServerAddress(address=address, ui=ui, pid=os.getpid())
        # Before any worker starts, or the run would seem to be unattended.
        await self._claim()
        access = Access(self._home, self._home.store, self.server)
        self.upgraded = await replace_other_versions(self.client, access)
        await self._parts.enter_async_context(watch_for_endings(self.client, access))
        compute = LocalCompute(self._home, self._fork_server.start)
        await report_lost_pods(self.client, compute.sweep())
        self._parts.callback(compute.delete_own, self._home.store)
        sandbox = self._parts.enter_context(Sandbox(self._home))
        # On the core that is free while the fork_server imports. The `sft` job has no code to run.
        if not (self._scope.run and self._scope.run.config.study.entrants == (SFT,)):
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
        self._models = ModelProcess(self._home, address, self._fork_server.start)
        slot.write(self.where)
        self._parts.callback(slot.delete)
        await retry_lost_work(self.client, self._home)

    async def _claim(self) -> None:
        if not self.server:
            self.server = await server_id(self.client)
            self._parts.enter_context(claim(self._home, self.server, self._scope))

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


async def retry_lost_work(client: Client, home: Home) -> None:
    """Have Temporal retry at once the activities of this home's dead workers.

    It only saves time: otherwise each activity waits out its heartbeat timeout.
    """
    with suppress(RPCError):
        running = client.list_workflows("ExecutionStatus = 'Running'", rpc_timeout=_CALL_TIMEOUT)
        async for each in running:
            with suppress(RPCError):
                await _fail_its_orphans(client, each, place_of(home))


async def _fail_its_orphans(client: Client, workflow: WorkflowExecution, place: str) -> None:
    handle = client.get_workflow_handle(workflow.id, run_id=workflow.run_id)
    described = await handle.describe(rpc_timeout=_CALL_TIMEOUT)
    for pending in described.raw_description.pending_activities:
        pid, _, where = pending.last_worker_identity.partition("@")
        started = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        if started and where == place and not is_alive(int(pid)):
            orphan = client.get_async_activity_handle(
                workflow_id=workflow.id, run_id=workflow.run_id, activity_id=pending.activity_id
            )
            await orphan.fail(ApplicationError("its worker died"), rpc_timeout=_CALL_TIMEOUT)


async def report_lost_pods(client: Client, names: list[str]) -> None:
    """Tell the pools which local pods died with an earlier worker.

    It only saves time: otherwise each pod's next user finds it gone, after a heartbeat timeout.
    """
    if names:
        with suppress(RPCError):
            async for pool in client.list_workflows(_OPEN_POOLS, rpc_timeout=_CALL_TIMEOUT):
                handle = client.get_workflow_handle(pool.id)
                await handle.signal("lost", names, rpc_timeout=_CALL_TIMEOUT)


@asynccontextmanager
async def watch_for_endings(client: Client, access: Access) -> AsyncIterator[None]:
    """In the background, record the end of runs whose workflows ended without saying so."""

    async def watch() -> None:
        while True:
            await asyncio.sleep(
                _BUCKET_SECONDS if access.home.shares_its_store else _FOLDER_SECONDS
            )
            await note_endings(client, access.server, access.store)

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
