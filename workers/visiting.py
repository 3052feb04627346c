"""Reaching a server without serving its queues."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Self

from filelock import FileLock, Timeout
from temporalio.client import Client

from activities.access import server_id
from trainsmith.errors import UsageError
from trainsmith.store.home import Home
from workers.binary import temporal_binary
from workers.claims import Errand, claim
from workers.connection import connect, external_address
from workers.identity import refuse_another_stores_server
from workers.leaving import delete_own_pods
from workers.server import EmbeddedServer
from workers.whereabouts import Whereabouts, lock_path, served_at


@dataclass(frozen=True)
class Visit:
    """If it is `alone`, the server was started for this visit, and no worker can be at work."""

    client: Client
    alone: bool


def running_server(home: Home) -> str | None:
    return external_address() or ((found := served_at(home)) and found.address) or None


def required_server(home: Home) -> str:
    if address := running_server(home):
        return address
    raise UsageError(
        "there is no server to join: set TEMPORAL_ADDRESS, or start `trainsmith up` on this home"
    )


@asynccontextmanager
async def visit(home: Home) -> AsyncIterator[Visit]:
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
            yield Visit(await server.start(), alone=True)
            return
        finally:
            if server:
                server.stop()
            lock.release()
    yield Visit(await connect(address), alone=False)


class Guest:
    """Stands in for a Stack where the workers run elsewhere."""

    client: Client
    owner, server = False, ""

    def __init__(self, home: Home, errand: Errand) -> None:
        self._home, self._errand, self._claim = home, errand, ExitStack()
        self.where = Whereabouts(address=required_server(home), ui=None, pid=0)

    async def __aenter__(self) -> Self:
        self.client = await connect(self.where.address)
        await refuse_another_stores_server(self.client, self._home)
        self.server = await server_id(self.client)
        self._claim.enter_context(claim(self._home, self.server, self._errand, queues=()))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._claim.close()
        delete_own_pods(self._home, self.server, self._errand)

    async def tend(self) -> None:
        """Nothing here is ours to restart."""
