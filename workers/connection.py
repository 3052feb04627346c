"""Connects to a Temporal server, and tells which workers poll its queues.

A worker's identity there is `PID@HOST/HOME/STORE`, with the last two as hashes.
"""

import asyncio
import logging
import os
import socket
import time
from datetime import timedelta
from functools import cache
from typing import get_args

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)
from temporalio.service import RPCError

from activities.access import Access
from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.runs.messages import WORKFLOW_QUEUE, Queue
from trainsmith.store.home import Home
from trainsmith.types import Frozen
from trainsmith.utils.keys import quote
from trainsmith.utils.processes import is_alive
from trainsmith.utils.seeds import digest
from workers.upgrade import VersionMarker

# A poll lasts a minute. The server remembers a worker that was killed for five.
_RECENT_SECONDS = 90
_TIMEOUT = timedelta(seconds=5)


def external_address() -> str | None:
    """The address of the user's own server, from Temporal's variables or the profile they name."""
    if address := os.environ.get("TEMPORAL_ADDRESS"):
        return address
    return _options().get("target_host") if os.environ.get("TEMPORAL_PROFILE") else None


def _options() -> ClientConnectConfig:
    try:
        return ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise UsageError(f"cannot use Temporal's variables or profile: {quote(error)}") from None


async def connect(address: str, metrics: str | None = None) -> Client:
    """A client of the server at `address`.

    Its workers serve Prometheus at the address `metrics`.
    """
    # A key or a namespace meant for another server must not be applied to the embedded one.
    options = _options() if external_address() else {}
    options["target_host"] = address
    try:
        return await Client.connect(
            **options,
            data_converter=pydantic_data_converter,
            # The client's workers use it too.
            interceptors=[VersionMarker()],
            runtime=runtime(metrics),
        )
    except (RuntimeError, ValueError) as error:
        raise TrainsmithError(f"cannot reach Temporal at {address}: {quote(error)}") from None


@cache
def runtime(metrics: str | None) -> Runtime:
    """The SDK's runtime. It sends its messages to the log, away from the progress line."""
    forwarded = LoggingConfig(
        filter=TelemetryFilter(core_level="WARN", other_level="ERROR"),
        forwarding=LogForwardingConfig(logging.getLogger("temporalio.core")),
    )
    served = PrometheusConfig(metrics, durations_as_seconds=True) if metrics else None
    return Runtime(telemetry=TelemetryConfig(logging=forwarded, metrics=served))


def identity_of(access: Access) -> str:
    """The identity by which this process's workers are known to Temporal."""
    return f"{os.getpid()}@{place_of(access.home, access.standing)}"


def place_of(home: Home, standing: bool = False) -> str:
    """The `HOST/HOME/STORE` part of a worker's identity.

    A `standing` worker, one of `trainsmith worker`, names no home. It may be in another container,
    where its process id means nothing to us.
    """
    return f"{socket.gethostname()}/{'worker' if standing else home.mark}/{_store_mark(home)}"


async def refuse_another_stores_server(client: Client, home: Home) -> None:
    """Raise UsageError if a live worker in this namespace serves another store.

    The queues' names are fixed, and a worker can serve only the runs in its own store.
    """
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


class Backlog(Frozen):
    """A queue's waiting tasks and the workers that poll it, as the server sees them."""

    queue: Queue
    backlog: int
    oldest_seconds: float
    pollers: list[str]


async def backlogs(client: Client) -> list[Backlog]:
    """The backlog of every queue."""
    try:
        return await asyncio.gather(*(_backlog(client, queue) for queue in get_args(Queue)))
    except RPCError as error:
        raise TrainsmithError(f"Temporal does not describe its queues: {error}") from None


async def _backlog(client: Client, queue: Queue) -> Backlog:
    kinds = [TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY]
    kinds += [TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW] if queue == WORKFLOW_QUEUE else []
    parts = [
        await client.workflow_service.describe_task_queue(
            DescribeTaskQueueRequest(
                namespace=client.namespace,
                task_queue=TaskQueue(name=queue),
                task_queue_type=kind,
                report_stats=True,
            ),
            timeout=_TIMEOUT,
        )
        for kind in kinds
    ]
    since = time.time() - _RECENT_SECONDS
    pollers = (poller for part in parts for poller in part.pollers)
    return Backlog(
        queue=queue,
        backlog=sum(part.stats.approximate_backlog_count for part in parts),
        oldest_seconds=max(part.stats.approximate_backlog_age.seconds for part in parts),
        pollers=sorted({p.identity for p in pollers if p.last_access_time.seconds > since}),
    )
