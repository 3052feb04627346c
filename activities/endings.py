"""Records the end of a run whose workflow could not: it was terminated, or failed on its way."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowFailureError
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.exceptions import CancelledError, FailureError, TerminatedError
from temporalio.service import RPCError, RPCStatusCode

from trainsmith.errors import TrainsmithError
from trainsmith.runs.records import Driver, RunStatus
from trainsmith.runs.run import Run, open_ref, run_names
from trainsmith.store import Store

_CALL_TIMEOUT = timedelta(seconds=5)


async def is_open(client: Client, workflow_id: str) -> bool:
    """Return whether a workflow of that id is running."""
    return await _open_workflow(client, workflow_id) is not None


async def is_driving(client: Client, driver: Driver | None) -> bool:
    """Return whether the workflow that last drove a run is still running."""
    found = driver and await _open_workflow(client, driver.workflow)
    return bool(driver and found and found.raw_info.first_run_id == driver.first_execution)


async def _open_workflow(client: Client, workflow_id: str) -> WorkflowExecutionDescription | None:
    try:
        found = await client.get_workflow_handle(workflow_id).describe(rpc_timeout=_CALL_TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    return found if found.status in {Status.RUNNING, Status.CONTINUED_AS_NEW} else None


async def note_endings(client: Client, server: str, store: Store, *names: str) -> None:
    """Record the end of each named run, or of any, whose workflow has ended without doing so."""
    with suppress(OSError, TrainsmithError):
        for name in list(names) or await asyncio.to_thread(run_names, store):
            with suppress(OSError, TrainsmithError, RPCError):
                await _note_ending(client, server, await asyncio.to_thread(Run, store, name))


async def _note_ending(client: Client, server: str, run: Run) -> None:
    status = await asyncio.to_thread(run.current_status)
    if status.state != "running" or (driver := status.driver) is None or driver.server != server:
        return
    if not await is_driving(client, driver):
        ending = await _ending(client, driver)
        # Through the fence, since `delete` ends the workflow just before it removes the run.
        await asyncio.to_thread(lambda: open_ref(run.store, run.ref).ending(driver).write(ending))


async def _ending(client: Client, driver: Driver) -> RunStatus:
    """The result follows the execution through each time that it continued."""
    with suppress(RPCError, TimeoutError):
        try:
            handle = client.get_workflow_handle(driver.workflow, run_id=driver.execution)
            await asyncio.wait_for(handle.result(), _CALL_TIMEOUT.seconds)
        except WorkflowFailureError as error:
            if isinstance(cause := error.cause, TerminatedError | CancelledError):
                return RunStatus(state="cancelled", error="its workflow was ended in Temporal")
            words = cause.message if isinstance(cause, FailureError) else str(cause)
            return RunStatus(state="failed", error=words)
    return RunStatus(state="failed", error="Temporal no longer has its workflow")
