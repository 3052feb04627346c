"""Keeps pods warm and leases each to one holder at a time. It ends when it has no pod left."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from activities.pool import PoolActivities
from trainsmith.references import (
    Lease,
    LeaseAnswer,
    LeaseRequest,
    LeaseReturn,
    PodRef,
    PooledPod,
    PoolState,
)
from workflows.calls import call, root_cause
from workflows.leasing import GRANT_SIGNAL

# Temporal warns at 10,240 events, and a restarted worker must replay them all.
_EVENTS_PER_RUN = 2000


@workflow.defn
class PodPool:
    @workflow.init
    def __init__(self, state: PoolState) -> None:
        self._compute, self._retry = state.compute, state.retry
        self._pods = {pod.name: pod for pod in state.pods}
        self._waiting = {request.ticket: request for request in state.waiting}
        self._booting = self._deleting = 0
        self._no_boot_before = 0.0
        self._errands: list[asyncio.Task[None]] = []
        self._changed = False

    @workflow.run
    async def run(self, state: PoolState) -> None:
        while True:
            self._changed = False
            self._errands = [errand for errand in self._errands if not errand.done()]
            if not self._errands:
                if not self._pods and not self._waiting:
                    return
                if workflow.info().get_current_history_length() > _EVENTS_PER_RUN:
                    workflow.continue_as_new(self.state())
            self._end_what_is_due()
            self._grant()
            self._boot_for_demand()
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._changed, timeout=self._seconds_to_wait()
                )

    @workflow.signal
    def request(self, request: LeaseRequest) -> None:
        if pod := self._held_by(request.ticket):
            self._change(pod, holder=request)
            self._send(self._answer_with(pod.name, pod.lease_number, request))
        else:
            self._waiting[request.ticket] = request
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
            if returned.pod_lost:
                self._retire(pod.name)
            else:
                self._free(pod)

    @workflow.query
    def state(self) -> PoolState:
        pods, waiting = list(self._pods.values()), list(self._waiting.values())
        return PoolState(compute=self._compute, retry=self._retry, pods=pods, waiting=waiting)

    def _end_what_is_due(self) -> None:
        now = workflow.time()
        for pod in [pod for pod in self._pods.values() if pod.due <= now]:
            if pod.holder is None:
                if not self._waiting:
                    self._retire(pod.name)
            elif pod.overdue:
                self._free(pod)
            else:
                # If everything was down, the holder has had no chance to renew until now.
                self._change(pod, due=now + self._compute.lease_seconds / 2, overdue=True)

    def _grant(self) -> None:
        idle = [pod for pod in self._pods.values() if pod.holder is None]
        for pod, request in zip(idle, list(self._waiting.values()), strict=False):
            del self._waiting[request.ticket]
            due, number = workflow.time() + self._compute.lease_seconds, pod.lease_number + 1
            self._change(pod, holder=request, due=due, lease_number=number)
            self._send(self._answer_with(pod.name, number, request))

    def _boot_for_demand(self) -> None:
        # After a failed boot, nothing new starts while there is a pod to wait for.
        if (self._pods or self._booting) and workflow.time() < self._no_boot_before:
            return
        room = self._compute.pods - len(self._pods) - self._booting - self._deleting
        for _ in range(min(room, len(self._waiting) - self._booting)):
            self._booting += 1
            self._send(self._boot(f"pod-{workflow.uuid4().hex[:10]}"))

    def _seconds_to_wait(self) -> float | None:
        due = min((pod.due for pod in self._pods.values()), default=None)
        return None if due is None else max(due - workflow.time(), 0.05)

    async def _boot(self, name: str) -> None:
        try:
            await call(PoolActivities.boot_pod, self._ref(name), "pool", self._retry, summary=name)
        except ActivityError as error:
            self._retire(name)
            self._no_boot_before = workflow.time() + self._compute.lease_seconds
            if not self._pods and self._booting == 1:
                self._refuse_all(root_cause(error))
        else:
            self._free(PooledPod(name=name, due=0))
        finally:
            self._booting -= 1

    def _refuse_all(self, cause: str) -> None:
        for request in self._waiting.values():
            self._send(self._answer(request, LeaseAnswer(ticket=request.ticket, error=cause)))
        self._waiting = {}

    def _retire(self, name: str) -> None:
        async def delete() -> None:
            # Tried without end, since a forgotten pod would go on billing.
            retry = self._retry.model_copy(update={"attempts": 0})
            try:
                await call(PoolActivities.delete_pod, self._ref(name), "pool", retry, summary=name)
            except ActivityError as error:
                workflow.logger.error("%s was not deleted: %s", name, root_cause(error))
            self._deleting -= 1

        self._pods.pop(name, None)
        self._deleting += 1
        self._send(delete())

    async def _answer_with(self, pod: str, number: int, request: LeaseRequest) -> None:
        lease = Lease(pod=pod, number=number)
        await self._answer(request, LeaseAnswer(ticket=request.ticket, lease=lease))

    async def _answer(self, request: LeaseRequest, answer: LeaseAnswer) -> None:
        holder = workflow.get_external_workflow_handle(request.workflow_id, run_id=request.run_id)
        try:
            await holder.signal(GRANT_SIGNAL, answer)
        except ApplicationError:
            # The workflow that asked has ended.
            self.release(LeaseReturn(ticket=request.ticket))

    def _send(self, errand: Coroutine[Any, Any, None]) -> None:
        def wake(_: object) -> None:
            self._changed = True

        self._errands.append(asyncio.create_task(errand))
        self._errands[-1].add_done_callback(wake)

    def _held_by(self, ticket: str) -> PooledPod | None:
        return next(
            (p for p in self._pods.values() if p.holder and p.holder.ticket == ticket), None
        )

    def _free(self, pod: PooledPod) -> None:
        due = workflow.time() + self._compute.idle_seconds
        self._change(pod, holder=None, due=due, overdue=False)

    def _change(self, pod: PooledPod, **fields: object) -> None:
        self._pods[pod.name] = pod.model_copy(update=fields)

    def _ref(self, name: str) -> PodRef:
        return PodRef(name=name, compute=self._compute)
