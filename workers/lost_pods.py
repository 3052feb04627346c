"""Tells the pools which local pods died with an earlier worker."""

from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError

_OPEN_POOLS = "WorkflowType = 'PodPool' AND ExecutionStatus = 'Running'"
_CALL_TIMEOUT = timedelta(seconds=3)


async def report_lost_pods(client: Client, names: list[str]) -> None:
    """Only saves time: otherwise each pod's next user finds it gone, after a heartbeat timeout."""
    if names:
        with suppress(RPCError):
            async for pool in client.list_workflows(_OPEN_POOLS, rpc_timeout=_CALL_TIMEOUT):
                handle = client.get_workflow_handle(pool.id)
                await handle.signal("lost", names, rpc_timeout=_CALL_TIMEOUT)
