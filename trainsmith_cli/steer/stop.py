"""`trainsmith pause`, `cancel` and `delete`: the three ways to stop a run."""

import asyncio
import json
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from temporalio.service import RPCError
from typer import Option

from trainsmith.billing.spend import spend
from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.errors import RecordDamaged, StoreError, TrainsmithError, UsageError
from trainsmith.loop.deleting import remove_run
from trainsmith.loop.setup import run_name
from trainsmith.runs.run import Run
from trainsmith.store.home import Home
from trainsmith.utils.logs import configure_logs
from trainsmith_cli.options import JsonObject, RunName
from trainsmith_cli.output.text import plain, size
from workers.stopping import Goal, stop, stop_remains

Wait = Annotated[bool, Option("--wait", help="Return only once it has happened.")]

_UNDER_WAY = {
    "paused": "is pausing. Turns and jobs under way finish first, and then its pods are deleted",
    "cancelled": "is being cancelled. Jobs under way are stopped",
}


def pause_command(name: RunName, wait: Wait = False) -> int:
    """Finish the work under way, begin no more, and delete the pods."""
    return _steer(name, "paused", wait)


def cancel_command(name: RunName, wait: Wait = False) -> int:
    """Stop a run at once, and delete its pods. It can be resumed."""
    return _steer(name, "cancelled", wait)


def delete_command(
    name: RunName,
    yes: Annotated[bool, Option("--yes", help="Do not ask first, on a terminal.")] = False,
    as_json: JsonObject = False,
) -> int:
    """End a run and remove it. What other runs need of it is kept."""
    home = Home.from_environment()
    run = _find_run(home, name)
    if sys.stdin.isatty() and not yes:
        print(f"Delete {name}, with its episodes and checkpoints? [y/N] ", end="", file=sys.stderr)
        if sys.stdin.readline().strip().lower() not in {"y", "yes"}:
            return 1
    readable = run if run and _is_readable(run) else None
    _stop_run(home, name, readable, "cancelled", wait=True, remains_too=True)
    spent = None
    with suppress(StoreError):
        spent = spend(run).total if run else None
    removal = remove_run(home, name, run)
    if as_json:
        print(json.dumps({"name": name, "spent_usd": spent, **asdict(removal)}))
        return 0
    print(f"Deleted {name}, which freed {size(removal.freed_bytes)}.")
    if removal.unread:
        print(
            "If it had checkpoints on Tinker, delete those with Tinker's own tools, since these "
            f"records could not be read: {plain(', '.join(removal.unread))}"
        )
    if removal.kept_for:
        print(f"Checkpoints stay for {', '.join(removal.kept_for)}, and go when those are deleted.")
    return 0


def _steer(name: str, goal: Goal, wait: bool) -> int:
    home = Home.from_environment()
    run = _find_run(home, name)
    if run and not _is_readable(run):
        run = None
    if run and run.state not in {"running", "paused", goal}:
        raise UsageError(f"{name} is {run.state}, so it cannot be {goal}")
    # Nobody who cancels should have to ask whether the pods are really gone.
    rented = run is not None and run.config.compute.is_rented
    if not _stop_run(home, name, run, goal, wait or (rented and goal == "cancelled")):
        print(f"{name} {_UNDER_WAY[goal]}.")
    elif run:
        print(f"{name} is {run.state}. Finished work is kept: trainsmith resume {name}")
    else:
        print(f"{name} has no record that can be read. Its workflows and its pods are ended.")
    return 0


def _find_run(home: Home, name: str) -> Run | None:
    """Open a run. None if its record is gone or damaged, and it left pods or files behind."""
    try:
        return Run(home.store, name)
    except RecordDamaged:
        return None
    except UsageError:
        if Fleet(home.store).paid_by(name) or home.store.keys(f"runs/{run_name({}, name)}"):
            return None
        raise


def _is_readable(run: Run) -> bool:
    """Whether the run's state can be read."""
    with suppress(RecordDamaged):
        return bool(run.state)
    return False


def _stop_run(
    home: Home, name: str, run: Run | None, goal: Goal, wait: bool, remains_too: bool = False
) -> bool:
    """Pause or cancel a run. Returns False if its workers have only begun to stop it."""

    async def stop_it() -> bool:
        if run:
            return await stop(home, run, goal, wait, remains_too)
        await stop_remains(home, name)
        return True

    configure_logs(home.log("commands"))
    try:
        return asyncio.run(stop_it())
    except RPCError as error:
        raise TrainsmithError(f"Temporal refused: {error}") from None
