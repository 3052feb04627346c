"""A workflow that does nothing but hold a lease."""

from datetime import timedelta

from temporalio import workflow

from trainsmith.runs.messages import Lease, LeaseAnswer, RunPlan
from workflows.leasing import GRANT_SIGNAL, Leases


@workflow.defn(sandboxed=False)
class Borrower:
    @workflow.init
    def __init__(self, plan: RunPlan, size: float, rank: float) -> None:
        self._leases = Leases(plan, rank)

    @workflow.run
    async def run(self, plan: RunPlan, size: float, rank: float) -> None:
        async def use(lease: Lease) -> None:
            await workflow.execute_activity(
                "use_pod", lease, start_to_close_timeout=timedelta(minutes=5)
            )

        await self._leases.on_a_pod(use, size)

    @workflow.signal(name=GRANT_SIGNAL)
    def lease_answered(self, answer: LeaseAnswer) -> None:
        self._leases.answered(answer)
