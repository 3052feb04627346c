"""Serving a home from a command: its server and workers, its signals, and its first lines."""

import asyncio
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from trainsmith.store.home import Home
from trainsmith.utils.fork_server import ForkServer
from trainsmith.utils.logs import configure_logs
from trainsmith_cli.output.text import plain
from workers.addresses import has_workers
from workers.claims import Scope
from workers.client import RemoteWorkers
from workers.supervisor import Supervisor, fork_server_of

Host = Supervisor | RemoteWorkers


@contextmanager
def head_start(home: Home, no_workers: bool) -> Iterator[ForkServer | None]:
    """Have the workers import torch while the command checks its run, which can take as long."""
    if no_workers or has_workers(home):
        yield None
        return
    with fork_server_of(home) as fork_server:
        yield fork_server


def host_for(
    home: Home, scope: Scope, no_workers: bool, fork_server: ForkServer | None = None
) -> Host:
    """What serves `scope`: this home's own server and workers, or workers that run elsewhere."""
    scope = replace(scope, report=_report_store_error)
    return RemoteWorkers(home, scope) if no_workers else Supervisor(home, scope, fork_server)


def _report_store_error(error: OSError | None) -> None:
    """Tell the user that the store fails or works again; the workers only wait for it."""
    failing = f"The store cannot be written, and the run waits for it: {error}"
    print(plain(failing) if error else "The store works again.", flush=True)


def until_stopped(home: Home, work: Coroutine[Any, Any, None]) -> bool:
    """Run `work`. False if Ctrl-C or another signal stopped it, after it has cleaned up."""

    async def guarded() -> bool:
        task = asyncio.create_task(work)

        def stop() -> None:
            # Only once: a second signal would cut the clean-up short.
            if not task.cancelling():
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # nohup ignores SIGHUP on purpose.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop)
        with suppress(asyncio.CancelledError):
            await task
        return not task.cancelled()

    configure_logs(home.log("controller"))
    return asyncio.run(guarded())


def announce(host: Host, home: Home) -> None:
    """Print where the server, the workers and the logs are."""
    where = host.where
    lines = [f"Temporal: {where.address}" + (f", web UI at {where.ui}" if where.ui else "")]
    if isinstance(host, RemoteWorkers):
        lines.append("The workers run elsewhere: see `trainsmith status --queues`.")
    elif not host.owner:
        lines.append(f"Using the workers of process {where.pid}, which serves this home.")
    elif host.upgraded:
        lines.append(f"Replaced the workflows of another release for: {', '.join(host.upgraded)}")
    print(plain("\n".join([*lines, f"State and logs: {home.path}"])), flush=True)
