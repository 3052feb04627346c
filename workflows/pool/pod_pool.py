"""Keeps pods warm and leases each to one holder at a time. It ends when it has no pod left."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from activities.pool import PoolActivities
from activities.rentals import RentalActivities
from trainsmith.runs.messages import (
    BOOTS_WORTH_WAITING,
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
from workflows.pool.alarm import SHORTEST_SECONDS, Alarm
from workflows.pool.backoff import Buying
from workflows.pool.demand import Foresight

# Temporal warns at 10,240 events, and a restarted worker must replay them all.
_EVENTS_PER_RUN = 2000


@workflow.defn
class PodPool:
    @workflow.init
    def __init__(self, state: PoolState) -> None:
        self._compute, self._retry = state.compute, state.retry
        self._pods = {pod.name: pod for pod in state.pods}
        self._waiting = {request.ticket: request for request in state.waiting}
        self._runpod, self._buying = state.runpod, Buying(state)
        # Each with the run that pays for it.
        self._booting: dict[str, str] = {}
        self._deleting: set[str] = set()
        self._next_round: float | None = 0.0 if state.runpod else None
        self._errands: list[asyncio.Task[object]] = []
        self._changed = False
        self._foresight = Foresight(state.experience, state.compute.pods)
        self._alarm = Alarm(self._wake)

    @workflow.run
    async def run(self, state: PoolState) -> None:
        while True:
            self._changed = False
            self._errands = [errand for errand in self._errands if not errand.done()]
            if not self._errands:
                if not (self._pods or self._waiting or self._foresight.will_boot(workflow.time())):
                    return
                if workflow.info().get_current_history_length() > _EVENTS_PER_RUN:
                    workflow.continue_as_new(self.state())
            self._end_what_is_due()
            self._tend_when_due()
            self._grant()
            self._boot_for_demand()
            self._prepare()
            leased = sum(pod.holder is not None for pod in self._pods.values())
            workflow.set_current_details(
                f"{leased} leased, {len(self._pods) - leased} idle, {len(self._booting)} booting; "
                f"{len(self._waiting)} waiting"
            )
            await self._wait_for_change()

    @workflow.signal
    def announce(self, outlook: ExpectedJobs) -> None:
        self._foresight.announced(outlook, workflow.time())
        self._changed = True

    @workflow.signal
    def forgo(self, request: LeaseRequest) -> None:
        """An episode that was announced needs no pod."""
        self._foresight.forgone(request, workflow.time())
        self._changed = True

    @workflow.signal
    def request(self, request: LeaseRequest) -> None:
        if pod := self._held_by(request.ticket):
            self._change(pod, holder=request)
            self._send(self._answer_with(pod.name, pod.lease_number, request))
        else:
            self._waiting[request.ticket] = request
            self._foresight.asked(request, workflow.time())
            self._changed = True

    @workflow.signal
    def renew(self, ticket: str) -> None:
        if pod := self._held_by(ticket):
            self._change(pod, due=workflow.time() + self._compute.lease_seconds, overdue=False)

    @workflow.signal
    def release(self, returned: LeaseReturn) -> None:
        """Also withdraws a request. A lease that has run out no longer says anything of its pod."""
        self._waiting.pop(returned.ticket, None)
        self._changed = True
        if pod := self._held_by(returned.ticket):
            self._foresight.freed(pod, returned.done, workflow.time())
            if returned.done and pod.holder and pod.holder.key:
                self._share(pod.holder.key)
            if returned.pod_lost:
                self._retire(pod.name)
            else:
                self._free(pod)

    @workflow.signal
    def lost(self, names: list[str]) -> None:
        """Pods known to be dead. Each holder will ask for another, which starts booting now."""
        self._changed = True
        for name in names:
            if pod := self._pods.get(name):
                self._retire(name)
                if pod.holder:
                    self._boot_for(pod.holder)

    @workflow.query
    def state(self) -> PoolState:
        return PoolState(
            compute=self._compute,
            retry=self._retry,
            pods=list(self._pods.values()),
            waiting=list(self._waiting.values()),
            runpod=self._runpod,
            setbacks=self._buying.setbacks,
            experience=self._foresight.experience(),
        )

    def _end_what_is_due(self) -> None:
        now = workflow.time()
        for pod in [pod for pod in self._pods.values() if pod.due <= now]:
            if pod.holder is None:
                if not self._ready():
                    self._retire(pod.name)
                    self._foresight.stop_booting()
            elif pod.overdue:
                self._free(pod)
            else:
                # If everything was down, the holder has had no chance to renew until now.
                self._change(pod, due=now + self._compute.lease_seconds / 2, overdue=True)

    def _ready(self) -> list[LeaseRequest]:
        """Those that wait for a pod, and not for a twin."""
        ready, taken = [], {pod.holder.key for pod in self._pods.values() if pod.holder}
        for request in self._waiting.values():
            if not request.key or request.key not in taken:
                ready.append(request)
                taken.add(request.key)
        return ready

    def _idle(self) -> list[PooledPod]:
        return [pod for pod in self._pods.values() if pod.holder is None]

    def _share(self, key: str) -> None:
        for twin in [request for request in self._waiting.values() if request.key == key]:
            del self._waiting[twin.ticket]
            self._send(self._answer(twin, LeaseAnswer(ticket=twin.ticket, shared=True)))

    def _grant(self) -> None:
        ready = self._ready()
        if self._compute.schedule == "planned":
            ready.sort(key=lambda request: (request.rank, -request.size))
        for pod, request in zip(self._idle(), ready, strict=False):
            del self._waiting[request.ticket]
            due, number = workflow.time() + self._compute.lease_seconds, pod.lease_number + 1
            self._change(
                pod, holder=request, due=due, lease_number=number, leased_at=workflow.time()
            )
            self._send(self._answer_with(pod.name, number, request))

    def _boot_for_demand(self) -> None:
        booting = len(self._booting)
        if (cause := self._buying.setbacks.stopped_by) and not self._pods and not booting:
            self._refuse(list(self._waiting.values()), cause)
            self._buying.setbacks = BootFailures()
        for request in self._ready()[booting:][: self._room()]:
            self._boot_for(request)

    def _room(self) -> int:
        pods, booting = len(self._pods), len(self._booting)
        room = self._compute.pods - pods - booting - len(self._deleting)
        return max(0, min(room, self._buying.allowed(pods, booting)))

    def _prepare(self) -> None:
        """Gives up rented pods that would wait for too long, and boots those that are due."""
        pods, now, idle = list(self._pods.values()), workflow.time(), self._idle()
        if self._runpod and self._foresight.knows_enough:
            kept = sum(self._foresight.wanted(pods, now, BOOTS_WORTH_WAITING).values())
            for pod in idle[kept:]:
                self._retire(pod.name)
        # A baseline has no size, and leaves its pod before the jobs that wait for it ask.
        users = (*self._ready(), *(pod.holder for pod in self._pods.values() if pod.holder))
        spare = len(self._pods) + len(self._booting) - sum(user.size > 0 for user in users)
        for run, wanted in self._foresight.wanted(pods, now).items():
            for buyer in self._foresight.take_boots(run, min(wanted - spare, self._room())):
                self._boot_for(buyer)
            spare = max(0, spare - wanted)

    def _boot_for(self, request: LeaseRequest) -> None:
        name = f"pod-{workflow.uuid4().hex[:10]}"
        self._booting[name] = request.run
        self._send(self._boot(name, request))

    def _tend_when_due(self) -> None:
        if self._runpod and self._next_round is not None and workflow.time() >= self._next_round:
            self._next_round, pool = None, workflow.info().workflow_id
            self._send(self._tend(PoolPods(pool=pool, runpod=self._runpod, pods=list(self._pods))))

    async def _wait_for_change(self) -> None:
        next_boot = self._foresight.next_boot(self._pods.values(), workflow.time())
        times = [*(pod.due for pod in self._pods.values()), self._next_round, next_boot]
        due, seconds = min((time for time in times if time is not None), default=None), None
        if workflow.patched("one-alarm"):
            self._alarm.ring_by(due)
        elif due is not None:
            seconds = max(due - workflow.time(), SHORTEST_SECONDS)
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._changed, timeout=seconds)

    async def _boot(self, name: str, request: LeaseRequest) -> None:
        # A terminated workflow withdraws no request, and nothing is to be bought for it.
        if self._runpod and not await self._answer(request, LeaseAnswer(ticket=request.ticket)):
            del self._booting[name]
            return
        pool, began = workflow.info().first_execution_run_id, workflow.time()
        ref = PodRef(
            name=name, compute=self._compute, payer=request.run, pool=pool, user=request.workflow_id
        )
        try:
            await call(
                PoolActivities.boot_pod, ref, "pool", self._retry, summary=name, await_owner=False
            )
        except ActivityError as error:
            del self._booting[name]
            self._retire(name)
            if (unattended := failed_with(error, UNATTENDED)) or failed_with(error, SUPERSEDED):
                # It is that run's trouble, and no setback for the others.
                self._foresight.announced(ExpectedJobs(buyer=request), workflow.time())
                asked = [request] if request.ticket in self._waiting else []
                self._refuse(asked, root_cause(error), unattended=unattended)
                return
            self._buying.failed(error)
            self._foresight.stop_booting()
            if failed_with(error, "OverBudget"):
                self._make_do(request.run, root_cause(error))
            elif not (self._runpod or self._pods or self._booting):
                self._refuse(list(self._waiting.values()), root_cause(error))
        else:
            del self._booting[name]
            self._buying.succeeded()
            self._foresight.booted(workflow.time() - began)
            self._free(PooledPod(name=name, due=0))

    def _make_do(self, run: str, cause: str) -> None:
        """A run that can afford no more pods waits for those that it has, if it has any."""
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
            self._send(self._answer(request, answer))

    async def _tend(self, asked: PoolPods) -> None:
        try:
            survey = await call(RentalActivities.reconcile_pods, asked, "pool", self._retry)
        except ActivityError as error:
            workflow.logger.error("the pods were not tended: %s", root_cause(error))
        else:
            # Left by a delete that failed, or by a pool of this name that was terminated.
            known = {*self._pods, *self._booting, *self._deleting}
            orphans = [name for name in survey.recorded if name not in known]
            for name in [name for name in survey.gone if name in self._pods] + orphans:
                self._retire(name)
        self._next_round = workflow.time() + asked.runpod.poll_seconds

    def _retire(self, name: str) -> None:
        async def delete() -> None:
            # A rented pod stays in the ledger until it is gone, so the next round or the reaper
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
        self._send(delete())

    async def _answer_with(self, pod: str, number: int, request: LeaseRequest) -> None:
        lease = Lease(pod=pod, number=number, holder=request.run_id)
        await self._answer(request, LeaseAnswer(ticket=request.ticket, lease=lease))

    async def _answer(self, request: LeaseRequest, answer: LeaseAnswer) -> bool:
        """False if the workflow that asked has ended."""
        holder = workflow.get_external_workflow_handle(request.workflow_id, run_id=request.run_id)
        try:
            await holder.signal(GRANT_SIGNAL, answer)
        except ApplicationError:
            self.release(LeaseReturn(ticket=request.ticket))
            return False
        return True

    def _send(self, errand: Coroutine[Any, Any, object]) -> None:
        self._errands.append(asyncio.create_task(errand))
        self._errands[-1].add_done_callback(self._wake)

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
