"""The workflows, and how a worker runs them."""

from datetime import timedelta
from typing import Any

from pydantic import ValidationError
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from workers.upgrade import BUILD_ID, VersionMarker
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


def replayer(**overrides: Any) -> Replayer:
    """A replayer that runs the workflows as a worker does."""
    shared = ("workflows", "workflow_runner", "workflow_failure_exception_types")
    return Replayer(
        **{key: OPTIONS[key] for key in shared} | overrides,
        build_id=BUILD_ID,
        data_converter=pydantic_data_converter,
        interceptors=[VersionMarker()],
    )
