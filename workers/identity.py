"""How a worker is known to Temporal: `PID@HOST/HOME/STORE`, the last two as hashes."""

import os
import socket

from temporalio.client import Client

from activities.access import Access
from trainsmith.errors import UsageError
from trainsmith.store.home import Home
from trainsmith.utils.processes import is_alive
from trainsmith.utils.seeds import digest
from workers.backlog import backlogs


def identity_of(access: Access) -> str:
    """A standing worker may be in another container, where its process id means nothing to us."""
    return f"{os.getpid()}@{place_of(access.home, access.standing)}"


def place_of(home: Home, standing: bool = False) -> str:
    return f"{socket.gethostname()}/{'worker' if standing else home.mark}/{_store_mark(home)}"


async def refuse_another_stores_server(client: Client, home: Home) -> None:
    """The queues' names are fixed, and a worker can serve only the runs in its own store."""
    for identity in {each for queue in await backlogs(client) for each in queue.pollers}:
        pid, _, place = identity.partition("@")
        if place.count("/") != 2 or not pid.isdecimal():
            continue
        host, _, store = place.split("/")
        if store != _store_mark(home) and (host != socket.gethostname() or is_alive(int(pid))):
            raise UsageError(
                f"a worker on {host[:100]} serves another store in this Temporal namespace. Give "
                "each store its own with TEMPORAL_NAMESPACE, or both the same TRAINSMITH_STORE"
            )


def _store_mark(home: Home) -> str:
    return digest(home.store.url("runs"))[:8]
