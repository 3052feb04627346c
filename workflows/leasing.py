"""A workflow's side of a lease: ask, wait, renew while working, and give the pod back."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from activities.pool import PoolActivities
from activities.rentals import RentalActivities
from trainsmith.references import (
    Lease,
    LeaseAnswer,
    LeasedRun,
    LeaseRequest,
    LeaseReturn,
    PoolCall,
    RunPlan,
)
from workflows.calls import being_discarded, call, failed_with, root_cause

GRANT_SIGNAL, HALT_SIGNAL = "lease_answered", "halt"
NO_POD, OVER_BUDGET = "NoPod", "OverBudget"
# A job that breaks pod after pod is paid for each time.
_MOST_BROKEN_PODS = 2
_RENEWALS_PER_LEASE = 3


async def halt(workflow_id: str) -> None:
    # It may have ended meanwhile.
    with suppress(ApplicationError):
        await workflow.get_external_workflow_handle(workflow_id).signal(HALT_SIGNAL)


class Halted(Exception):
    """The workflow was told to begin no more paid work."""


class Leases:
    """Signals, not updates, because Temporal allows only ten updates in flight."""

    def __init__(self, plan: RunPlan, rerun: bool = False) -> None:
        self._plan, self._rerun = plan, rerun
        self._answers: dict[str, LeaseAnswer] = {}
        self.halted = False

    def answered(self, answer: LeaseAnswer) -> None:
        if answer.lease or answer.error is not None:
            self._answers[answer.ticket] = answer

    async def on_a_pod(self, work: Callable[[Lease], Awaitable[None]]) -> None:
        """Do `work` under one lease. If the pod is lost, start again on another."""
        broken = 0
        # After a crash, every pod that the pool remembers may turn out to be gone.
        for tries_left in reversed(range(self._plan.retry.attempts + self._plan.compute.pods)):
            ticket, pod_lost = str(workflow.uuid4()), False
            try:
                return await self._hold(ticket, await self._wait_for(ticket), work)
            except ActivityError as error:
                broken += (broke := failed_with(error, "PodBroken"))
                pod_lost = broke or failed_with(error, "PodLost")
                if not (pod_lost and tries_left) or broken == _MOST_BROKEN_PODS:
                    raise
                workflow.logger.warning("pod lost: %s", root_cause(error))
            finally:
                if not being_discarded():
                    await self._tell_pool("release", LeaseReturn(ticket=ticket, pod_lost=pod_lost))

    async def _wait_for(self, ticket: str) -> Lease:
        plan, info = self._plan, workflow.info()
        request = LeaseRequest(
            ticket=ticket, workflow_id=info.workflow_id, run_id=info.run_id, run=plan.name
        )
        # Asked again now and then, in case somebody terminated the pool.
        while ticket not in self._answers and not self.halted:
            await call(
                PoolActivities.request_lease,
                PoolCall(plan=plan, request=request, rerun=self._rerun),
                "pool",
                plan.retry,
                summary="ask for a pod",
            )
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: ticket in self._answers or self.halted,
                    timeout=plan.compute.lease_seconds,
                    timeout_summary="wait for a pod",
                )
        if self.halted:
            raise Halted
        answer = self._answers[ticket]
        if answer.over_budget:
            raise ApplicationError(str(answer.error), type=OVER_BUDGET)
        if answer.lease is None:
            raise ApplicationError(f"no pod could be started: {answer.error}", type=NO_POD)
        return answer.lease

    async def _hold(
        self, ticket: str, lease: Lease, work: Callable[[Lease], Awaitable[None]]
    ) -> None:
        async def renew() -> None:
            while True:
                seconds = self._plan.compute.lease_seconds / _RENEWALS_PER_LEASE
                await workflow.sleep(seconds, summary="renew the lease")
                await self._tell_pool("renew", ticket)

        renewing = asyncio.create_task(renew())
        try:
            if self._plan.runpod:
                ref = LeasedRun(run=self._plan.name, lease=lease)
                await call(
                    RentalActivities.fund_lease,
                    ref,
                    "pool",
                    self._plan.retry,
                    summary="reserve money",
                )
            await work(lease)
        finally:
            renewing.cancel()

    async def _tell_pool(self, signal: str, argument: object) -> None:
        # A pool that is gone has no lease to renew or to take back.
        with suppress(ApplicationError):
            await workflow.get_external_workflow_handle(self._plan.pool_id).signal(signal, argument)
