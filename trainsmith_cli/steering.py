"""What `pause`, `cancel` and `delete` share."""

import asyncio
from argparse import Namespace
from contextlib import suppress

from temporalio.service import RPCError

from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.errors import RecordDamaged, TrainsmithError, UsageError
from trainsmith.loop.setup import run_name
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from workers.stopping import Goal, stop, stop_remains

_UNDER_WAY = {
    "paused": "is pausing. Turns and jobs under way finish first, and then its pods are deleted",
    "cancelled": "is being cancelled. Jobs under way are stopped",
}


def steer(arguments: Namespace, goal: Goal) -> int:
    home, name = Home.from_environment(), arguments.name
    run = find_run(home, name)
    if run and not is_readable(run):
        run = None
    if run and run.state not in {"running", "paused", goal}:
        raise UsageError(f"{name} is {run.state}, so it cannot be {goal}")
    # Nobody who cancels should have to ask whether the pods are really gone.
    rented = run is not None and run.config.compute.provider == "runpod"
    if not stop_run(home, name, run, goal, arguments.wait or (rented and goal == "cancelled")):
        print(f"{name} {_UNDER_WAY[goal]}.")
    elif run:
        print(f"{name} is {run.state}. Finished work is kept: trainsmith resume {name}")
    else:
        print(f"{name} has no record that can be read. Its workflows and its pods are ended.")
    return 0


def find_run(home: Home, name: str) -> Run | None:
    """None if its record is gone or damaged, and it has left pods or files behind."""
    try:
        return Run(home.store, name)
    except RecordDamaged:
        return None
    except UsageError:
        if Fleet(home.store).paid_by(name) or home.store.keys(f"runs/{run_name({}, name)}"):
            return None
        raise


def is_readable(run: Run) -> bool:
    """Whether its state is."""
    with suppress(RecordDamaged):
        return bool(run.state)
    return False


def stop_run(
    home: Home, name: str, run: Run | None, goal: Goal, wait: bool, revisions_too: bool = False
) -> bool:
    """False if it is only under way."""

    async def stop_it() -> bool:
        stopped = await stop(home, run, goal, wait) if run else True
        if revisions_too or not run:
            await stop_remains(home, name)
        return stopped

    configure_logs(home.log("commands"))
    try:
        return asyncio.run(stop_it())
    except RPCError as error:
        raise TrainsmithError(f"Temporal refused: {error}") from None
