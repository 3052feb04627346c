"""The `pool` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.running import in_thread
from trainsmith.compute import Compute, boot_pod, delete_pod
from trainsmith.references import WORKFLOW_QUEUE, PodRef, PoolCall, PoolState
from trainsmith.store import Store


@dataclass(frozen=True)
class PoolActivities:
    store: Store
    compute: Compute

    @activity.defn
    async def request_lease(self, call: PoolCall) -> None:
        """An activity, because a workflow cannot signal-with-start."""
        await activity.client().start_workflow(
            "PodPool",
            PoolState(compute=call.plan.compute, retry=call.plan.retry),
            id=call.plan.pool_id,
            task_queue=WORKFLOW_QUEUE,
            start_signal="request",
            start_signal_args=[call.request],
        )

    @activity.defn
    async def boot_pod(self, pod: PodRef) -> None:
        await in_thread(
            lambda work: boot_pod(self.compute, self.store, pod.name, pod.compute, work.interrupt),
            pod=pod.name,
        )

    @activity.defn
    async def delete_pod(self, pod: PodRef) -> None:
        await in_thread(lambda _: delete_pod(self.compute, self.store, pod.name), pod=pod.name)
