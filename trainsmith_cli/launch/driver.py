"""Starts a run's workflow, and shows its progress until it ends."""

import asyncio
import re
import time
from contextlib import closing, suppress
from datetime import timedelta

from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from activities.endings import is_driving, note_endings
from trainsmith.billing.tinker_prices import stored_prices
from trainsmith.errors import TrainsmithError, UsageError
from trainsmith.loop.checkpoints import head_will_expire
from trainsmith.runs.messages import WORKFLOW_QUEUE
from trainsmith.runs.presence import attendance
from trainsmith.runs.run import Run, open_ref, run_names
from trainsmith.store.home import Home
from trainsmith.utils.fork_server import ForkServer
from trainsmith.utils.logs import configure_logs
from trainsmith.utils.words import count
from trainsmith_cli.launch.report_watcher import ReportWatcher
from trainsmith_cli.launch.serving import Host, announce, host_for, until_stopped
from trainsmith_cli.output.progress import Progress
from trainsmith_cli.output.text import gpus_of, plain, usd
from workers.claims import Scope, refuse_if_claimed
from workers.stopping import end_workflows, other_run_under, running_loop
from workflows.calls import root_cause
from workflows.outer_loop import OuterLoop

_CALL_TIMEOUT = timedelta(seconds=5)
# A bucket bills each request, and a run is watched for days.
_BUCKET_SECONDS = 5
_TRANSIENT_ERRORS = {
    *(RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED),
    *(RPCStatusCode.RESOURCE_EXHAUSTED, RPCStatusCode.UNKNOWN),
}


def is_finished(run: Run) -> bool:
    """Whether a run has no work left: no step, no held-out check and no adapter to keep."""
    all_done = run.steps_done == run.config.steps and not run.held_out_left
    return run.state == "finished" and all_done and not head_will_expire(run)


def follow_run(
    home: Home, run: Run, no_workers: bool = False, fork_server: ForkServer | None = None
) -> bool:
    """Serve the run until it ends or pauses. False if the user stopped it first."""
    configure_logs(home.log("controller"))
    refuse_if_claimed(run, home)
    host = host_for(home, Scope(run, without=run.config.sandbox.without), no_workers, fork_server)
    with ReportWatcher(home, run) as watcher:
        print(plain(f"Report: {watcher.path}"), flush=True)
        if until_stopped(home, _start_and_follow(host, home, run)):
            return True
    goes_on = False
    with suppress(OSError):
        goes_on = attendance(home).on(host.server).serves(run) and run.state == "running"
    if goes_on:
        spending = ", AND SO DOES ITS SPENDING," if run.config.is_paid else ""
        print(f"\nThe run goes on in other workers{spending} until `trainsmith pause {run.name}`.")
    else:
        print(f"\nStopped. Finished work is kept: go on with {_how_to_resume(run)}.")
    return False


