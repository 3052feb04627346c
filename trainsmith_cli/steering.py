"""What `pause` and `cancel` share."""

import asyncio
import time
from argparse import Namespace
from typing import Any, Literal

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.home import Home
from trainsmith.logs import configure_logs
from trainsmith.records import RunStatus
from trainsmith.runs import Run
from trainsmith_cli.text import plain
from workers.claims import refuse_if_claimed
from workers.connection import external_address
from workers.visiting import visit

Goal = Literal["paused", "cancelled"]
_UNDER_WAY = {
    "paused": "is pausing. Turns and jobs under way finish first, and then its pods are deleted",
    "cancelled": "is being cancelled. Jobs under way are stopped, and its pods are deleted",
}


def steer(arguments: Namespace, goal: Goal) -> int:
    home = Home.from_environment()
    run = Run(home.store, arguments.name)
    if run.state not in {"running", "paused", goal}:
        raise UsageError(f"{run.name} is {run.state}, so it cannot be {goal}")
    configure_logs(home.log("commands"))
    try:
        asyncio.run(_tell(home, run, goal))
    except RPCError as error:
        raise TrainsmithError(f"Temporal refused: {error}") from None
    if run.state not in {goal, "finished"}:
        print(f"{run.name} {_UNDER_WAY[goal]}.", flush=True)
    while arguments.wait and run.state not in {goal, "finished", "failed", "cancelled"}:
        time.sleep(1)
    if run.state != "running" and (arguments.wait or run.state == goal):
        print(f"{run.name} is {run.state}. Finished work is kept: trainsmith resume {run.name}")
    return 0


async def _tell(home: Home, run: Run, goal: Goal) -> None:
    async with visit(home) as server:
        loop = await running_loop(server.client, run.name)
        if loop and not server.alone:
            await loop.signal("pause" if goal == "paused" else "cancel")
            return
        refuse_if_claimed(run, home)
        if not loop and home.shares_its_store and run.state == "running":
            where = external_address() or "this home's own Temporal server"
            print(plain(f"No workflow of {run.name} runs on {where}. Its state is recorded."))
        # No worker would act on a signal, and the next to start would first go on with the run.
        if loop:
            await loop.terminate(reason=f"{goal} while no worker ran")
        if run.state != goal:
            run.status.write(RunStatus(state=goal, by_user=goal == "paused"))
        fleet = Fleet(run.store)
        for name, cause in fleet.delete_all(fleet.paid_by(run.name)).items():
            raise TrainsmithError(f"{name} MAY STILL BE BILLING: {cause}. See `trainsmith pods`")


async def running_loop(client: Client, name: str) -> WorkflowHandle[Any, Any] | None:
    """A run that was started with Temporal's CLI may have another workflow id than its name."""
    try:
        handle = client.get_workflow_handle(name)
        if (await handle.describe()).status == WorkflowExecutionStatus.RUNNING:
            return handle
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    query = f"WorkflowType = 'OuterLoop' AND ExecutionStatus = 'Running' AND Run = '{name}'"
    try:
        async for found in client.list_workflows(query):
            if found.id != name:
                return client.get_workflow_handle(found.id)
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
    return None
