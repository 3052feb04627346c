"""Keeps two Temporal servers from driving one run, which would pay for its work twice."""

import os
import socket
import time
from contextlib import suppress

from trainsmith.errors import UsageError
from trainsmith.home import Home
from trainsmith.records import Claim
from trainsmith.runs import Run
from trainsmith.seeds import digest
from workers.connection import external_address

RENEW_SECONDS = 10
_STALE_SECONDS = 60


def claim(run: Run, home: Home) -> None:
    """Call it every RENEW_SECONDS. Commands that share a server share the claim."""
    ours = Claim(server=_server(home), host=socket.gethostname(), seen=time.time())
    found = run.claim.find() or run.claim.commit(ours)
    _refuse_if_foreign(found, run, home)
    if found != ours:
        run.claim.write(ours)


def refuse_if_claimed(run: Run, home: Home) -> None:
    """For a command that would change a run without driving it."""
    if found := run.claim.find():
        _refuse_if_foreign(found, run, home)


def give_up(run: Run, home: Home) -> None:
    with suppress(OSError):
        if (found := run.claim.find()) and found.server == _server(home):
            run.claim.delete()


def _refuse_if_foreign(found: Claim, run: Run, home: Home) -> None:
    if found.server != _server(home) and abs(time.time() - found.seen) < _STALE_SECONDS:
        raise UsageError(
            f"the run {run.name!r} is being driven from {found.host}, through another Temporal "
            f"server. Stop that command first; if it is dead, wait {_STALE_SECONDS} s"
        )


def _server(home: Home) -> str:
    if address := external_address():
        return digest(address, os.environ.get("TEMPORAL_NAMESPACE"))
    # A store in the home has no other embedded server, wherever the home is moved.
    return digest(socket.gethostname(), str(home.path)) if home.shares_its_store else "embedded"
