"""Steps played two at a time, so that the next one's jobs fill the pods while this one ends."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError, is_cancelled_exception

from activities.attributes import STEP
from activities.bookkeeping import Bookkeeping
from trainsmith.runs.messages import RunPlan
from workflows.calls import being_discarded, call
from workflows.labels import label, progress_of
from workflows.leasing import halt, tell
from workflows.outer_step import FOLLOW_SIGNAL
from workflows.steps import Step, Steps

# A workflow cannot hand its children on as it continues as new, so the pods drain this often.
STEPS_PER_EXECUTION = 50


async def play_overlapping(steps: Steps, plan: RunPlan, check: Callable[[], None]) -> None:
    """Until it is time to open the run again, or `check` raises. No step is left running."""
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
        label(plan, {STEP: plan.steps_done})
        workflow.set_current_details(progress_of(plan))


async def _stop(steps: Steps, child: Step) -> None:
    """Its turns and jobs under way finish, as they are paid for. A fault would show again later."""
    if not child.done():
        await halt(child.id)
    with suppress(ChildWorkflowError, asyncio.CancelledError):
        await steps.end_of(child)
