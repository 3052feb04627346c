"""Has Temporal retry at once what a dead worker of this home was doing."""

from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client, WorkflowExecution
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from trainsmith.store.home import Home
from trainsmith.utils.processes import is_alive
from workers.identity import place_of

_CALL_TIMEOUT = timedelta(seconds=3)


async def retry_lost_work(client: Client, home: Home) -> None:
    """Only saves time: otherwise each activity waits out its heartbeat timeout."""
    with suppress(RPCError):
        running = client.list_workflows("ExecutionStatus = 'Running'", rpc_timeout=_CALL_TIMEOUT)
        async for each in running:
            with suppress(RPCError):
                await _fail_its_orphans(client, each, place_of(home))


async def _fail_its_orphans(client: Client, workflow: WorkflowExecution, place: str) -> None:
    handle = client.get_workflow_handle(workflow.id, run_id=workflow.run_id)
    described = await handle.describe(rpc_timeout=_CALL_TIMEOUT)
    for pending in described.raw_description.pending_activities:
        pid, _, where = pending.last_worker_identity.partition("@")
        started = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        if started and where == place and not is_alive(int(pid)):
            orphan = client.get_async_activity_handle(
                workflow_id=workflow.id, run_id=workflow.run_id, activity_id=pending.activity_id
            )
            await orphan.fail(ApplicationError("its worker died"), rpc_timeout=_CALL_TIMEOUT)
