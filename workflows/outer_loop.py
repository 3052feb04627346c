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

from activities.bookkeeping import Bookkeeping
from activities.rentals import RentalActivities
from activities.update import UpdateActivities
from trainsmith.runs.messages import (
    RetryConfig,
    RunEnding,
    RunOpening,
    RunPlan,
    RunSummary,
    StepRef,
)
from workflows.calls import OVER_BUDGET, TRIPPED, being_discarded, call, failed_with, root_cause
from workflows.labels import show_progress
from workflows.leasing import Leases
from workflows.steps import Steps, play_overlapping


@workflow.defn
class OuterLoop:
    """Drives one run: it plays the steps in turn, and records how the run ends."""

    def __init__(self) -> None:
        self._pausing = self._cancelling = False
        self._working: asyncio.Task[Any] | None = None
        self._steps = Steps(lambda: self._pausing)

    @workflow.run
    async def run(self, settings: Any = None, *surplus: Any) -> RunSummary:
        """Create or resume the run. `settings` is any part of its config, as a JSON object."""
        if surplus:
            raise ApplicationError("give one --input, with all of the settings", type="BadInput")
        try:
            plan = await _open(settings)
        except (ActivityError, asyncio.CancelledError):
            # Cancelled between two steps, when the run counts as running and may have pods.
            plan = await _open(settings)
            await _end(plan, RunEnding(run=plan.ref, state="cancelled"))
            raise
        show_progress(plan)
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
        """Finish the turns and jobs under way, give up the pods, and wait for `resume`."""
        self._pausing = True

    @workflow.signal
    def resume(self, *_: Any) -> None:
        """Go on after `pause`."""
        self._pausing = False

    @workflow.signal
    def cancel(self, *_: Any) -> None:
        """Stop the run as Temporal's own cancellation does, but let the workflow complete."""
        if self._working and not self._cancelling:
            self._working.cancel()
        self._cancelling = True

    @workflow.query
    def stopping(self) -> bool:
        """Say whether a pause or cancel has arrived. Any answer shows that a worker is there."""
        return self._pausing or self._cancelling

    async def _advance(self, plan: RunPlan) -> bool:
        """Play the next step, or several that overlap, and return whether the run is finished."""
        self._working, finished = asyncio.current_task(), plan.steps_done >= plan.steps
        try:
            if self._cancelling:
                raise asyncio.CancelledError
            if plan.steps_done == 0 and not plan.runpod:
                # Local pods are free, so they can boot while the agent's model loads.
                await Leases(plan).announce(0, plan.step_size)
            if plan.steps_done == 0 or plan.head_will_expire:
                await call(UpdateActivities.initialise_agent, plan.ref, "update", plan.retry)
            if plan.tripped:
                raise ApplicationError(plan.tripped, type=TRIPPED)
            if plan.overlap and not finished:
                await self._overlap(plan)
            elif not finished or plan.held_out_left:
                finished &= await self._play_step(plan)
            if self._pausing and not finished:
                await self._wait_while_paused(plan)
            self._stop_if_cancelled()
            return finished
        finally:
            self._working = None

    def _stop_if_cancelled(self) -> None:
        # The SDK drops a cancellation if what it interrupts gives a result all the same.
        if self._cancelling or workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError

    async def _wait_while_paused(self, plan: RunPlan) -> None:
        await _end(plan, RunEnding(run=plan.ref, state="paused", by_user=True))
        self._stop_if_cancelled()
        workflow.set_current_details("Paused. The signal `resume` goes on.")
        await workflow.wait_condition(lambda: not self._pausing)

    async def _overlap(self, plan: RunPlan) -> None:
        """Play steps two at a time. If money runs short, finish the older step alone."""
        self._stop_if_cancelled()
        try:
            if not self._pausing:
                await play_overlapping(self._steps, plan, self._stop_if_cancelled)
        except ChildWorkflowError as error:
            if not failed_with(error, OVER_BUDGET):
                raise
            await _release_pods(plan)
            plan = await call(Bookkeeping.review_run, plan, "trainsmith", plan.retry)
            await self._play_step(plan, boot_ahead=False)

    async def _play_step(self, plan: RunPlan, boot_ahead: bool = True) -> bool:
        """Play one step. Return False if a pause cut it short.

        Reserved money counts against the cap, so a step can reach the cap before the money is
        spent. The run then deletes its pods to free their reservations, and retries the step. If
        a retry makes no progress, the run pauses.
        """
        step, done = plan.steps_done, None
        while not self._pausing:
            self._stop_if_cancelled()
            try:
                child = await self._steps.start(plan, step, boot_ahead=boot_ahead)
                return not (await self._steps.end_of(child)).halted
            except ChildWorkflowError as error:
                if not failed_with(error, OVER_BUDGET):
                    raise
                await _release_pods(plan)
                ref, before = StepRef(run=plan.ref, step=step), done
                done = await call(Bookkeeping.count_work, ref, "trainsmith", plan.retry)
                if done == before:
                    raise
                boot_ahead = False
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
