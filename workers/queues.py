"""Builds the worker for each queue. Each imports its own code, so a process loads no other's."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

import structlog
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationErrorCategory
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor, Worker
from typing_extensions import override

from activities.access import Access
from trainsmith.config import MAX_EPISODES_PER_STEP
from trainsmith.runs.messages import WORKFLOW_QUEUE, Queue
from trainsmith.store.retry import RetryingStore
from trainsmith.utils.processes import starting_up
from workers.connection import identity_of
from workers.upgrade import BUILD_ID

if TYPE_CHECKING:
    from activities.policies import Policies
    from trainsmith.compute import Compute
    from trainsmith.sandbox.host import Sandbox

# A local agent computes under Python's lock, so a second slot would add nothing. A hosted one only
# waits, and its stalled update must not hold up another run's. Leases limit the work on pods.
SLOTS: dict[Queue, int] = {
    "trainsmith": 8,
    "agent": 1,
    "agent-hosted": MAX_EPISODES_PER_STEP,
    "probe": 4,
    "train": 256,
    "eval": 256,
    "update": 8,
    "pool": 512,
}
MODEL_QUEUES: tuple[Queue, ...] = ("agent", "agent-hosted", "update", "eval")
# What the model worker and a local runner would each spend seconds on.
SHARED_IMPORTS = (
    "trainsmith.policy.local",
    "trainsmith.engine.builtin",
    "trainsmith.runner.server",
    "transformers.models.auto.tokenization_auto",
    "activities.agent",
    "activities.eval",
    "activities.update",
    "workers.queues",
)
log = structlog.get_logger()


@dataclass
class Resources:
    """What a process's workers share. The `pool` queue needs `compute`, and `probe` a `sandbox`."""

    access: Access
    compute: "Compute | None" = None
    sandbox: "Sandbox | None" = None

    @cached_property
    def policies(self) -> "Policies":
        """The agents' models that this process has loaded."""
        from activities.policies import Policies

        return Policies()


def controller_workers(
    client: Client, access: Access, compute: "Compute", sandbox: "Sandbox"
) -> list[Worker]:
    """A worker for each queue that needs no torch."""
    resources = Resources(access, compute, sandbox)
    return [worker_for(client, queue, resources) for queue in SLOTS if queue not in MODEL_QUEUES]


def model_workers(client: Client, access: Access) -> list[Worker]:
    """A worker for each queue that loads models or tokenizers."""
    resources = Resources(access)
    return [worker_for(client, queue, resources) for queue in MODEL_QUEUES]


def import_models(queues: Iterable[Queue]) -> None:
    """Import the model libraries that `queues` need.

    Call it before any task is taken: transformers' lazy imports are not safe to race from threads.
    """
    with starting_up():
        for queue in queues:
            if queue in {"agent", "update"}:
                import_module("trainsmith.policy.local")
            elif queue in MODEL_QUEUES:
                import_module("transformers.models.auto.tokenization_auto")


def worker_for(
    client: Client,
    queue: Queue,
    resources: Resources,
    slots: int | None = None,
    drain_seconds: float = 0,
) -> Worker:
    """The worker of one queue. At shutdown its running activities get `drain_seconds` to finish."""
    options = import_module("workers.workflow_setup").OPTIONS if queue == WORKFLOW_QUEUE else {}
    return Worker(
        client,
        task_queue=queue,
        identity=identity_of(resources.access),
        build_id=BUILD_ID,
        activities=_activities(queue, resources),
        max_concurrent_activities=slots or SLOTS[queue],
        # Cancellation arrives with a heartbeat's reply, so they must not be held back for long.
        max_heartbeat_throttle_interval=timedelta(seconds=3),
        graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
        # Otherwise a worker that declines an activity would be handed it again and again.
        disable_eager_activity_execution=True,
        interceptors=[ActivityLogs()],
        **options,
    )


def _activities(queue: Queue, resources: Resources) -> list[Callable[..., Any]]:
    access = replace(resources.access, store=RetryingStore(resources.access.store))
    match queue:
        case "trainsmith":
            from activities.bookkeeping import Bookkeeping

            return _public_methods(Bookkeeping(access))
        case "agent" | "agent-hosted":
            from activities.agent import AgentActivities

            return _public_methods(AgentActivities(access, resources.policies))
        case "probe":
            from activities.probe import ProbeActivities

            return _public_methods(ProbeActivities(access, resources.sandbox))
        case "train":
            from activities.train import TrainActivities

            return _public_methods(TrainActivities(access))
        case "eval":
            from activities.eval import EvalActivities

            return _public_methods(EvalActivities(access))
        case "update":
            from activities.update import UpdateActivities

            return _public_methods(UpdateActivities(access, resources.policies))
        case "pool":
            from activities.pool import PoolActivities
            from activities.rentals import RentalActivities
            from trainsmith.compute.self_hosted import SelfHostedRunners

            assert resources.compute
            # Work on rented pods does not wait for the store, as a pod must be deleted without it.
            pool = PoolActivities(
                resources.access, resources.compute, SelfHostedRunners.from_environment()
            )
            return _public_methods(pool) + _public_methods(RentalActivities(resources.access))


def _public_methods(holder: object) -> list[Callable[..., Any]]:
    """Every public method of an activities class is an activity."""
    members = vars(type(holder)).items()
    return [getattr(holder, name) for name, each in members if callable(each) and name[0] != "_"]


class ActivityLogs(Interceptor):
    """Logs each activity's start and end, and adds its run, step and episode to its log lines."""

    @override
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Logged(next)


class _Logged(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info, began = activity.info(), time.monotonic()
        if info.is_local:
            return await super().execute_activity(input)
        context = {"queue": info.task_queue, "activity": info.activity_type} | _log_fields(info)
        with structlog.contextvars.bound_contextvars(**context, attempt=info.attempt):
            log.info("activity_started")
            try:
                result = await super().execute_activity(input)
            except asyncio.CancelledError:
                log.info("activity_cancelled")
                raise
            except Exception as error:
                benign = getattr(error, "category", None) is ApplicationErrorCategory.BENIGN
                say = log.info if benign else log.warning
                say("activity_declined" if benign else "activity_failed", cause=str(error))
                raise
            log.info("activity_finished", seconds=round(time.monotonic() - began, 3))
            return result


def _log_fields(info: activity.Info) -> dict[str, object]:
    """The run, step and episode in the workflow's id: `RUN`, `RUN/s000` or `RUN/s000-g00-e00`."""
    run, _, part = (info.workflow_id or "").partition("/")
    match info.workflow_type:
        case "OuterLoop":
            return {"run": run}
        case "OuterStep":
            return {"run": run, "step": int(part[1:])}
        case "Episode":
            return {"run": run, "step": int(part[1:].partition("-")[0]), "episode": part}
    return {"workflow": info.workflow_id}
