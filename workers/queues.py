"""Builds the worker for each queue."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

from pydantic import ValidationError
from temporalio.client import Client
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.agent import AgentActivities
from activities.bookkeeping import Bookkeeping
from activities.eval import EvalActivities
from activities.policies import Policies
from activities.pool import PoolActivities
from activities.probe import ProbeActivities
from activities.rentals import RentalActivities
from activities.train import TrainActivities
from activities.update import UpdateActivities
from trainsmith.compute import Compute
from trainsmith.config import MAX_EPISODES_PER_STEP
from trainsmith.references import WORKFLOW_QUEUE, Queue
from trainsmith.sandbox.host import Sandbox
from trainsmith.store import Store
from trainsmith.store.patient import PatientStore
from workflows.episode import Episode
from workflows.outer_loop import OuterLoop
from workflows.outer_step import OuterStep
from workflows.pod_pool import PodPool
from workflows.pod_reaper import PodReaper

WORKFLOWS = [OuterLoop, OuterStep, Episode, PodPool, PodReaper]
# Without this, each of a step's workflows would import our other packages afresh.
WORKFLOW_RUNNER = SandboxedWorkflowRunner(
    SandboxRestrictions.default.with_passthrough_modules("activities", "trainsmith")
)

# A local agent computes under Python's lock, so a second slot would add nothing. A hosted one only
# waits, and its stalled update must not hold up another run's. Leases limit the work on pods.
_SLOTS: dict[Queue, int] = {
    "trainsmith": 8,
    "agent": 1,
    "agent-hosted": MAX_EPISODES_PER_STEP,
    "update": 8,
    "probe": 4,
    "train": 256,
    "eval": 256,
    "pool": 512,
}


def controller_workers(
    client: Client, store: Store, compute: Compute, sandbox: Sandbox
) -> list[Worker]:
    """The queues that need no torch."""
    # Work on rented pods does not wait for the store, since a pod must be deleted without it.
    pool, rentals = PoolActivities(store, compute), RentalActivities(store)
    books = Bookkeeping(store := PatientStore(store))
    renting = (rentals.fund_lease, rentals.tend_pods, rentals.release_pods, rentals.reap_pods)
    keeping = (books.open_run, books.end_run, books.open_step, books.grade_episode)
    return [
        queue_worker(
            client,
            WORKFLOW_QUEUE,
            [*keeping, books.record_failure, books.count_work],
            workflows=WORKFLOWS,
            workflow_runner=WORKFLOW_RUNNER,
            # Otherwise bad input would leave a workflow running, and retrying for ever.
            workflow_failure_exception_types=[ValidationError],
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
        ),
        queue_worker(client, "probe", [ProbeActivities(store, sandbox).probe_job]),
        queue_worker(client, "train", [TrainActivities(store).train_job]),
        queue_worker(
            client, "pool", [pool.request_lease, pool.boot_pod, pool.delete_pod, *renting]
        ),
    ]


def model_workers(client: Client, store: Store) -> list[Worker]:
    """The queues that load models or tokenizers."""
    policies, store = Policies(), PatientStore(store)
    update, scoring = UpdateActivities(store, policies), EvalActivities(store)
    agent = AgentActivities(store, policies)
    return [
        queue_worker(client, "agent", [agent.agent_turn]),
        queue_worker(client, "agent-hosted", [agent.agent_turn]),
        queue_worker(client, "update", [update.initialise_agent, update.update_agent]),
        queue_worker(client, "eval", [scoring.score_job, scoring.score_baseline]),
    ]


def queue_worker(
    client: Client, queue: Queue, activities: Iterable[Callable[..., Any]], **options: Any
) -> Worker:
    return Worker(
        client,
        task_queue=queue,
        activities=list(activities),
        max_concurrent_activities=_SLOTS[queue],
        # Cancellation arrives with a heartbeat's reply, so they must not be held back for long.
        max_heartbeat_throttle_interval=timedelta(seconds=3),
        **options,
    )
