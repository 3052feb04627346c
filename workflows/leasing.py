"""A workflow's side of a lease: ask, wait, renew while working, and give the pod back."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from activities.pool import PoolActivities
from activities.rentals import RentalActivities
from trainsmith.runs.messages import (
    Announcement,
    ExpectedJobs,
    JobPlan,
    Lease,
    LeaseAnswer,
    LeasedRun,
    LeaseRequest,
    LeaseReturn,
    PoolCall,
    RunPlan,
)
from workflows.calls import UNATTENDED, being_discarded, call, failed_with, root_cause

GRANT_SIGNAL, HALT_SIGNAL = "lease_answered", "halt"
NO_POD, OVER_BUDGET = "NoPod", "OverBudget"
# A job that breaks pod after pod is paid for each time.
_MOST_BROKEN_PODS = 2
_RENEWALS_PER_LEASE = 3
_ANY_JOB = JobPlan()


async def tell(workflow_id: str, signal: str, *arguments: object) -> None:
    # It may have ended meanwhile. A pool that has ended has no lease to renew or to take back.
    with suppress(ApplicationError):
        await workflow.get_external_workflow_handle(workflow_id).signal(signal, args=arguments)


async def halt(workflow_id: str) -> None:
    await tell(workflow_id, HALT_SIGNAL)


async def tell_pool(plan: RunPlan, signal: str, argument: object) -> None:
    await tell(plan.pool_id, signal, argument)


async def announce(plan: RunPlan, outlook: ExpectedJobs) -> None:
    told = Announcement(plan=plan, outlook=outlook)
    await call(PoolActivities.announce_jobs, told, "pool", plan.retry, summary="jobs to come")


def own_request(
    plan: RunPlan, ticket: str = "", rank: float = 0, size: float = 0, key: str = ""
) -> LeaseRequest:
    info = workflow.info()
    asker = {"workflow_id": info.workflow_id, "run_id": info.run_id, "run": plan.ref}
    return LeaseRequest(ticket=ticket, rank=rank, size=size, key=key, **asker)


class Halted(Exception):
    """The workflow was told to begin no more paid work."""


class Leases:
    """Signals, not updates, because Temporal allows only ten updates in flight."""

    def __init__(self, plan: RunPlan, rerun: bool = False) -> None:
        self._plan, self._rerun = plan, rerun
        self._answers: dict[str, LeaseAnswer] = {}
        self.halted = False

    def answered(self, answer: LeaseAnswer) -> None:
        if answer.lease or answer.shared or answer.error is not None:
            self._answers[answer.ticket] = answer

    async def on_a_pod(
        self, work: Callable[[Lease], Awaitable[None]], job: JobPlan = _ANY_JOB, rank: float = 0
    ) -> None:
        """Do `work` under one lease, unless a twin does it. If the pod is lost, take another."""
        # After a crash, every pod that the pool remembers may turn out to be gone.
        broken, tries_left = 0, self._plan.retry.attempts + self._plan.compute.pods
        while True:
            ticket, pod_lost, done = str(workflow.uuid4()), False, False
            # A rerun may store its work as a revision, where no twin would find it.
            request = own_request(
                self._plan, ticket, rank, job.size, "" if self._rerun else job.key
            )
            try:
                if lease := await self._wait_for(request):
                    await self._hold(ticket, lease, work)
                    done = True
                return
            except (ActivityError, ApplicationError) as error:
                if failed_with(error, UNATTENDED):
                    # Asking again waits for the run's owner, and keeps no pod from other runs.
                    continue
                tries_left -= 1
                broken += (broke := failed_with(error, "PodBroken"))
                pod_lost = broke or failed_with(error, "PodLost")
                if not (pod_lost and tries_left) or broken == _MOST_BROKEN_PODS:
                    raise
                workflow.logger.warning("pod lost: %s", root_cause(error))
            finally:
                if not being_discarded():
                    returned = LeaseReturn(ticket=ticket, pod_lost=pod_lost, done=done)
                    await tell_pool(self._plan, "release", returned)

    async def _wait_for(self, request: LeaseRequest) -> Lease | None:
        """None if a twin has done the work."""
        plan, ticket = self._plan, request.ticket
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
        if answer.unattended:
            raise ApplicationError(str(answer.error), type=UNATTENDED)
        if answer.over_budget:
            raise ApplicationError(str(answer.error), type=OVER_BUDGET)
        if answer.lease is None and not answer.shared:
            raise ApplicationError(f"no pod could be started: {answer.error}", type=NO_POD)
        return answer.lease

    async def _hold(
        self, ticket: str, lease: Lease, work: Callable[[Lease], Awaitable[None]]
    ) -> None:
        async def renew() -> None:
            while True:
                seconds = self._plan.compute.lease_seconds / _RENEWALS_PER_LEASE
                await workflow.sleep(seconds, summary="renew the lease")
                await tell_pool(self._plan, "renew", ticket)

        renewing = asyncio.create_task(renew())
        try:
            if self._plan.runpod:
                ref = LeasedRun(run=self._plan.ref, lease=lease)
                await call(
                    RentalActivities.fund_lease,
                    ref,
                    "pool",
                    self._plan.retry,
                    summary="reserve money",
                    await_owner=False,
                )
            await work(lease)
        finally:
            renewing.cancel()
