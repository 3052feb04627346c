"""The workflows, and how a worker runs them."""

from datetime import timedelta
from typing import Any

from pydantic import ValidationError
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from workflows.episode import Episode
from workflows.outer_loop import OuterLoop
from workflows.outer_step import OuterStep
from workflows.pool.pod_pool import PodPool
from workflows.pool.reaper import PodReaper

WORKFLOWS = [OuterLoop, OuterStep, Episode, PodPool, PodReaper]
# Without this, each of a step's workflows would import our other packages afresh.
WORKFLOW_RUNNER = SandboxedWorkflowRunner(
    SandboxRestrictions.default.with_passthrough_modules("activities", "trainsmith")
)
OPTIONS: dict[str, Any] = {
    "workflows": WORKFLOWS,
    "workflow_runner": WORKFLOW_RUNNER,
    # Otherwise bad input would leave a workflow running, and retrying for ever.
    "workflow_failure_exception_types": [ValidationError],
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=3),
}
