"""`trainsmith worker`."""

import asyncio
import math
import os
from argparse import Namespace

from trainsmith.errors import UsageError
from trainsmith.store import check_store
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.processes import repeatable_environment
from workers.addresses import free_address, listen
from workers.client import required_server
from workers.queues import import_models
from workers.single import WorkerOptions, work


def main(arguments: Namespace) -> int:
    home = Home.from_environment()
    if arguments.concurrency is not None and not 1 <= arguments.concurrency <= 1000:
        raise UsageError("--concurrency takes 1 to 1000")
    if not (math.isfinite(arguments.drain_seconds) and 0 <= arguments.drain_seconds <= 86_400):
        raise UsageError("--drain-seconds takes 0 to 86400")
    address = required_server(home)
    shift = WorkerOptions(
        queues=list(dict.fromkeys(arguments.queue)),
        slots=arguments.concurrency,
        drain_seconds=arguments.drain_seconds,
        health=listen("--health", arguments.health) if arguments.health else None,
        metrics=free_address("--metrics", arguments.metrics) if arguments.metrics else None,
    )
    os.environ.update(repeatable_environment())
    configure_logs()
    home.folder("store")
    check_store(home.store)
    import_models(shift.queues)
    asyncio.run(work(home, address, shift))
    return 0
