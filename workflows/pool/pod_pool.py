"""Keeps pods warm and leases each to one holder at a time. It ends when it has no pod left."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from activities.pool import PoolActivities
from activities.rentals import RentalActivities
from trainsmith.runs.messages import (
    BootFailures,
    ExpectedJobs,
    Lease,
    LeaseAnswer,
    LeaseRequest,
    LeaseReturn,
    PodRef,
    PooledPod,
    PoolPods,
    PoolState,
)
from workflows.calls import SUPERSEDED, UNATTENDED, call, failed_with, root_cause
from workflows.leasing import GRANT_SIGNAL
from workflows.pool.alarm import Alarm
from workflows.pool.backoff import Backoff
from workflows.pool.demand import Demand

# Temporal warns at 10,240 events, and a restarted worker must replay them all.
_EVENTS_PER_RUN = 2000


@workflow.defn
class PodPool:
    """Boots pods, leases them to episodes and baselines, and deletes them.

    With the `planned` schedule, pods boot as a step opens, the oldest step's longest job goes
    first, and a rented pod is deleted once no job of an open step is left for it. With
    `first-come`, a pod boots only for a job that waits, and stays for `compute.idle_seconds`.
    """

    @workflow.init
    def __init__(self, state: PoolState) -> None:
        self._compute, self._retry = state.compute, state.retry
        self._pods = {pod.name: pod for pod in state.pods}
        self._waiting = {request.ticket: request for request in state.waiting}
        self._runpod, self._backoff = state.runpod, Backoff(state)
        # The name of each booting pod, and the run that pays for it.
        self._booting: dict[str, str] = {}
        self._deleting: set[str] = set()
        self._next_check: float | None = 0.0 if state.runpod else None
        self._tasks: list[asyncio.Task[object]] = []
        self._changed = False
        self._demand = Demand(state.open_steps, state.compute.pods)
        self._alarm = Alarm(self._wake)

    @workflow.run
    async def run(self, state: PoolState) -> None:
        """Serve requests until there is no pod and no work left."""
        while True:
            self._changed = False
            self._tasks = [task for task in self._tasks if not task.done()]
            if not self._tasks:
                if not self._has_work():
                    return
                if workflow.info().get_current_history_length() > _EVENTS_PER_RUN:
                    workflow.continue_as_new(self.state())
            self._end_what_is_due()
            self._reconcile_when_due()
            self._grant()
            self._delete_unneeded()
            self._boot_for_waiting()
            self._boot_ahead()
            leased = self._leased()
            workflow.set_current_details(
                f"{leased} leased, {len(self._pods) - leased} idle, {len(self._booting)} booting; "
                f"{len(self._waiting)} waiting"
            )
            await self._wait_for_change()

    @workflow.signal
    def announce(self, expected: ExpectedJobs) -> None:
        """Learn how many jobs a step may bring."""
        self._demand.expect(expected)
        self._changed = True

    @workflow.signal
    def need_no_pod(self, episode: LeaseRequest) -> None:
        """Learn that an announced episode will ask for no pod."""
        self._demand.heard_from(episode)
        self._changed = True

    @workflow.signal
    def request(self, request: LeaseRequest) -> None:
        """Queue a request for a pod. One that already holds a pod is answered again."""
        if pod := self._held_by(request.ticket):
            self._change(pod, holder=request)
            self._in_background(self._answer_with(pod.name, pod.lease_number, request))
        else:
            self._waiting[request.ticket] = request
            self._demand.heard_from(request)
            self._changed = True

    @workflow.signal
    def renew(self, ticket: str) -> None:
        """Extend a lease by `compute.lease_seconds`."""
        if pod := self._held_by(ticket):
            self._change(pod, due=workflow.time() + self._compute.lease_seconds, overdue=False)

    @workflow.signal
    def release(self, returned: LeaseReturn) -> None:
        """Take back a lease or drop a request. A lease that has run out changes nothing."""
        self._waiting.pop(returned.ticket, None)
        self._changed = True
        if pod := self._held_by(returned.ticket):
            if returned.pod_lost:
                self._delete(pod.name)
            else:
                self._free(pod)

    @workflow.signal
    def lost(self, names: list[str]) -> None:
        """Drop pods that are known to be dead, and boot the ones that their holders will need."""
        self._changed = True
        for name in names:
            if pod := self._pods.get(name):
                self._delete(name)
                if pod.holder:
                    self._boot_for(pod.holder)

    @workflow.query
    def state(self) -> PoolState:
        """Return the pods, the queue and all else that survives continue-as-new."""
        return PoolState(
            compute=self._compute,
            retry=self._retry,
            pods=list(self._pods.values()),
            waiting=list(self._waiting.values()),
            runpod=self._runpod,
            boot_failures=self._backoff.failures,
            open_steps=self._demand.steps,
        )

    def _has_work(self) -> bool:
        # A new pool would not know of the jobs to come, and would delete each pod after one job.
        expected = self._demand.jobs_to_come if self._runpod else self._demand.will_boot
        return bool(self._pods or self._waiting or expected)

    def _end_what_is_due(self) -> None:
        now = workflow.time()
        for pod in [pod for pod in self._pods.values() if pod.due <= now]:
            if pod.holder is None:
                if not self._waiting:
                    self._delete(pod.name)
                    # Or a run whose agent has stalled would buy idle pods again.
                    self._demand.stop_booting()
            elif pod.overdue:
                self._free(pod)
            else:
                # If everything was down, the holder has had no chance to renew until now.
                self._change(pod, due=now + self._compute.lease_seconds / 2, overdue=True)

    def _idle(self) -> list[PooledPod]:
        return [pod for pod in self._pods.values() if pod.holder is None]

    def _leased(self) -> int:
        return len(self._pods) - len(self._idle())

    def _grant(self) -> None:
        ready = list(self._waiting.values())
        if self._compute.schedule == "planned":
            ready.sort(key=lambda request: (request.rank, -request.size))
        for pod, request in zip(self._idle(), ready, strict=False):
            del self._waiting[request.ticket]
            due, number = workflow.time() + self._compute.lease_seconds, pod.lease_number + 1
            self._change(pod, holder=request, due=due, lease_number=number)
            self._in_background(self._answer_with(pod.name, number, request))

    def _boot_for_waiting(self) -> None:
        booting = len(self._booting)
        if (cause := self._backoff.failures.stopped_by) and not self._pods and not booting:
            self._refuse(list(self._waiting.values()), cause)
            self._backoff.failures = BootFailures()
        elif not (self._waiting or self._demand.jobs_to_come or self._leased()):
            # The next to ask may be a resume that has brought a new key.
            self._backoff.allow_another_try()
        for request in list(self._waiting.values())[booting:][: self._room()]:
            self._boot_for(request)

    def _room(self) -> int:
        pods, booting = len(self._pods), len(self._booting)
        room = self._compute.pods - pods - booting - len(self._deleting)
        return max(0, min(room, self._backoff.allowed(pods, booting)))

    def _boot_ahead(self) -> None:
        """Boot pods for the jobs that open steps are still writing."""
        # A baseline has no size, and mostly leaves its pod before the jobs ask.
        holders = (pod.holder for pod in self._pods.values() if pod.holder)
        taken = sum(user.size > 0 for user in (*self._waiting.values(), *holders))
        spare = len(self._pods) + len(self._booting) - taken
        for buyer in self._demand.take_boots(spare, self._room()):
            self._boot_for(buyer)

    def _delete_unneeded(self) -> None:
        """Delete the idle rented pods for which no job is left to come. Local ones cost nothing."""
        if self._runpod and self._compute.schedule == "planned":
            for pod in self._idle()[self._demand.jobs_to_come :]:
                self._delete(pod.name)

    def _boot_for(self, request: LeaseRequest) -> None:
        name = f"pod-{workflow.uuid4().hex[:10]}"
        self._booting[name] = request.run
        self._in_background(self._boot(name, request))

    def _reconcile_when_due(self) -> None:
        if self._runpod and self._next_check is not None and workflow.time() >= self._next_check:
            self._next_check, pool = None, workflow.info().workflow_id
            self._in_background(
                self._reconcile(PoolPods(pool=pool, runpod=self._runpod, pods=list(self._pods)))
            )

    async def _wait_for_change(self) -> None:
        times = [*(pod.due for pod in self._pods.values()), self._next_check]
        self._alarm.ring_by(min((time for time in times if time is not None), default=None))
        await workflow.wait_condition(lambda: self._changed)

    async def _boot(self, name: str, request: LeaseRequest) -> None:
        # A terminated workflow withdraws no request, and nothing is to be bought for it.
        if self._runpod and not await self._answer(request, LeaseAnswer(ticket=request.ticket)):
            del self._booting[name]
            return
        pool = workflow.info().first_execution_run_id
        ref = PodRef(
            name=name, compute=self._compute, payer=request.run, pool=pool, user=request.workflow_id
        )
        try:
            await call(
                PoolActivities.boot_pod, ref, "pool", self._retry, summary=name, await_owner=False
            )
        except ActivityError as error:
            del self._booting[name]
            self._delete(name)
            if (unattended := failed_with(error, UNATTENDED)) or failed_with(error, SUPERSEDED):
                # It is that run's trouble, so the others need not back off.
                self._demand.forget(lambda buyer: buyer.run == request.run)
                asked = [request] if request.ticket in self._waiting else []
                self._refuse(asked, root_cause(error), unattended=unattended)
                return
            self._backoff.failed(error)
            self._demand.stop_booting()
            if failed_with(error, "OverBudget"):
                self._refuse_unless_run_has_pods(request.run, root_cause(error))
            elif not (self._runpod or self._pods or self._booting):
                self._refuse(list(self._waiting.values()), root_cause(error))
        else:
            del self._booting[name]
            self._backoff.succeeded()
            self._free(PooledPod(name=name, due=0))

    def _refuse_unless_run_has_pods(self, run: str, cause: str) -> None:
        """Deal with a run that can afford no more pods. It waits for those that it has, if any."""
        waiting = [request for request in self._waiting.values() if request.run == run]
        holders = (pod.holder.run for pod in self._pods.values() if pod.holder)
        if run not in (*holders, *self._booting.values()):
            self._refuse(waiting, cause, over_budget=True)
            return
        # To the back, so that the next pod is bought for a run that can pay.
        for request in waiting:
            self._waiting[request.ticket] = self._waiting.pop(request.ticket)

    def _refuse(self, requests: list[LeaseRequest], cause: str, **why: bool) -> None:
        for request in requests:
            del self._waiting[request.ticket]
            answer = LeaseAnswer(ticket=request.ticket, error=cause).model_copy(update=why)
            self._in_background(self._answer(request, answer))

    async def _reconcile(self, asked: PoolPods) -> None:
        try:
            found = await call(RentalActivities.reconcile_pods, asked, "pool", self._retry)
        except ActivityError as error:
            workflow.logger.error("the pods were not checked: %s", root_cause(error))
        else:
            # Left by a delete that failed, or by a pool of this name that was terminated.
            known = {*self._pods, *self._booting, *self._deleting}
            orphans = [name for name in found.recorded if name not in known]
            for name in [name for name in found.gone if name in self._pods] + orphans:
                self._delete(name)
        await self._forget_terminated_steps()
        self._next_check = workflow.time() + asked.runpod.poll_seconds

    async def _forget_terminated_steps(self) -> None:
        """Such a step takes back no announcement, and the pool would wait for its jobs."""
        if self._pods and not self._idle():
            return
        buyers = [step.expected.buyer for step in self._demand.steps]
        ended = [each for each in buyers if not await self._answer(each, LeaseAnswer(ticket=""))]
        self._demand.forget(ended.__contains__)

    def _delete(self, name: str) -> None:
        async def delete() -> None:
            # A rented pod stays in the ledger until it is gone, so the next check or the reaper
            # tries again. Any other would be forgotten, so it is tried without end.
            retry = self._retry.model_copy(update={"attempts": 2 if self._runpod else 0})
            ref = PodRef(name=name, compute=self._compute)
            try:
                await call(PoolActivities.delete_pod, ref, "pool", retry, summary=name)
            except ActivityError as error:
                workflow.logger.error("%s was not deleted: %s", name, root_cause(error))
            self._deleting.remove(name)

        self._pods.pop(name, None)
        self._deleting.add(name)
        self._in_background(delete())

    async def _answer_with(self, pod: str, number: int, request: LeaseRequest) -> None:
        lease = Lease(pod=pod, number=number, holder=request.run_id)
        await self._answer(request, LeaseAnswer(ticket=request.ticket, lease=lease))

    async def _answer(self, request: LeaseRequest, answer: LeaseAnswer) -> bool:
        """Signal the workflow that asked. Return False if it has ended."""
        holder = workflow.get_external_workflow_handle(request.workflow_id, run_id=request.run_id)
        try:
            await holder.signal(GRANT_SIGNAL, answer)
        except ApplicationError:
            self.release(LeaseReturn(ticket=request.ticket))
            return False
        return True

    def _in_background(self, task: Coroutine[Any, Any, object]) -> None:
        self._tasks.append(asyncio.create_task(task))
        self._tasks[-1].add_done_callback(self._wake)

    def _wake(self, _: object = None) -> None:
        self._changed = True

    def _held_by(self, ticket: str) -> PooledPod | None:
        return next(
            (p for p in self._pods.values() if p.holder and p.holder.ticket == ticket), None
        )

    def _free(self, pod: PooledPod) -> None:
        due = workflow.time() + self._compute.idle_seconds
        self._change(pod, holder=None, due=due, overdue=False)

    def _change(self, pod: PooledPod, **fields: object) -> None:
        self._pods[pod.name] = pod.model_copy(update=fields)
