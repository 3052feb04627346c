"""The `pool` queue."""

from dataclasses import dataclass

from temporalio import activity

from activities.rentals import schedule_reaper, server_suffix
from activities.running import Work, in_thread
from trainsmith.compute import Compute, boot_pod, delete_pod
from trainsmith.compute.local import LocalCompute
from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.compute.runpod.provider import RunpodCompute
from trainsmith.compute.standing import StandingRunners
from trainsmith.errors import PodDidNotStart
from trainsmith.references import WORKFLOW_QUEUE, Announcement, PodRef, PoolCall, PoolState, RunPlan
from trainsmith.revisions import ask_for_pods
from trainsmith.runs import Run
from trainsmith.store import Store
from trainsmith.store.patient import PatientStore


@dataclass(frozen=True)
class PoolActivities:
    """`compute` makes the pods that are not rented, unless there are standing `runners`."""

    store: Store
    compute: Compute
    runners: StandingRunners | None = None

    @activity.defn
    async def request_lease(self, call: PoolCall) -> None:
        """An activity, because a workflow cannot signal-with-start."""
        if call.rerun and call.plan.runpod:
            await in_thread(lambda _: ask_for_pods(Run(self.store, call.plan.name)))
        await _tell_pool(call.plan, "request", call.request)

    @activity.defn
    async def announce_jobs(self, call: Announcement) -> None:
        await _tell_pool(call.plan, "announce", call.outlook)

    @activity.defn
    async def boot_pod(self, pod: PodRef) -> None:
        def boot(work: Work) -> None:
            store = PatientStore(self.store)
            pool = pod.pool or activity.info().workflow_run_id or ""
            if self.runners:
                self.runners.boot(store, pod.name, pod.compute, pool, work.interrupt)
                return
            try:
                boot_pod(self.compute, store, pod.name, pod.compute, work.interrupt)
            except PodDidNotStart as error:
                if isinstance(self.compute, LocalCompute) and self.compute.was_struck(pod.name):
                    self.compute.delete(pod.name)
                    # Unlike an error of ours, this is tried again.
                    raise ChildProcessError(str(error)) from None
                raise

        if pod.compute.provider == "runpod":
            await self._rent(pod)
        else:
            await in_thread(boot)

    @activity.defn
    async def delete_pod(self, pod: PodRef) -> None:
        def delete(_: Work) -> None:
            if pod.compute.provider == "runpod":
                Fleet(self.store).delete(pod.name)
            elif self.runners:
                self.runners.delete(self.store, pod.name)
            else:
                delete_pod(self.compute, self.store, pod.name)

        await in_thread(delete)

    async def _rent(self, pod: PodRef) -> None:
        payer = await in_thread(lambda _: Run(self.store, pod.payer))
        pool = f"{activity.info().workflow_id}{await server_suffix(activity.client())}"
        await schedule_reaper(payer.config.runpod)
        # By the run's settings and not the pool's, so that a resume's lower limit holds at once.
        await in_thread(lambda work: RunpodCompute(payer, pool, work.interrupt).boot(pod.name))


async def _tell_pool(plan: RunPlan, signal: str, argument: object) -> None:
    await activity.client().start_workflow(
        "PodPool",
        PoolState(compute=plan.compute, retry=plan.retry, runpod=plan.runpod),
        id=plan.pool_id,
        task_queue=WORKFLOW_QUEUE,
        start_signal=signal,
        start_signal_args=[argument],
    )