def as_run_name(text: str) -> str:
    """Turn any text into a valid run name."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")[:100] or "run"


def _how_to_resume(run: Run) -> str:
    trains = run.config.study.kind == "train"
    if run.config.agent.policy == "mcp":
        return "your MCP client's `start_episode`"
    return f"`trainsmith run --name {run.name}`" if trains else "the same command"


async def _start_and_follow(host: Host, home: Home, run: Run) -> None:
    async with host:
        announce(host, home)
        _introduce(run)
        if host.owner:
            _mention_other_runs(home, run)
        started, next_refresh = "", 0.0
        with closing(Progress(run)) as progress:
            while True:
                try:
                    started = started or await _start(host, run)
                    ended = await _has_ended(host, run, started)
                except RPCError as error:
                    if error.status not in _TRANSIENT_ERRORS:
                        raise TrainsmithError(f"Temporal refused the run: {error}") from None
                    ended = False
                if ended or time.monotonic() >= next_refresh:
                    next_refresh = time.monotonic() + (
                        _BUCKET_SECONDS if home.shares_its_store else 0
                    )
                    if over := await asyncio.to_thread(_show, progress, run, ended):
                        return
                    # The run was extended just as its workflow finished.
                    started = "" if ended and over is False else started
                await asyncio.sleep(1)
                await host.keep_running()


def _show(progress: Progress, stale: Run, ended: bool) -> bool | None:
    """Refresh the progress line, and return whether the run is over; None if the store is down."""
    try:
        progress.show(run := open_ref(stale.store, stale.ref))
        return ended and (run.steps_done == run.config.steps or run.state == "paused")
    except OSError as error:
        # Leaving because a bucket is out of reach for a moment would delete the pods. An error
        # with a number and no file is the terminal's, such as a closed pipe.
        if error.errno and not error.filename:
            raise
        return None


def _introduce(run: Run) -> None:
    config, size = run.config, len(run.step(0))
    resumed = run.first_checkpoint.find() is not None
    work = f"{count(config.steps, 'step')} of {count(size, 'episode')}" if size else "baselines"
    print(
        f"{'Resuming' if resumed else 'Starting'} {run.name}: {work}, "
        f"preset {config.preset}, seed {config.seed}",
        flush=True,
    )
    if config.compute.is_rented:
        pods, cap = count(config.compute.pods, "pod"), usd(config.budget.usd)
        print(
            f"It rents up to {pods} with {gpus_of(config.compute)}. Its cap is {cap}.", flush=True
        )
    for line in stored_prices(run).lines():
        print(plain(line), flush=True)
    if warning := run.sandbox_warning:
        print(warning, flush=True)
    for origin in run.lineage[-1:]:
        print(f"Its agent began as checkpoint {origin.steps} of {origin.run}.", flush=True)


def _mention_other_runs(home: Home, run: Run) -> None:
    present = attendance(home)
    for name in run_names(run.store):
        with suppress(TrainsmithError):
            other = Run(run.store, name)
            if name == run.name or other.state != "running" or present.attends(other):
                continue
            if other.config.is_paid:
                print(f"The unfinished run {name} costs money, and waits for its own command.")
            elif other.driver:
                print(f"The unfinished run {name} goes on too, on the same workers.", flush=True)


async def _start(host: Host, run: Run) -> str:
    """Start the run's workflow, or resume it if it is paused. Returns the workflow's id."""
    client, name, driver = host.client, run.name, run.driver
    if loop := await running_loop(client, run.store, name, run):
        if loop.id != name:
            await loop.signal("resume")
            return loop.id
        # Another command may have started it a moment ago, and then it is no driver yet.
        begun_for_it = await (await loop.describe()).memo_value("uid", None) == run.uid
        is_stale = not begun_for_it or (driver and driver.server != host.server)
        if is_stale and not await is_driving(client, run.driver):
            await end_workflows(client, run.store, name, run, "its run was replaced or moved")
    elif other := await other_run_under(client, run.store, name):
        raise UsageError(f"the workflow id {name} is in use by the run {other}; wait for that one")
    await client.start_workflow(
        OuterLoop.run,
        {"name": name, "uid": run.uid},
        id=name,
        task_queue=WORKFLOW_QUEUE,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        start_signal="resume",
        memo={"uid": run.uid},
        static_summary=f"the run {name}",
        rpc_timeout=_CALL_TIMEOUT,
    )
    return name


async def _has_ended(host: Host, run: Run, workflow_id: str) -> bool:
    """Whether the workflow has completed. Raises if it failed or was cancelled."""
    handle = host.client.get_workflow_handle(workflow_id)
    status = (await handle.describe(rpc_timeout=_CALL_TIMEOUT)).status
    if status in {WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW}:
        return False
    try:
        if (await handle.result(rpc_timeout=_CALL_TIMEOUT))["state"] != "cancelled":
            return True
        cause = "it was cancelled"
    except WorkflowFailureError as error:
        cause = root_cause(error)
        await note_endings(host.client, host.server, run.store, run.name)
    raise TrainsmithError(
        f"the run stopped: {cause}\nFinished work is kept: {_how_to_resume(run)} goes on from it."
    )
