"""Each queue's waiting tasks and the workers that poll it, as the server sees them."""

import asyncio
import time
from datetime import timedelta
from typing import get_args

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError

from trainsmith.errors import TrainsmithError
from trainsmith.runs.messages import WORKFLOW_QUEUE, Queue
from trainsmith.types import Frozen

# A poll lasts a minute. The server remembers a worker that was killed for five.
_RECENT_SECONDS = 90
_TIMEOUT = timedelta(seconds=5)


class Backlog(Frozen):
    queue: Queue
    backlog: int
    oldest_seconds: float
    pollers: list[str]


async def backlogs(client: Client) -> list[Backlog]:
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
