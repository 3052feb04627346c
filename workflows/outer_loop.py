"""A whole run. Each execution plays one step and continues as new, so no history grows."""

import asyncio
from typing import Any

from temporalio import workflow
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    ChildWorkflowError,
    FailureError,
    WorkflowAlreadyStartedError,
    is_cancelled_exception,
)

from activities.bookkeeping import Bookkeeping
from activities.rentals import RentalActivities
from activities.update import UpdateActivities
from trainsmith.references import (
    RetryConfig,
    RunEnding,
    RunOpening,
    RunPlan,
    RunSummary,
    StepInput,
    StepRef,
    step_workflow_id,
)
from workflows.calls import being_discarded, call, failed_with, root_cause
from workflows.leasing import OVER_BUDGET
from workflows.outer_step import TRIPPED, OuterStep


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
            if plan.tripped:
                raise ApplicationError(plan.tripped, type=TRIPPED)
            if not finished or plan.held_out_left:
                await _play_step(plan)
        except WorkflowAlreadyStartedError:
            # The run itself is sound, so its state stays as it is.
            raise ApplicationError(f"another workflow is already running {plan.name!r}") from None
        except (FailureError, asyncio.CancelledError) as error:
            if workflow.cancellation_reason() is not None:
                await _end(plan, RunEnding(run=plan.name, state="cancelled"))
                raise
            if (tripped := failed_with(error, TRIPPED)) or failed_with(error, OVER_BUDGET):
                cause = root_cause(error)
                pause = RunEnding(run=plan.name, state="paused", error=cause, breaker=tripped)
                return await _end(plan, pause)
            await _end(plan, RunEnding(run=plan.name, state="failed", error=root_cause(error)))
            raise ApplicationError(root_cause(error), type="RunFailed") from error
        if finished:
            return await _end(plan, RunEnding(run=plan.name, state="finished"))
        workflow.continue_as_new({"name": plan.name})


async def _play_step(plan: RunPlan) -> None:
    """Work may be refused only because other work has reserved the money, which then comes back.

    So the cap counts as reached only when a try that began with no pod gets nothing done.
    """
    step, done = plan.steps_done, None
    given, workflow_id = StepInput(plan=plan, step=step), step_workflow_id(plan.name, step)
    while True:
        try:
            await workflow.execute_child_workflow(OuterStep.run, given, id=workflow_id)
            return
        except ChildWorkflowError as error:
            if not failed_with(error, OVER_BUDGET):
                raise
            await _release_pods(plan)
            ref = StepRef(run=plan.name, step=step)
            if done == (done := await call(Bookkeeping.count_work, ref, "trainsmith", plan.retry)):
                raise


async def _end(plan: RunPlan, ending: RunEnding) -> RunSummary:
    try:
        # First, since no pod is bought for a run that has ended.
        return await call(Bookkeeping.end_run, ending, "trainsmith", plan.retry)
    finally:
        if not being_discarded():
            await _release_pods(plan)


async def _release_pods(plan: RunPlan) -> None:
    if plan.runpod:
        # What cannot be deleted now is left to the reaper and to its own watchdog.
        try:
            await call(RentalActivities.release_pods, plan.name, "pool", plan.retry)
        except ActivityError as error:
            if is_cancelled_exception(error):
                raise
            workflow.logger.error("pods are left: %s", root_cause(error))
