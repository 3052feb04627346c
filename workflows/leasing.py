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
    Lease,
    LeaseAnswer,
    LeasedRun,
    LeaseRequest,
    LeaseReturn,
    PoolCall,
    RunPlan,
    step_workflow_id,
)
from workflows.calls import (
    NO_POD,
    OVER_BUDGET,
    UNATTENDED,
    being_discarded,
    call,
    failed_with,
    root_cause,
)

GRANT_SIGNAL, HALT_SIGNAL = "lease_answered", "halt"
# A job that breaks pod after pod is paid for each time.
_MOST_BROKEN_PODS = 2
_RENEWALS_PER_LEASE = 3


async def tell(workflow_id: str, signal: str, *arguments: object) -> None:
    """Signal another workflow, unless it has ended. A pool that has ended holds no lease."""
    with suppress(ApplicationError):
        await workflow.get_external_workflow_handle(workflow_id).signal(signal, args=arguments)


async def halt(workflow_id: str) -> None:
    """Tell a step or an episode to begin no more paid work."""
    await tell(workflow_id, HALT_SIGNAL)


async def _tell_pool(plan: RunPlan, signal: str, argument: object) -> None:
    await tell(plan.pool_id, signal, argument)


class Halted(Exception):
    """The workflow was told to begin no more paid work."""


class Leases:
    """All that one workflow says to the pool. The lowest `rank` is served first.

    It uses signals and not updates, because Temporal allows only ten updates in flight.
    """

    def __init__(self, plan: RunPlan, rank: float = 0, rerun: bool = False) -> None:
        self._plan, self._rank, self._rerun = plan, rank, rerun
        self._answers: dict[str, LeaseAnswer] = {}
        self._announced: ExpectedJobs | None = None
        self.halted = False

    async def announce(self, step: int, jobs: int, boot_ahead: bool = True) -> None:
        """Tell the pool how many jobs a step may bring, so that pods boot in the meantime."""
        plan, step_id = self._plan, step_workflow_id(self._plan.name, step)
        if plan.announces and jobs:
            buyer = self._request()
            expected = ExpectedJobs(step=step_id, buyer=buyer, jobs=jobs, boot_ahead=boot_ahead)
            told = Announcement(plan=plan, expected=expected)
            await call(PoolActivities.announce_jobs, told, "pool", plan.retry, "jobs to come")
            # Only now, or a withdrawal could overtake it.
            self._announced = expected

    async def withdraw(self) -> None:
        """Take back the announcement, so that no more pods are booted or kept for the step."""
        if expected := self._announced:
            self._announced = None
            await _tell_pool(self._plan, "announce", expected.model_copy(update={"jobs": 0}))

    async def stop_booting_ahead(self) -> None:
        """Have the pool keep its pods for the step's jobs, but boot none before a job asks."""
        if self._announced and self._announced.boot_ahead:
            self._announced = self._announced.model_copy(update={"boot_ahead": False})
            await _tell_pool(self._plan, "announce", self._announced)

    async def need_no_pod(self) -> None:
        """Tell the pool to keep no rented pod for this episode. A local pod is kept anyway."""
        if self._plan.announces and self._plan.runpod:
            await _tell_pool(self._plan, "need_no_pod", self._request())

    def answered(self, answer: LeaseAnswer) -> None:
        """Take in the pool's answer. An empty one only tested that this workflow is alive."""
        if answer.lease or answer.error is not None:
            self._answers[answer.ticket] = answer

    async def on_a_pod(
        self,
        work: Callable[[Lease], Awaitable[None]],
        size: float = 0,
        rank: float | None = None,
        again: bool = False,
    ) -> None:
        """Do `work` under one lease. If the pod is lost, do it again on another.

        With `again`, the pool goes on expecting this workflow, and so keeps a pod warm for it.
        """
        # After a crash, every pod that the pool remembers may turn out to be gone.
        broken, tries_left = 0, self._plan.retry.attempts + self._plan.compute.pods
        while True:
            ticket, pod_lost = str(workflow.uuid4()), False
            try:
                lease = await self._wait_for(self._request(ticket, size, rank, again))
                return await self._hold(ticket, lease, work)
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
                    returned = LeaseReturn(ticket=ticket, pod_lost=pod_lost)
                    await _tell_pool(self._plan, "release", returned)

    def _request(
        self, ticket: str = "", size: float = 0, rank: float | None = None, again: bool = False
    ) -> LeaseRequest:
        info = workflow.info()
        asker = {"workflow_id": info.workflow_id, "run_id": info.run_id, "run": self._plan.ref}
        rank = self._rank if rank is None else rank
        return LeaseRequest(ticket=ticket, rank=rank, size=size, again=again, **asker)

    async def _wait_for(self, request: LeaseRequest) -> Lease:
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
                await _tell_pool(self._plan, "renew", ticket)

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
