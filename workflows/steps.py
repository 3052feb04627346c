"""A run's side of its steps: it starts them, and passes a pause on to them."""

import asyncio
from collections.abc import Callable

from temporalio import workflow

from trainsmith.runs.messages import RunPlan, StepInput, StepSummary, step_workflow_id
from workflows.calls import being_discarded
from workflows.labels import labels_at_start
from workflows.leasing import halt
from workflows.outer_step import OuterStep

Step = workflow.ChildWorkflowHandle[OuterStep, StepSummary]


class Steps:
    def __init__(self, pausing: Callable[[], bool]) -> None:
        self.pausing = pausing
        self._passing_on: dict[str, asyncio.Task[None]] = {}

    async def start(
        self, plan: RunPlan, step: int, behind: bool = False, thrifty: bool = False
    ) -> Step:
        async def pass_on_a_pause() -> None:
            await workflow.wait_condition(self.pausing)
            workflow.set_current_details("Pausing, once the turns and jobs under way have ended.")
            await halt(child.id)

        child = await workflow.start_child_workflow(
            OuterStep.run,
            StepInput(plan=plan, step=step, behind=behind, thrifty=thrifty),
            id=step_workflow_id(plan.name, step),
            search_attributes=labels_at_start(plan, step),
            static_summary=f"step {step}",
        )
        self._passing_on[child.id] = asyncio.create_task(pass_on_a_pause())
        return child

    async def end_of(self, child: Step) -> StepSummary:
        try:
            return await child
        finally:
            if not being_discarded() and (passing_on := self._passing_on.pop(child.id, None)):
                passing_on.cancel()
