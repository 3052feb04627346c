"""How a command reaches a Temporal server without serving its queues, and cleans up as it exits."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Self

from filelock import FileLock, Timeout
from temporalio.client import Client

from activities.access import server_id
from trainsmith.billing.rentals import Rental, Rentals
from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.runs.presence import Attendance, attendance
from trainsmith.store.home import Home
from workers.addresses import ServerAddress, lock_path, served_at
from workers.binary import temporal_binary
from workers.claims import Scope, claim
from workers.connection import connect, external_address, refuse_another_stores_server
from workers.server import EmbeddedServer

_DELETE_SECONDS = 30


@dataclass(frozen=True)
class ServerConnection:
    """A client of the home's server.

    If `temporary`, the server was started for this command alone, so no worker can be at work.
    """

    client: Client
    temporary: bool


def running_server(home: Home) -> str | None:
    """The address of the user's own server or of the home's embedded one, if there is either."""
    return external_address() or ((found := served_at(home)) and found.address) or None


def required_server(home: Home) -> str:
    """The address of the running server. Raises UsageError if there is none."""
    if address := running_server(home):
        return address
    raise UsageError(
        "there is no server to join: set TEMPORAL_ADDRESS, or start `trainsmith up` on this home"
    )


@asynccontextmanager
async def reach_server(home: Home) -> AsyncIterator[ServerConnection]:
    """Connect to the running server, or else start the embedded one for the length of the block."""
    lock = FileLock(lock_path(home), timeout=0, thread_local=False)
    while not (address := running_server(home)):
        try:
            lock.acquire()
        except Timeout:
            await asyncio.sleep(0.2)
            continue
        server = None
        try:
            server = EmbeddedServer(home, await asyncio.to_thread(temporal_binary))
            yield ServerConnection(await server.start(), temporary=True)
            return
        finally:
            if server:
                server.stop()
            lock.release()
    yield ServerConnection(await connect(address), temporary=False)


class RemoteWorkers:
    """Takes the place of a `Supervisor` when the workers run elsewhere (`--no-workers`)."""

    client: Client
    owner, server = False, ""

    def __init__(self, home: Home, scope: Scope) -> None:
        self._home, self._scope, self._claim = home, scope, ExitStack()
        self.where = ServerAddress(address=required_server(home), ui=None, pid=0)

    async def __aenter__(self) -> Self:
        self.client = await connect(self.where.address)
        await refuse_another_stores_server(self.client, self._home)
        self.server = await server_id(self.client)
        self._claim.enter_context(claim(self._home, self.server, self._scope, queues=()))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._claim.close()
        delete_own_pods(self._home, self.server, self._scope)

    async def keep_running(self) -> None:
        """Do nothing, since this process started nothing that it could restart."""


def delete_own_pods(home: Home, server: str, scope: Scope) -> None:
    """Delete the rented pods in an exiting command's `scope` that no other process looks after."""
    if not server:
        return
    store, present = home.store, Attendance([])
    with suppress(OSError, TrainsmithError):
        present = attendance(home).on(server)

    def is_left_behind(rental: Rental) -> bool:
        meter = rental.meter
        if not (meter.pool or "").endswith(f"@{server}"):
            return False
        if scope.run and rental.account != scope.run.account:
            return False
        if scope.only not in {None, meter.user}:
            return False
        with suppress(OSError, TrainsmithError):
            return not ((run := rental.payer(store)) and present.attends(run, meter.user))
        return True

    pods = Rentals(store).best_known().items()
    if names := [name for name, rental in pods if is_left_behind(rental)]:
        # The terminal may be gone, and be the reason that we are leaving.
        with suppress(OSError):
            print(f"Deleting the rented pods: {len(names)}.", file=sys.stderr, flush=True)
    Fleet(store).delete_or_raise(names, _DELETE_SECONDS)
