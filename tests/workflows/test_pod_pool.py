"""The real pool on a real server, with pods that are only names."""

import asyncio
import uuid

import pytest
from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from activities.pool import tell_pool
from tests.support.borrower import Borrower
from tests.support.waiting import eventually
from trainsmith.config import ComputeConfig, RetryConfig
from trainsmith.runs.messages import WORKFLOW_QUEUE, Lease, PodRef, PoolCall, RunPlan
from workers.supervisor import report_lost_pods
from workflows.pool import pod_pool
from workflows.pool.pod_pool import PodPool


class Site:
    def __init__(self, client):
        self.client, self.pool = client, client.get_workflow_handle(f"pool-{uuid.uuid4()}")
        self.pods, self.booted, self.most_pods = set(), [], 0
        self.leases, self.holding, self.clashes = [], set(), 0
        self.boot_failures, self.lost = 0, set()
        self.failure_delays = []
        self.may_finish = asyncio.Event()

    @activity.defn
    async def request_lease(self, call: PoolCall) -> None:
        await tell_pool(call.plan, "request", call.request)

    @activity.defn
    async def boot_pod(self, pod: PodRef) -> None:
        self.pods.add(pod.name)
        self.most_pods = max(self.most_pods, len(self.pods))
        if self.boot_failures:
            self.boot_failures -= 1
            await asyncio.sleep(self.failure_delays.pop(0) if self.failure_delays else 0)
            raise ApplicationError("the disk is full", non_retryable=True)
        self.booted.append(pod.name)

    @activity.defn
    async def delete_pod(self, pod: PodRef) -> None:
        self.pods.discard(pod.name)

    @activity.defn
    async def use_pod(self, lease: Lease) -> None:
        self.leases.append(lease)
        self.clashes += lease.pod in self.holding
        self.holding.add(lease.pod)
        await self.may_finish.wait()
        self.holding.discard(lease.pod)
        if lease.pod in self.lost:
            raise ApplicationError("gone", type="PodLost", non_retryable=True)

    async def borrow(self, size=0, rank=0, **compute):
        plan = RunPlan(
            name="a",
            steps=1,
            steps_done=0,
            max_turns=1,
            max_attempts=1,
            pool_id=self.pool.id,
            compute=ComputeConfig(**{"pods": 1, "idle_seconds": 3} | compute),
            retry=RetryConfig(),
        )
        return await self.client.start_workflow(
            Borrower.run,
            args=[plan, size, rank],
            id=str(uuid.uuid4()),
            task_queue=WORKFLOW_QUEUE,
        )

    async def waiting(self):
        return (await self.pool.query(PodPool.state)).waiting

    async def queued(self, count):
        """Until one holds a pod, and that many wait."""

        async def is_so():
            return self.holding and len(await self.waiting()) == count

        await eventually(is_so)


@pytest.fixture
async def site(client):
    site = Site(client)
    pool = [site.request_lease, site.boot_pod, site.delete_pod]
    async with (
        Worker(
            client,
            task_queue=WORKFLOW_QUEUE,
            workflows=[PodPool, Borrower],
            activities=[site.use_pod],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ),
        Worker(client, task_queue="pool", activities=pool),
    ):
        yield site
        site.may_finish.set()


async def finish(*handles):
    """In order, since a pool that is left empty ends, and the next request starts it again."""
    async with asyncio.timeout(100):
        for handle in handles:
            await handle.result()


async def test_many_share_a_few_warm_pods_which_go_when_idle(site, monkeypatch):
    monkeypatch.setattr(pod_pool, "_EVENTS_PER_RUN", 40)
    borrowers = [await site.borrow(pods=3) for _ in range(20)]
    await eventually(lambda: len(site.holding) == 3)
    site.may_finish.set()
    await finish(*borrowers, site.pool)
    assert (len(site.leases), site.clashes, len(site.booted), site.pods) == (20, 0, 3, set())
    for pod in site.booted:
        numbers = [lease.number for lease in site.leases if lease.pod == pod]
        assert numbers == list(range(1, len(numbers) + 1))
    started = (
        (await site.pool.fetch_history()).events[0].workflow_execution_started_event_attributes
    )
    assert started.continued_execution_run_id


