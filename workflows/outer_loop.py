"""A whole run. It continues as new after each step, or each batch of steps that overlap."""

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

from activities.attributes import RUN, STEP
from activities.bookkeeping import Bookkeeping
from activities.rentals import RentalActivities
from activities.update import UpdateActivities
from trainsmith.runs.messages import (
    ExpectedJobs,
    RetryConfig,
    RunEnding,
    RunOpening,
    RunPlan,
    RunSummary,
    StepRef,
)
from workflows.calls import being_discarded, call, failed_with, root_cause
from workflows.labels import label, progress_of
from workflows.leasing import OVER_BUDGET, announce, own_request
from workflows.outer_step import TRIPPED
from workflows.overlap import play_overlapping
from workflows.steps import Steps


@workflow.defn
class OuterLoop:
    def __init__(self) -> None:
        self._pausing = self._cancelling = False
        self._working: asyncio.Task[Any] | None = None
        self._steps = Steps(lambda: self._pausing)

    @workflow.run
    async def run(self, settings: Any = None, *surplus: Any) -> RunSummary:
        """`settings` is any part of a run's config, as a JSON object."""
        if surplus:
            raise ApplicationError("give one --input, with all of the settings", type="BadInput")
        try:
            plan = await _open(settings)
        except (ActivityError, asyncio.CancelledError):
            # Cancelled between two steps, when the run counts as running and may have pods.
            if workflow.patched("early-cancels-count"):
                plan = await _open(settings)
                await _end(plan, RunEnding(run=plan.ref, state="cancelled"))
            raise
        label(plan, {RUN: plan.name, STEP: plan.steps_done})
        try:
            finished = await self._advance(plan)
        except WorkflowAlreadyStartedError:
            # The run itself is sound, so its state stays as it is.
            raise ApplicationError(f"another workflow is already running {plan.name!r}") from None
        except (FailureError, asyncio.CancelledError) as error:
            if workflow.cancellation_reason() is not None:
                await _end(plan, RunEnding(run=plan.ref, state="cancelled"))
                raise
            if self._cancelling:
                return await _end(plan, RunEnding(run=plan.ref, state="cancelled"))
            if (tripped := failed_with(error, TRIPPED)) or failed_with(error, OVER_BUDGET):
                cause = root_cause(error)
                pause = RunEnding(run=plan.ref, state="paused", error=cause, breaker=tripped)
                return await _end(plan, pause)
            await _end(plan, RunEnding(run=plan.ref, state="failed", error=root_cause(error)))
            raise ApplicationError(root_cause(error), type="RunFailed") from error
        if finished:
            return await _end(plan, RunEnding(run=plan.ref, state="finished"))
        workflow.continue_as_new({"name": plan.name, "uid": plan.uid})

    @workflow.signal
    def pause(self, *_: Any) -> None:
        """Turns and jobs under way finish, the pods go, and the workflow waits for `resume`."""
        self._pausing = True

    @workflow.signal
    def resume(self, *_: Any) -> None:
        self._pausing = False

    @workflow.signal
    def cancel(self, *_: Any) -> None:
        """As Temporal's own cancellation, except that the workflow completes."""
        if self._working and not self._cancelling:
            self._working.cancel()
        self._cancelling = True

    @workflow.query
    def stopping(self) -> bool:
        """An answer also shows that a worker is there to act on the signals."""
        return self._pausing or self._cancelling

    async def _advance(self, plan: RunPlan) -> bool:
        """Whether the run is finished. A signal that comes up to its last moment takes effect."""
        self._working, finished = asyncio.current_task(), plan.steps_done >= plan.steps
        try:
            if self._cancelling:
                raise asyncio.CancelledError
            workflow.set_current_details(progress_of(plan))
            if plan.steps_done == 0 and plan.announces and not plan.runpod:
                # Free, so they need not wait to see whether the agent's model loads.
                await announce(plan, ExpectedJobs(buyer=own_request(plan), jobs=plan.step_size))
            if plan.steps_done == 0 or plan.head_will_expire:
                await call(UpdateActivities.initialise_agent, plan.ref, "update", plan.retry)
            if plan.tripped:
                raise ApplicationError(plan.tripped, type=TRIPPED)
            if plan.overlap and not finished:
                await self._overlap(plan)
            elif not finished or plan.held_out_left:
                finished &= await self._play_step(plan)
            if self._pausing and not finished:
                await self._rest(plan)
            self._stop_if_cancelled()
            return finished
        finally:
            self._working = None

    def _stop_if_cancelled(self) -> None:
        """The SDK drops a cancellation if what it interrupts gives a result all the same."""
        cancelled = self._cancelling or workflow.cancellation_reason() is not None
        if cancelled and workflow.patched("late-cancels-count"):
            raise asyncio.CancelledError

    async def _rest(self, plan: RunPlan) -> None:
        await _end(plan, RunEnding(run=plan.ref, state="paused", by_user=True))
        self._stop_if_cancelled()
        workflow.set_current_details("Paused. The signal `resume` goes on.")
        await workflow.wait_condition(lambda: not self._pausing)

    async def _overlap(self, plan: RunPlan) -> None:
        """When money runs short, what is left goes to finishing the older step alone."""
        self._stop_if_cancelled()
        try:
            if not self._pausing:
                await play_overlapping(self._steps, plan, self._stop_if_cancelled)
        except ChildWorkflowError as error:
            if not failed_with(error, OVER_BUDGET):
                raise
            await _release_pods(plan)
            plan = await call(Bookkeeping.review_run, plan, "trainsmith", plan.retry)
            await self._play_step(plan, thrifty=True)

    async def _play_step(self, plan: RunPlan, thrifty: bool = False) -> bool:
        """False if a pause cut it short.

        Work may be refused only because other work has reserved the money, which then comes back.
        So the cap counts as reached only when a try that began with no pod gets nothing done.
        """
        step, done = plan.steps_done, None
        while not self._pausing:
            self._stop_if_cancelled()
            try:
                child = await self._steps.start(plan, step, thrifty=thrifty)
                return not (await self._steps.end_of(child)).halted
            except ChildWorkflowError as error:
                if not failed_with(error, OVER_BUDGET):
                    raise
                await _release_pods(plan)
                ref, before = StepRef(run=plan.ref, step=step), done
                done = await call(Bookkeeping.count_work, ref, "trainsmith", plan.retry)
                if done == before:
                    raise
                thrifty = True
        return False


async def _open(settings: Any) -> RunPlan:
    opening = RunOpening(settings=settings, first_execution=workflow.info().first_execution_run_id)
    try:
        return await call(Bookkeeping.open_run, opening, "trainsmith", RetryConfig())
    except ActivityError as error:
        if is_cancelled_exception(error):
            raise
        raise ApplicationError(root_cause(error), type="BadInput") from None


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
            await call(RentalActivities.release_pods, plan.ref, "pool", plan.retry)
        except ActivityError as error:
            if is_cancelled_exception(error):
                raise
            workflow.logger.error("pods are left: %s", root_cause(error))
