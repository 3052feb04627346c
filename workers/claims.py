"""A process's claim on a run. Two Temporal servers that drove one would pay for its work twice."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trainsmith.config import SandboxLayer
from trainsmith.errors import UsageError
from trainsmith.runs.presence import (
    ESSENTIAL_QUEUES,
    STALE_SECONDS,
    Presence,
    attendance,
    be_present,
)
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.seeds import digest
from workers.connection import external_address


@dataclass(frozen=True)
class Scope:
    """What a process serves: one `run`, `only` one workflow of that run, or with no run, all runs.

    `without` is the sandbox layers that its user turned off. `report` is told when the store fails,
    and is given None when it works again.
    """

    run: Run | None = None
    only: str | None = None
    without: tuple[SandboxLayer, ...] = ()
    report: Callable[[OSError | None], None] = lambda _: None


@contextmanager
def claim(
    home: Home, server: str, scope: Scope, queues: tuple[str, ...] = ESSENTIAL_QUEUES
) -> Iterator[None]:
    """Record in the store that this process serves `scope`, for as long as the block lasts.

    Raises UsageError if the run is driven through another server. Commands that share a server can
    share a run.
    """
    presence = Presence(
        home=home.mark,
        host=socket.gethostname(),
        server=server,
        route=_route(home),
        queues=queues,
        run=scope.run.uid if scope.run else None,
        only=scope.only,
        without=scope.without,
    )
    with be_present(home, presence, scope.report):
        # Afterwards, so that of two commands that race at least one sees the other.
        if scope.run:
            refuse_if_claimed(scope.run, home, server)
        yield


def refuse_if_claimed(run: Run, home: Home, server: str | None = None) -> None:
    """Raise UsageError if another process drives `run` through another Temporal server.

    Without the id of our `server`, it compares how the two processes reach theirs.
    """
    for each in attendance(home).present:
        other = each.server != server if server else each.route != _route(home)
        if each.run == run.uid and other:
            raise UsageError(
                f"the run {run.name!r} is being driven from {each.host}, through another Temporal "
                f"server. Stop that command first; if it is dead, wait {STALE_SECONDS} s"
            )


def _route(home: Home) -> str:
    address = external_address()
    return digest(address, os.environ.get("TEMPORAL_NAMESPACE")) if address else home.mark
