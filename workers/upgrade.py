"""Upgrades: each workflow carries a version, and a release ends those of any other version.

The store holds all finished work, so a run whose workflow was ended is simply started again. That
is why no workflow needs a branch for the histories of an earlier release.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

import structlog
from temporalio import client, worker, workflow
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle, WorkflowHistory
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode
from typing_extensions import override

from activities.access import Access
from trainsmith.errors import StoreError, UsageError
from trainsmith.runs.messages import WORKFLOW_QUEUE, WORKFLOW_VERSION
from trainsmith.runs.records import RunStatus
from trainsmith.runs.run import Run

log = structlog.get_logger()

# The last release of each earlier version, which `trainsmith replay` names.
RELEASES = {1: "trainsmith 0.1.0 (commit 9fa07f4)"}
# Without one, Temporal makes an id by reading every loaded module: two seconds beside torch.
BUILD_ID = f"workflow-version-{WORKFLOW_VERSION}"
# Of every release. Parents come first, so that none sees its child's end as a failure.
WORKFLOW_TYPES = ("OuterLoop", "OuterStep", "Episode", "PodPool", "PodReaper")
# Temporal's own CLI and the reaper's Schedule start these, and give them no version.
_STARTED_UNMARKED = ("OuterLoop", "PodReaper")
_MEMO_KEY = "workflow_version"
_MEMO = {_MEMO_KEY: WORKFLOW_VERSION}


class VersionMarker(client.Interceptor, worker.Interceptor):
    """Puts the version in the memo of each workflow that a client, or its workers, start or run."""

    @override
    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return _MarkStarts(next)

    @override
    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _MarkSelf


class _MarkStarts(client.OutboundInterceptor):
    async def start_workflow(self, input: client.StartWorkflowInput) -> WorkflowHandle[Any, Any]:
        return await super().start_workflow(replace(input, memo={**_MEMO, **(input.memo or {})}))


class _MarkSelf(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        super().init(_MarkChildren(outbound))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        # This costs an event in the history, which a memo given at the start does not.
        if _MEMO_KEY not in workflow.memo():
            workflow.upsert_memo(_MEMO)
        return await super().execute_workflow(input)


class _MarkChildren(worker.WorkflowOutboundInterceptor):
    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        return await super().start_child_workflow(replace(input, memo=_MEMO))


def version_of(history: WorkflowHistory) -> int:
    """The workflow version that a history needs. Version 1 left no mark.

    A workflow that was started without a version, and that no worker has run yet, will get ours.
    """
    for event in history.events:
        given = event.workflow_execution_started_event_attributes.memo.fields
        added = event.workflow_properties_modified_event_attributes.upserted_memo.fields
        if (mark := given.get(_MEMO_KEY) or added.get(_MEMO_KEY)) and mark.data.isdigit():
            return int(mark.data)
    started = history.events[0].workflow_execution_started_event_attributes
    was_run = any(e.HasField("workflow_task_completed_event_attributes") for e in history.events)
    is_new = started.workflow_type.name in _STARTED_UNMARKED and not was_run
    return WORKFLOW_VERSION if is_new else 1


async def replace_other_versions(temporal: Client, access: Access) -> list[str]:
    """Ends our open workflows of other versions, and returns the runs that it started again.

    Call it before the workflow worker starts. A paid run that is started again spends nothing
    until somebody attends it (activities/access.py). The pods of an ended pool stay in the ledger,
    from which the next pool or the reaper deletes them: this process may have no Runpod key.
    """
    query = f"ExecutionStatus = 'Running' AND TaskQueue = '{WORKFLOW_QUEUE}'"
    listed = [
        each
        async for each in temporal.list_workflows(query)
        if each.task_queue == WORKFLOW_QUEUE
        and each.workflow_type in WORKFLOW_TYPES
        and await each.memo_value(_MEMO_KEY, None) != WORKFLOW_VERSION
    ]
    listed.sort(key=lambda each: WORKFLOW_TYPES.index(each.workflow_type))
    to_start: list[tuple[Run, str | None]] = []
    try:
        for each in listed:
            if ended := await _end(temporal, access, each.id):
                to_start.append(ended)
    finally:
        # Also after an error, since the next try would not find a workflow that is ended.
        for run, signal in to_start:
            await _start(temporal, run, signal)
    return [run.name for run, _ in to_start]


async def _start(temporal: Client, run: Run, signal: str | None) -> None:
    await temporal.start_workflow(
        "OuterLoop",
        {"name": run.name, "uid": run.uid},
        id=run.name,
        task_queue=WORKFLOW_QUEUE,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        start_signal=signal,
        memo={"uid": run.uid},
        static_summary=f"the run {run.name}",
    )
    log.info("run_restarted", run=run.name)


async def _end(temporal: Client, access: Access, workflow_id: str) -> tuple[Run, str | None] | None:
    """Ends it if it is of another version. Returns a run to start again, with its first signal."""
    try:
        # The list lags behind, and another worker may be doing the same as we are.
        found = await temporal.get_workflow_handle(workflow_id).describe()
        handle = temporal.get_workflow_handle(workflow_id, run_id=found.run_id)
        version = version_of(history := await handle.fetch_history())
        if found.status != WorkflowExecutionStatus.RUNNING or version == WORKFLOW_VERSION:
            return None
        run = None
        if found.workflow_type == "OuterLoop":
            started = history.events[0].workflow_execution_started_event_attributes
            settings, *_ = await temporal.data_converter.decode(started.input.payloads) or [None]
            run = await asyncio.to_thread(_release_run, access, workflow_id, settings)
        await handle.terminate(reason=f"workflow version {WORKFLOW_VERSION} replaces {version}")
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    log.info("workflow_of_another_version_ended", workflow=workflow_id, version=version)
    return (run, _pending_signal(history)) if run else None


def _release_run(access: Access, workflow_id: str, settings: object) -> Run | None:
    """The unfinished run that this `OuterLoop` drives, which is then recorded as having none."""
    given = settings if isinstance(settings, dict) else {}
    with suppress(UsageError, StoreError):
        run = Run(access.store, str(given.get("name") or workflow_id))
        status = run.current_status()
        if status.state != "running" or given.get("uid", run.uid) != run.uid:
            return None
        if driver := status.driver:
            if (driver.server, driver.workflow) != (access.server, workflow_id):
                return None
            # Otherwise the end of its workflow would be recorded as a cancellation.
            run.ending(driver).write(RunStatus(state="running"))
        return run
    return None


def _pending_signal(history: WorkflowHistory) -> str | None:
    """A pause or a cancellation that the user asked for, and that had yet to take effect."""
    signal = None
    for event in history.events:
        name = event.workflow_execution_signaled_event_attributes.signal_name
        if name == "cancel" or event.HasField(
            "workflow_execution_cancel_requested_event_attributes"
        ):
            return "cancel"
        if name in {"pause", "resume"}:
            signal = name
    return signal
