"""The `pool` queue's work on rented pods: their money, their deadlines and their reaper."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, client
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.service import RPCError, RPCStatusCode

from activities.episodes import own
from activities.running import Work, in_thread
from trainsmith.billing.ledger import Hold, Meter, ledger_of
from trainsmith.billing.rentals import fund_lease, rentals
from trainsmith.compute.runpod.fleet import Fleet
from trainsmith.compute.runpod.upkeep import abandoned, reap, tend
from trainsmith.config import RunpodConfig
from trainsmith.references import WORKFLOW_QUEUE, LeasedRun, PoolRound, Survey, step_workflow_id
from trainsmith.runs import Run
from trainsmith.store import Store
from trainsmith.store.patient import PatientStore

REAPER = "pod-reaper"
_POLLS_PER_REAPING = 3
_ALIVE = {Status.RUNNING, Status.CONTINUED_AS_NEW}


@dataclass(frozen=True)
class RentalActivities:
    store: Store

    @activity.defn
    async def fund_lease(self, ref: LeasedRun) -> None:
        store = PatientStore(self.store)
        await in_thread(lambda _: fund_lease(Run(store, ref.run), own(ref.lease)))

    @activity.defn
    async def tend_pods(self, asked: PoolRound) -> Survey:
        pool = asked.pool + await server_suffix(activity.client())
        survey = await in_thread(lambda _: tend(self.store, pool, asked.runpod, asked.pods))
        # Again and again, since the reaper may have retired just as the first pod was bought.
        if survey.recorded:
            await schedule_reaper(asked.runpod)
        return survey

    @activity.defn
    async def release_pods(self, run: str) -> None:
        def release(_: Work) -> None:
            fleet = Fleet(self.store)
            for name, cause in fleet.delete_all(fleet.paid_by(run)).items():
                raise OSError(f"{name} is not deleted yet: {cause}")

        await in_thread(release)

    @activity.defn
    async def reap_pods(self, _: None = None) -> list[str]:
        """A terminated workflow runs no clean-up, so this asks the server which are alive."""
        temporal, loop = activity.client(), asyncio.get_running_loop()
        suffix = await server_suffix(temporal)

        def status(workflow_id: str) -> Status | None:
            return asyncio.run_coroutine_threadsafe(_status(temporal, workflow_id), loop).result()

        def is_gone(hold: Hold, meter: Meter) -> bool:
            if not (meter.pool and meter.pool.endswith(suffix)):
                return False
            run = Run(self.store, hold.run)
            if not run.may_rent or status(meter.pool.removesuffix(suffix)) not in _ALIVE:
                return True
            step = step_workflow_id(run.name, run.steps_done)
            return not run.revision_needs_pods and status(step) == Status.TERMINATED

        def sweep(_: Work) -> tuple[list[str], bool]:
            deleted, left = reap(self.store, abandoned(self.store, is_gone))
            return deleted, bool(left or rentals(ledger_of(self.store).read()))

        deleted, needed = await in_thread(sweep)
        if not needed:
            with suppress(RPCError):
                await temporal.get_schedule_handle(REAPER).delete()
        return deleted


async def server_suffix(temporal: client.Client) -> str:
    """Ends a pool's name in the ledger. Servers that share a store keep to their own pods."""
    asked = DescribeNamespaceRequest(namespace=temporal.namespace)
    return f"@{(await temporal.workflow_service.describe_namespace(asked)).namespace_info.id[:8]}"


async def schedule_reaper(terms: RunpodConfig) -> None:
    every = timedelta(seconds=max(2, round(_POLLS_PER_REAPING * terms.poll_seconds)))
    schedule = client.Schedule(
        action=client.ScheduleActionStartWorkflow(
            "PodReaper", id=REAPER, task_queue=WORKFLOW_QUEUE
        ),
        spec=client.ScheduleSpec(intervals=[client.ScheduleIntervalSpec(every)]),
        # After the server was down, one reaping does for all that were missed.
        policy=client.SchedulePolicy(catchup_window=max(every, timedelta(seconds=10))),
    )
    with suppress(client.ScheduleAlreadyRunningError):
        await activity.client().create_schedule(REAPER, schedule)


async def _status(temporal: client.Client, workflow_id: str) -> Status | None:
    try:
        return (await temporal.get_workflow_handle(workflow_id).describe()).status
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
