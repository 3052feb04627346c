"""A whole run. Each execution plays one step and continues as new, so no history grows."""

import asyncio
from typing import Any

from temporalio import workflow
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    FailureError,
    WorkflowAlreadyStartedError,
    is_cancelled_exception,
)

from activities.bookkeeping import Bookkeeping
from activities.update import UpdateActivities
from trainsmith.references import (
    RetryConfig,
    RunEnding,
    RunOpening,
    RunPlan,
    RunSummary,
    StepInput,
)
from workflows.calls import call, root_cause
from workflows.outer_step import OuterStep


@workflow.defn
class OuterLoop:
    @workflow.run
    async def run(self, settings: Any = None, *surplus: Any) -> RunSummary:
        """`settings` is any part of a run's config, as a JSON object."""
        if surplus:
            raise ApplicationError("give one --input, with all of the settings", type="BadInput")
        opening = RunOpening(settings=settings, workflow_id=workflow.info().workflow_id)
        try:
            plan = await call(Bookkeeping.open_run, opening, "trainsmith", RetryConfig())
        except ActivityError as error:
            if is_cancelled_exception(error):
                raise
            raise ApplicationError(root_cause(error), type="BadInput") from None
        finished = plan.steps_done >= plan.steps
        try:
            if plan.steps_done == 0 or plan.head_will_expire:
                await call(UpdateActivities.initialise_agent, plan.name, "update", plan.retry)
            if not finished:
                await _play_step(plan)
        except WorkflowAlreadyStartedError:
            # The run itself is sound, so its state stays as it is.
            raise ApplicationError(f"another workflow is already running {plan.name!r}") from None
        except (FailureError, asyncio.CancelledError) as error:
            if workflow.cancellation_reason() is not None:
                await _end(plan, RunEnding(run=plan.name, state="cancelled"))
                raise
            await _end(plan, RunEnding(run=plan.name, state="failed", error=root_cause(error)))
            raise ApplicationError(root_cause(error), type="RunFailed") from error
        if finished:
            return await _end(plan, RunEnding(run=plan.name, state="finished"))
        workflow.continue_as_new({"name": plan.name})


async def _play_step(plan: RunPlan) -> None:
    step = plan.steps_done
    await workflow.execute_child_workflow(
        OuterStep.run, StepInput(plan=plan, step=step), id=f"{plan.name}/s{step:03}"
    )


async def _end(plan: RunPlan, ending: RunEnding) -> RunSummary:
    return await call(Bookkeeping.end_run, ending, "trainsmith", plan.retry)
