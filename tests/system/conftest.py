from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from activities import policies
from tests.support.scripted import ScriptedPolicy
from tests.support.scripts import SEED
from tests.support.workers import standing, start_run
from trainsmith.compute import delete_pod
from trainsmith.compute.local import LocalCompute
from trainsmith.config_loading import resolve
from workers.queues import controller_workers, model_workers


@pytest.fixture
def scripted(client, home, sandbox, monkeypatch):
    @asynccontextmanager
    async def serving(scripts, **more):
        settings = {
            "seed": SEED,
            "steps": 1,
            "tasks.per_step": 1,
            "tasks.group_size": len(scripts),
            "tasks.variants": 1,
            "eval.items": 20,
            "compute.pods": 1,
            # Many of these runs never need a pod, and one takes seconds to boot.
            "compute.schedule": "first-come",
            "retry.attempts": 2,
            "agent.max_turns": 4,
            "agent.max_turn_tokens": 3000,
            "agent.max_context_tokens": 9000,
            "sandbox.train_cpu_seconds": 3,
            "sandbox.memory_mb": 128,
            **more,
        }
        policy, compute = ScriptedPolicy(resolve(settings), scripts), LocalCompute(home)
        monkeypatch.setattr(policies, "open_policy", lambda _: policy)
        async with AsyncExitStack() as running:
            access = await running.enter_async_context(standing(client, home))
            workers = controller_workers(client, access, compute, sandbox)
            running.callback(lambda: [delete_pod(compute, home.store, n) for n in compute.names()])
            for worker in workers + model_workers(client, access):
                await running.enter_async_context(worker)
            yield await start_run(client, home, settings), policy, compute

    return serving
