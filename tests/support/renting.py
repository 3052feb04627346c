"""Settings that run a rented pool in seconds, and the real workflows over light pods."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest
from temporalio.service import RPCError

from activities import policies
from activities.rentals import REAPER
from tests.support.fake_runpod import A40, A6000
from tests.support.scripted import SUBMIT, ScriptedPolicy
from tests.support.workers import standing, start_run
from trainsmith.billing.ledger import Ledger
from trainsmith.compute.local import LocalCompute
from trainsmith.compute.runpod.proof import Proof, proof_slot
from trainsmith.episode import validate as submissions
from trainsmith.loop.setup import create_or_resume
from trainsmith.types import Verdict
from workers.queues import controller_workers, model_workers

RENTED = {
    "seed": 1,
    "steps": 1,
    "tasks.per_step": 1,
    "tasks.variants": 1,
    # Every episode here submits the same files, and is meant to keep a pod busy.
    "tasks.share_twins": False,
    "eval.items": 2,
    "job.max_seconds": 120,
    "budget.usd": 1e6,
    "compute.provider": "runpod",
    "compute.pods": 16,
    "compute.idle_seconds": 600,
    "runpod.gpu_types": [A40, A6000],
    "runpod.max_gpu_price": 1000,
    "runpod.poll_seconds": 0.5,
    "runpod.watchdog_seconds": 60,
    "runpod.eval_seconds": 2,
}


def as_flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def ledger_total(store):
    """By a new reader, from what is stored."""
    balances = Ledger(store).read()
    return sum(sum(spent.values()) for spent in balances.spent.values()), balances.reservations


def skip_the_trial(run):
    """As if a pod had ended itself on this account already."""
    proof_slot(run).write(Proof(time=time.time()))
    return run


class Controller:
    """Every episode submits at once, and passes without a probe."""

    def __init__(self, client, home):
        self.client, self.home, self.proven = client, home, True

    async def start(self, name="a", episodes=18, **settings):
        given = RENTED | {"tasks.group_size": episodes} | settings
        if self.proven:
            skip_the_trial(create_or_resume(self.home.store, given, name))
        return await start_run(self.client, self.home, given, name)

    async def pool(self):
        query = "WorkflowType = 'PodPool' AND ExecutionStatus = 'Running'"
        (found,) = [each async for each in self.client.list_workflows(query)]
        return self.client.get_workflow_handle(found.id)

    @asynccontextmanager
    async def serving(self):
        """On leaving, the workers stop and clean nothing up."""

        def policy(run):
            return ScriptedPolicy(run.config, [[SUBMIT]] * run.config.tasks.group_size)

        async with AsyncExitStack() as running:
            access = await running.enter_async_context(standing(self.client, self.home))
            workers = controller_workers(self.client, access, LocalCompute(self.home), None)
            workers += model_workers(self.client, access)
            patch = running.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(policies, "open_policy", policy)
            patch.setattr(
                submissions, "check_job", lambda *_, **__: Verdict(base_model="nano-small")
            )
            tasks = [asyncio.create_task(worker.run()) for worker in workers]
            try:
                yield self
            finally:
                await asyncio.gather(*(worker.shutdown() for worker in workers), *tasks)
                with suppress(RPCError):
                    await self.client.get_schedule_handle(REAPER).delete()