@pytest.mark.parametrize(
    ("schedule", "order"), [("planned", [0, 3, 1, 4, 2]), ("first-come", [0, 1, 2, 3, 4])]
)
async def test_the_oldest_steps_longest_job_goes_first(site, schedule, order):
    borrowers = []
    for rank, size in ((2, 1), (1, 2), (2, 3), (1, 4), (2, 9)):
        borrowers.append(await site.borrow(size, rank=rank, schedule=schedule))
        await site.queued(len(borrowers) - 1)
    site.may_finish.set()
    await finish(*borrowers)
    assert [lease.holder for lease in site.leases] == [borrowers[at].result_run_id for at in order]


async def test_a_lease_that_is_renewed_outlasts_its_term(site):
    first = await site.borrow(lease_seconds=2)
    await eventually(lambda: site.holding)
    second = await site.borrow(lease_seconds=2)
    await asyncio.sleep(5)
    assert len(site.leases) == 1
    site.may_finish.set()
    await finish(first, second)
    assert (len(site.leases), site.clashes) == (2, 0)


async def test_the_lease_of_a_terminated_holder_runs_out(site):
    holder = await site.borrow(lease_seconds=2)
    await eventually(lambda: site.holding)
    await holder.terminate()
    site.may_finish.set()
    await finish(await site.borrow(lease_seconds=2))
    assert [(lease.pod, lease.number) for lease in site.leases] == [
        (site.booted[0], number) for number in (1, 2)
    ]


@pytest.mark.parametrize("end", ["cancel", "terminate"])
async def test_a_waiter_that_has_ended_takes_no_pod(site, end):
    holder = await site.borrow()
    await eventually(lambda: site.holding)
    waiter = await site.borrow()
    await eventually(site.waiting)
    await getattr(waiter, end)()
    await asyncio.gather(waiter.result(), return_exceptions=True)
    site.may_finish.set()
    await finish(holder, await site.borrow(), site.pool)
    assert len(site.leases) == 2


async def test_a_lost_pod_is_deleted_and_the_work_moves_to_a_new_one(site):
    borrower = await site.borrow()
    await eventually(lambda: site.holding)
    site.lost |= site.pods
    site.may_finish.set()
    await finish(borrower, site.pool)
    assert [lease.pod for lease in site.leases] == site.booted
    assert (len(site.booted), site.most_pods, site.pods) == (2, 1, set())


async def test_a_pod_reported_lost_is_replaced_before_its_holder_finds_out(site):
    borrower = await site.borrow(idle_seconds=8)
    await eventually(lambda: site.holding)
    site.lost |= site.pods

    # The list of workflows lags a little, and a report may be repeated.
    async def replaced():
        await report_lost_pods(site.client, [*site.lost, "pod-of-another-pool"])
        return site.pods and not site.pods & site.lost

    await eventually(replaced)
    assert len(site.leases) == 1
    site.may_finish.set()
    await finish(borrower)
    assert [lease.pod for lease in site.leases] == site.booted
    assert len(site.booted) == 2


async def test_if_no_pod_starts_the_waiters_learn_why(site):
    site.boot_failures = 99
    with pytest.raises(WorkflowFailureError) as failure:
        await finish(await site.borrow())
    assert "the disk is full" in failure.value.cause.message
    await finish(site.pool)
    assert (site.pods, site.boot_failures) == (set(), 98)


async def test_boots_that_fail_one_after_another_are_not_replaced(site):
    site.boot_failures, site.failure_delays = 99, [3, 5, 4, 4, 4]
    for borrower in [await site.borrow(pods=2) for _ in range(3)]:
        with pytest.raises(WorkflowFailureError):
            await finish(borrower)
    assert site.boot_failures == 97


async def test_one_pod_that_fails_to_start_fails_no_work(site):
    first = await site.borrow(pods=2)
    await eventually(lambda: site.holding)
    site.boot_failures = 99
    second = await site.borrow(pods=2)
    await eventually(lambda: site.boot_failures < 99)
    site.may_finish.set()
    await finish(first, second)
    assert site.boot_failures == 98
