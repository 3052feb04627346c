"""How a run starts its steps: one after another, or two at a time if they overlap."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError, is_cancelled_exception

from activities.bookkeeping import Bookkeeping
from trainsmith.runs.messages import RunPlan, StepInput, StepSummary, step_workflow_id
from workflows.calls import being_discarded, call
from workflows.labels import labels_at_start, show_progress
from workflows.leasing import halt, tell
from workflows.outer_step import FOLLOW_SIGNAL, OuterStep

Step = workflow.ChildWorkflowHandle[OuterStep, StepSummary]
# A workflow cannot hand its children on as it continues as new, so the overlap ends this often.
STEPS_PER_EXECUTION = 50


class Steps:
    """Starts a run's steps as child workflows, and halts them when `pausing` turns true."""

    def __init__(self, pausing: Callable[[], bool]) -> None:
        self.pausing = pausing
        self._passing_on: dict[str, asyncio.Task[None]] = {}

    async def start(
        self, plan: RunPlan, step: int, behind: bool = False, boot_ahead: bool = True
    ) -> Step:
        """Start a step. See `StepInput` for the options."""

        async def pass_on_a_pause() -> None:
            await workflow.wait_condition(self.pausing)
            workflow.set_current_details("Pausing, once the turns and jobs under way have ended.")
            await halt(child.id)

        child = await workflow.start_child_workflow(
            OuterStep.run,
            StepInput(plan=plan, step=step, behind=behind, boot_ahead=boot_ahead),
            id=step_workflow_id(plan.name, step),
            search_attributes=labels_at_start(plan, step),
            static_summary=f"step {step}",
        )
        self._passing_on[child.id] = asyncio.create_task(pass_on_a_pause())
        return child

    async def end_of(self, child: Step) -> StepSummary:
        """Wait for a step to end."""
        try:
            return await child
        finally:
            if not being_discarded() and (passing_on := self._passing_on.pop(child.id, None)):
                passing_on.cancel()


async def play_overlapping(steps: Steps, plan: RunPlan, check: Callable[[], None]) -> None:
    """Play steps two at a time, so that the next one's jobs fill the pods while this one ends.

    It returns when it is time to open the run again, or `check` raises. No step is left running.
    """
    first, current = plan, await steps.start(plan, plan.steps_done)
    while True:
        step, following = plan.steps_done + 1, None
        in_reach = step < min(plan.steps, first.steps_done + STEPS_PER_EXECUTION)
        # With changed settings a run has another pool, which deletes the pods of the first.
        same_pool = plan.pool_id == first.pool_id
        try:
            check()
            if in_reach and same_pool and not (current.done() or steps.pausing()):
                following = await steps.start(plan, step, behind=True)
            check()
            closed = not (await steps.end_of(current)).halted
            check()
            if not closed or following is None:
                return
            plan = await call(Bookkeeping.review_run, plan, "trainsmith", plan.retry)
            # A run that was reset to an earlier step finds that more are done.
            if plan.tripped or plan.steps_done != step or step >= plan.steps:
                return
            await tell(following.id, FOLLOW_SIGNAL)
            current, following = following, None
        except BaseException as error:
            if not being_discarded():
                for child in (current, following) if is_cancelled_exception(error) else ():
                    if child:
                        child.cancel()
                await _stop(steps, current)
            raise
        finally:
            if following and not being_discarded():
                await _stop(steps, following)
        show_progress(plan)


async def _stop(steps: Steps, child: Step) -> None:
    """Halt a step and wait for it. Its failure is ignored, as a later try would meet it again."""
    if not child.done():
        await halt(child.id)
    with suppress(ChildWorkflowError, asyncio.CancelledError):
        await steps.end_of(child)
