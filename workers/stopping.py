"""Stops a run: through its workflow if a worker serves it, and otherwise by terminating that."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from activities.access import server_id
from activities.endings import is_driving, is_open
from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.errors import StoreError
from trainsmith.runs.leftovers import remove_job_checkpoints
from trainsmith.runs.presence import attendance
from trainsmith.runs.records import RunStatus
from trainsmith.runs.run import Run, other_runs
from trainsmith.store import Store
from trainsmith.store.home import Home
from workers.claims import refuse_if_claimed
from workers.client import reach_server
from workers.connection import refuse_another_stores_server

Goal = Literal["paused", "cancelled"]

_ANSWER_SECONDS, _CANCEL_SECONDS, _DELETE_SECONDS = 15, 45, 15
_CALL_TIMEOUT = timedelta(seconds=5)


async def stop(home: Home, run: Run, goal: Goal, wait: bool, remains_too: bool = False) -> bool:
    """Pause or cancel a run. Returns whether it has stopped and has no pod.

    If not, a worker has confirmed that it will stop. `remains_too` also does the work of
    `stop_remains`, which saves starting a temporary server a second time.
    """
    async with reach_server(home) as server:
        client, own = server.client, await server_id(server.client)
        refuse_if_claimed(run, home, own)
        await refuse_another_stores_server(client, home)
        if (loop := await running_loop(client, home.store, run.name, run)) and not server.temporary:
            match await _ask_workers(home, own, loop, run, goal, wait):
                case "under way":
                    return False
                case "done":
                    await _await_pod_deletion(home, run)
                    if not remains_too:
                        return True
                    # Its state is stored just before it completes, so let it complete.
                    with suppress(TimeoutError, WorkflowFailureError):
                        await asyncio.wait_for(loop.result(), _ANSWER_SECONDS)
        # No worker would act on a signal, and the next to start would first go on with the run.
        await end_workflows(client, home.store, run.name, run, f"{goal} by a command")
        if remains_too:
            await end_workflows(client, home.store, run.name, None, "its run was removed")
    # As recorded, since another process may have noted the termination already.
    recorded = run.status.find()
    if recorded is None or recorded.state in {"running", "paused"} - {goal}:
        run.status.write(RunStatus(state=goal, by_user=goal == "paused"))
    run.demand.delete()
    if goal == "cancelled":
        remove_job_checkpoints(home, run.folder)
    delete_pods(home, run.name)
    return True


async def stop_remains(home: Home, name: str) -> None:
    """End every workflow and pod under a run's name, even if the run's record is gone."""
    async with reach_server(home) as server:
        await refuse_another_stores_server(server.client, home)
        await end_workflows(server.client, home.store, name, None, "its run was removed")
    delete_pods(home, name)


def delete_pods(home: Home, name: str) -> None:
    """Delete the rented pods that the run pays for, or raise an error that names those left."""
    fleet = Fleet(home.store)
    fleet.delete_or_raise(fleet.paid_by(name), _DELETE_SECONDS)


async def running_loop(
    client: Client, store: Store, name: str, run: Run | None
) -> WorkflowHandle[Any, Any] | None:
    """The open `OuterLoop` workflow of a run, if it has one.

    A run that was started with Temporal's CLI may have another workflow id than its name.
    """
    if run and (driver := run.driver) and await is_driving(client, driver):
        return client.get_workflow_handle(driver.workflow)
    if await is_open(client, name) and not await other_run_under(client, store, name):
        return client.get_workflow_handle(name)
    return None


async def other_run_under(client: Client, store: Store, name: str) -> str | None:
    """The run that a workflow with the id `name` drives, if that is not the run of that name."""
    for other in other_runs(store, name):
        with suppress(StoreError):
            driver = other.driver
            if driver and driver.workflow == name and await is_driving(client, driver):
                return other.name
    return None


async def end_workflows(
    client: Client, store: Store, name: str, run: Run | None, reason: str
) -> None:
    """Terminate the run's workflow, and those of its steps, episodes and reruns."""
    if loop := await running_loop(client, store, name, run):
        await _terminate(loop, reason)
    query = f"ExecutionStatus = 'Running' AND WorkflowId STARTS_WITH '{name}/'"
    async for each in client.list_workflows(query):
        # The embedded server's query ignores case.
        if each.id.startswith(f"{name}/") and each.workflow_type in {"OuterStep", "Episode"}:
            await _terminate(client.get_workflow_handle(each.id, run_id=each.run_id), reason)


async def _await_pod_deletion(home: Home, run: Run) -> None:
    """The workers get the first try, since this process may have no key."""
    give_up = time.monotonic() + _DELETE_SECONDS
    while Fleet(home.store).paid_by(run.name) and time.monotonic() < give_up:
        await asyncio.sleep(0.2)
    # It may have been resumed meanwhile.
    if run.state != "running":
        delete_pods(home, run.name)


async def _terminate(handle: WorkflowHandle[Any, Any], reason: str) -> None:
    try:
        await handle.terminate(reason=reason)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


async def _ask_workers(
    home: Home, server: str, loop: WorkflowHandle[Any, Any], run: Run, goal: Goal, wait: bool
) -> Literal["under way", "done", "unserved"]:
    began = heard = time.monotonic()
    asked = False
    while True:
        if run.state in {goal, "finished", "failed"}:
            return "done"
        served = attendance(home).on(server).serves(run)
        late = goal == "cancelled" and time.monotonic() > began + _CANCEL_SECONDS
        if not served or late or time.monotonic() > heard + _ANSWER_SECONDS:
            return "unserved"
        with suppress(RPCError):
            if not asked:
                await loop.signal("pause" if goal == "paused" else "cancel")
                asked = True
            # False again once a resume has taken the pause back.
            asked = await loop.query("stopping", rpc_timeout=_CALL_TIMEOUT)
            heard = time.monotonic()
            if asked and not wait:
                return "under way"
        await asyncio.sleep(0.5)
