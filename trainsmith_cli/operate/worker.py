"""`trainsmith worker`: a worker process for some of the queues."""

import asyncio
import math
import os
from typing import Annotated, cast

from typer import Option

from trainsmith.errors import UsageError
from trainsmith.runs.messages import Queue
from trainsmith.store import check_store
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.processes import repeatable_environment
from trainsmith_cli.options import choices_option
from workers.addresses import free_address, listen
from workers.client import required_server
from workers.queues import import_models
from workers.single import WorkerOptions, work


def worker_command(
    queue: Annotated[list[str], choices_option("--queue", Queue, "The queue to work.")],
    concurrency: Annotated[
        int | None, Option(metavar="N", help="Activities at a time. Default: the queue's own.")
    ] = None,
    drain_seconds: Annotated[
        float, Option(metavar="S", help="How long work under way may take after SIGTERM.")
    ] = 600,
    metrics: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve Prometheus's /metrics there.")
    ] = None,
    health: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve /health and /live there.")
    ] = None,
) -> int:
    """Work one kind of activity, until SIGTERM drains it."""
    home = Home.from_environment()
    if concurrency is not None and not 1 <= concurrency <= 1000:
        raise UsageError("--concurrency takes 1 to 1000")
    if not (math.isfinite(drain_seconds) and 0 <= drain_seconds <= 86_400):
        raise UsageError("--drain-seconds takes 0 to 86400")
    address = required_server(home)
    options = WorkerOptions(
        queues=cast(list[Queue], list(dict.fromkeys(queue))),
        slots=concurrency,
        drain_seconds=drain_seconds,
        health=listen("--health", health) if health else None,
        metrics=free_address("--metrics", metrics) if metrics else None,
    )
    os.environ.update(repeatable_environment())
    configure_logs()
    home.folder("store")
    check_store(home.store)
    import_models(options.queues)
    asyncio.run(work(home, address, options))
    return 0
